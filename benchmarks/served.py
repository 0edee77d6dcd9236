"""A simulated shop whose lists go through a ranker. Times are in microseconds, as the product's are."""

from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from benchmarks.truth import arranged
from slatewise.api import RankRequest
from slatewise.events import Answer
from streaming.simulator import Scenario
from streaming.simulator.traffic import chunks, impression_id
from streaming.simulator.visits import Message, Visits, draw_clicks
from streaming.simulator.world import Lists, World

# Takes a request, its time and an id that it may use. Returns the items to show and the record.
Ranker = Callable[[RankRequest, int, str], tuple[list[str], Answer]]
LEAN = ("type", "impression_id", "user_id", "timestamp", "items")


class ServedShop:
    """Has the candidates that `simulate` has for the same scenario. Take the lists in their order."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.world = scenario, World(scenario)
        self._visits, self._random = Visits(self.world), np.random.default_rng([scenario.seed, 5])

    def requests(self) -> Iterator[tuple[int, Lists]]:
        """Each list's number, and its candidates in the engine's order."""
        for numbers, lists, _ in chunks(self.world):
            yield from ((number, lists.rows([row])) for row, number in enumerate(numbers))

    def before(self, number: int, candidates: Lists) -> list[Message]:
        return self._visits.before(candidates, 0, self.scenario.time_of(number) // 1000)

    def show(self, number: int, candidates: Lists, ranker: Ranker | None) -> tuple[Lists, list[Message]]:
        """What is displayed, and the messages that follow. With no ranker, the engine's order stands."""
        size, now = self.scenario.list_size, self.scenario.time_of(number)
        impression = self._visits.impression(candidates, 0, now // 1000, impression_id(self.scenario, number))
        shown, records = candidates.top(size), []
        if ranker:
            asked = {name: impression[name] for name in ("user_id", "fields", "surface")}
            request = RankRequest(items=[f"i{item}" for item in candidates.items[0]], k=size, **asked)
            items, answer = ranker(request, now, impression["impression_id"])
            impression = {name: impression[name] for name in LEAN}
            impression |= {"impression_id": answer.impression_id, "items": items}
            shown, records = (
                arranged(candidates, [items]),
                [msgspec.to_builtins(answer) | {"timestamp": now // 1000}],
            )
        (clicks,) = draw_clicks(self.world, self._random, shown)
        return shown, [*records, impression, *self._visits.outcomes(shown.user[0], impression, clicks)]
