"""One request's candidates, scored and selected."""

from itertools import compress, repeat

import numpy as np

from serving import source
from serving.catalog import Catalog
from serving.exploration import (
    FEW_DISPLAYS,
    FIRST_SLOTS,
    Pool,
    Selection,
    explore_rarely,
    explore_slots,
    share_of_slots,
)
from serving.filter import Mask
from serving.scoring import Scored, Visit, click_rates
from serving.selector import best_first, best_rows
from serving.snapshot import Model
from slatewise.api import RankedItem
from slatewise.features.schema import Floats, Ints
from slatewise.objective import REVENUE

POOL = 250  # before any model, a little-shown item is drawn from this many


class Ranking:
    """Selects by one of `given`, `incoming` and `retrieved`; `items` then describes the selection.

    A `share` of None explores rarely.
    """

    def __init__(
        self, catalog: Catalog, model: Model | None, visit: Visit | None, k: int, random: np.random.Generator
    ) -> None:
        self._catalog, self._model, self._visit, self._k, self._random = catalog, model, visit, k, random
        self._scored: list[Scored] = []

    def given(self, candidates: source.Candidates, share: float | None) -> Selection:
        ids, _, bids = candidates
        scores = self._score(ids).scores
        ranked = best_first(ids, scores if bids is None else scores * bids)
        if share is not None or bids is not None:
            return self._cut(ranked, self._slots(share))
        best, shown = ranked[: self._k], self._shown(ids)
        few = shown < FEW_DISPLAYS
        few[[ids.index(item) for item in best[:FIRST_SLOTS]]] = False

        def little_shown() -> Pool:
            return list(compress(ids, few)), scores[few], shown[few]

        return explore_rarely(best, little_shown if few.any() else None, self._random)

    def incoming(self, ids: list[str], share: float | None) -> Selection:
        """The caller's order, with scores that fall so that sorting by them keeps it."""
        selection = self._cut(ids, self._slots(share))
        self._scored = [self._score(selection.ids)._replace(scores=1 / (1 + np.arange(len(selection.ids))))]
        return selection

    def retrieved(self, allowed: Mask, share: float | None) -> Selection:
        catalog, rows = self._catalog, self._shortlist(allowed, self._k)
        if slots := self._slots(share):
            rows = np.union1d(rows, source.least_shown(catalog, allowed, slots, self._random))
        ids = catalog.names(rows)
        ranked = best_first(ids, self._score(ids).scores)
        if share is not None:
            return self._cut(ranked, slots)
        best, few = ranked[: self._k], allowed & (catalog.shown[:-1] < FEW_DISPLAYS)
        few[catalog.rows(best[:FIRST_SLOTS])] = False

        def little_shown() -> Pool:
            pool = self._shortlist(few, FIRST_SLOTS if self._model else POOL)
            scored = self._score(catalog.names(pool))
            return scored.ids, scored.scores, catalog.shown[pool]

        return explore_rarely(best, little_shown if few.any() else None, self._random)

    def items(self, selection: Selection) -> list[RankedItem]:
        ids, marked, scored = selection.ids, selection.marked(), self._scored
        place = {item: at for at, item in enumerate(item for part in scored for item in part.ids)}
        chosen = np.array([place[item] for item in ids])
        scores = np.concatenate([part.scores for part in scored])[chosen].tolist()
        columns = {
            goal: np.concatenate([part.expected[goal] for part in scored])[chosen].tolist()
            for goal in scored[0].expected
        }
        revenue = columns.pop(REVENUE, repeat(None))
        goals: list[dict[str, float]] = [{} for _ in ids]
        for goal, column in columns.items():
            for chances, chance in zip(goals, column, strict=True):
                chances[goal] = chance
        return list(map(RankedItem, ids, scores, map(marked.__contains__, ids), repeat(None), goals, revenue))

    def _score(self, ids: list[str]) -> Scored:
        self._scored.append(self._visit.score(ids) if self._visit else click_rates(self._catalog, ids))
        return self._scored[-1]

    def _shortlist(self, allowed: Mask, k: int) -> Ints:
        if self._model and self._visit:
            return self._model.retriever.shortlist(self._visit, allowed, k)
        return best_rows(self._catalog.click_rate, allowed, k)

    def _shown(self, ids: list[str]) -> Floats:
        return self._catalog.shown[self._catalog.rows(ids)]

    def _slots(self, share: float | None) -> int:
        return share_of_slots(self._k, share, self._random) if share else 0

    def _cut(self, ranked: list[str], slots: int) -> Selection:
        if not slots:
            return Selection(ranked[: self._k])
        return explore_slots(ranked, self._k, slots, self._shown(ranked), self._random)
