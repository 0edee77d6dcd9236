"""The items that one request has scored: their worth in the order, and what the response says of them."""

from collections.abc import Callable
from itertools import chain, count, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from serving.exploration import Selection
from serving.visit import Scored
from slatewise.api import RankedItem
from slatewise.events import CLICK
from slatewise.objective import REVENUE, boosted

Worth = NDArray[np.float64]
Factors = Callable[[list[str]], Worth]


class Scoreboard:
    """`factors` gives items' boosts. They and `relevance` change the order, and never the score returned."""

    def __init__(
        self, score: Callable[[list[str]], Scored], factors: Factors | None, relevance: Factors | None
    ) -> None:
        self._score, self._factors, self._relevance = score, factors, relevance
        self._scored: list[Scored] = []

    def worth(self, ids: list[str]) -> Worth:
        if not ids:
            return np.empty(0)
        self._scored.append(self._score(ids))
        scores = self._scored[-1].scores
        return self.boosted(ids, boosted(scores, self._relevance(ids)) if self._relevance else scores)

    def boosted(self, ids: list[str], scores: Worth) -> Worth:
        return boosted(scores, self._factors(ids)) if self._factors else scores

    def boosts(self, ids: list[str]) -> dict[str, float]:
        factors = self._factors(ids).tolist() if self._factors else ()
        return {item: by for item, by in zip(ids, factors, strict=False) if by != 1}

    def items(self, selection: Selection) -> list[RankedItem]:
        """Those that were selected without a score get theirs now."""
        ids, marked, scored = selection.ids, selection.marked(), self._scored
        if not ids:
            return []
        place = dict(zip(chain.from_iterable(part.ids for part in scored), count(), strict=False))
        try:
            chosen = np.fromiter(map(place.__getitem__, ids), np.int64, len(ids))
        except KeyError:
            self.worth([item for item in ids if item not in place])
            return self.items(selection)

        def picked(parts: list[NDArray[Any]]) -> list[float]:
            found: list[float] = (np.concatenate(parts) if parts[1:] else parts[0])[chosen].tolist()
            return found

        scores = picked([part.scores for part in scored])
        columns = {goal: picked([part.expected[goal] for part in scored]) for goal in scored[0].expected}
        revenue, goals = columns.pop(REVENUE, repeat(None)), [{CLICK: one} for one in columns.pop(CLICK)]
        for goal, column in columns.items():
            for chances, chance in zip(goals, column, strict=True):
                chances[goal] = chance
        explored = map(marked.__contains__, ids) if marked else repeat(False)
        return list(map(RankedItem, ids, scores, explored, repeat(None), goals, revenue))
