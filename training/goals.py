"""Which actions are credited often enough to be goals, and how long each takes to follow its list."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import partial

import numpy as np

from slatewise.clock import SECOND
from slatewise.features.schema import Goal
from slatewise.objective import REVENUE
from slatewise.slate import Slate
from training.outcomes import goals_reached

FEWEST_CREDITS = 20
MAX_GOALS = 12
MAX_NAMES = 1000
_EDGES = [2 ** (step / 4) for step in range(100)]  # seconds, up to a year


class GoalTally:
    """`end` is the time up to which the log is known."""

    def __init__(self, window: int, end: int) -> None:
        self._window, self._end = window, end
        self._displays = [0, 0]  # clicked, and not
        self._credits: defaultdict[str, list[int]] = defaultdict(partial(list, (0, 0)))
        self._delays: defaultdict[str, Counter[tuple[int, int]]] = defaultdict(Counter)

    def add(self, slate: Slate) -> None:
        joined = slate.joined(self._window) if slate.clicks else {}
        self._displays[0] += len(joined)
        self._displays[1] += len(slate.items) - len(joined)
        for (goal, item), timestamp in goals_reached(slate).items() if slate.actions else ():
            if goal in self._credits or len(self._credits) < MAX_NAMES:
                self._credits[goal][item not in joined] += 1
                self._delays[goal][_bin(timestamp - slate.timestamp), _bin(self._end - slate.timestamp)] += 1

    def merge(self, other: GoalTally) -> None:
        for at in 0, 1:
            self._displays[at] += other._displays[at]
        for goal, credits in other._credits.items():
            if goal in self._credits or len(self._credits) < MAX_NAMES:
                self._credits[goal] = [a + b for a, b in zip(self._credits[goal], credits, strict=True)]
                self._delays[goal].update(other._delays[goal])

    def goals(self, wanted: Collection[str]) -> list[Goal]:
        """Those that are `wanted` come first, and need only to have been credited at all."""
        counts = {name: sum(credits) for name, credits in self._credits.items()}
        names = [name for name, count in counts.items() if count >= FEWEST_CREDITS or name in wanted]
        names.sort(key=lambda name: (name not in wanted, name != REVENUE, -counts[name], name))
        return [self._goal(name) for name in names[:MAX_GOALS]]

    def _goal(self, name: str) -> Goal:
        after, without = (
            (hits + 0.5) / (n + 1) for hits, n in zip(self._credits[name], self._displays, strict=True)
        )
        arrived = _arrived(self._delays[name])
        return Goal(name, (after, without), _EDGES[: len(arrived)], arrived)


def _bin(elapsed: int) -> int:
    return min(bisect_left(_EDGES, elapsed / SECOND), len(_EDGES) - 1)


def _arrived(outcomes: Counter[tuple[int, int]]) -> list[float]:
    """The share of outcomes that come within each bin's edge, from their delays and the ages of their lists.

    A young list can only have had quick outcomes. So each step is judged on the lists old enough to have
    made it (Lynden-Bell's estimator for truncated data).
    """
    (delays, ages), counts = np.array(list(outcomes)).T, np.array(list(outcomes.values()))
    arrived = [1.0]
    for step in range(delays.max(), 0, -1):
        older = counts * (ages > step)
        arrived.append(arrived[-1] * (1 - older[delays == step].sum() / (older[delays <= step].sum() + 1)))
    return [float(share) for share in reversed(arrived)]
