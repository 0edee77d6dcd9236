"""Ten nightly rounds in which the model serves a shop and then learns from its own rankings.

python -m benchmarks.rounds [--shop NAME] [--seed N]
"""

import argparse
import itertools
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.holdout import import_messages, slatewise
from benchmarks.runs import CACHE, Figures, Runs, table
from benchmarks.scenarios import SHOPS, TEST_LISTS
from benchmarks.served import ServedShop
from benchmarks.truth import totals
from serving.scorer import Scorer
from slatewise.api import RankRequest
from slatewise.events import Answer
from slatewise.settings import Settings
from streaming.simulator import Scenario
from streaming.simulator.visits import Message, catalog
from streaming.simulator.world import Lists

ROUNDS, CANDIDATES = 10, 20
COLUMNS = {"Clicks": "click", "Revenue": "revenue"}

Requests = list[tuple[int, Lists]]


class Site:
    """A shop with its own home. `import` stands in for the stream."""

    def __init__(self, scenario: Scenario, home: Path) -> None:
        self.shop, self._home = ServedShop(scenario), home
        self._under_way: list[Message] = list(catalog(self.shop.world))
        self._answers: list[Answer] = []

    def log(self, requests: Iterable[tuple[int, Lists]]) -> None:
        """The time before Slatewise."""
        for request in requests:
            self._under_way += self.shop.before(*request) + self.shop.show(*request, None)[1]

    def train(self, until: int) -> bool:
        self._deliver(until)
        options = "--until", until, "--seed", self.shop.scenario.seed, "--home", self._home
        return bool(slatewise("train", *options)["promoted"])

    def serve(self, requests: Requests) -> Figures:
        """The true gain on the engine's order, exploration included."""
        shop, scenario = self.shop, self.shop.scenario
        scorer = Scorer(Settings(home=self._home), record=self._answers.append, seed=requests[0][0])

        def ranker(request: RankRequest, now: int, _: str) -> tuple[list[str], Answer]:
            return [item.item_id for item in scorer.rank(request, now).items], self._answers.pop()

        ours, engines = Counter[str](), Counter[str]()
        for batch in _distinct_users(requests):
            views = [message for request in batch for message in shop.before(*request)]
            self._under_way += [message for message in views if message["type"] != "action"]
            self._deliver(scenario.time_of(batch[0][0]), [one for one in views if one["type"] == "action"])
            scorer.refresh()
            for number, candidates in batch:
                shown, messages = shop.show(number, candidates, ranker)
                self._under_way += messages
                ours.update(totals(shop.world, shown))
                engines.update(totals(shop.world, candidates.top(scenario.list_size)))
        return {column: ours[goal] / engines[goal] - 1 for column, goal in COLUMNS.items()}

    def _deliver(self, until: int, views: Iterable[Message] = ()) -> None:
        due = [message for message in self._under_way if message["timestamp"] * 1000 < until]
        self._under_way = [message for message in self._under_way if message["timestamp"] * 1000 >= until]
        if due := [*due, *views]:
            import_messages(self._home, due)


def _distinct_users(requests: Requests) -> Iterator[Requests]:
    """Runs in which nobody comes twice, so that a run's views can be imported ahead of its requests."""
    batch: dict[int, tuple[int, Lists]] = {}
    for number, candidates in requests:
        if (user := int(candidates.user[0])) in batch:
            yield list(batch.values())
            batch = {}
        batch[user] = number, candidates
    yield list(batch.values())


def run(scenario: Scenario, rounds: int = ROUNDS, daily: int = TEST_LISTS // ROUNDS) -> Figures:
    """The scenario's last `rounds` × `daily` lists are served. Figures have names such as "3: Clicks"."""
    figures = {}
    with TemporaryDirectory(prefix="slatewise-benchmark-") as home:
        site = Site(scenario, Path(home))
        requests = site.shop.requests()
        site.log(itertools.islice(requests, scenario.lists - rounds * daily))
        for day in range(1, rounds + 1):
            today = list(itertools.islice(requests, daily))
            promoted = site.train(scenario.time_of(today[0][0]))
            found = site.serve(today) | {"Promoted": float(promoted)}
            print(f"day {day}", found, file=sys.stderr)
            figures |= {f"{day}: {name}": value for name, value in found.items()}
    return figures


def report(figures: Figures, rounds: int = ROUNDS) -> str:
    columns = [*COLUMNS, "Promoted"]
    days = {
        f"Day {day}": [{name: figures[f"{day}: {name}"] for name in columns}] for day in range(1, rounds + 1)
    }
    return table("Gain on the engine", days | {"All": [day for (day,) in days.values()]}, columns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shop", choices=SHOPS, default="strong-engine")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    scenario = replace(SHOPS[given.shop], seed=given.seed, candidates=CANDIDATES)
    print(report(Runs(CACHE / "rounds").get(f"{given.shop} seed {given.seed}", lambda: run(scenario))))
