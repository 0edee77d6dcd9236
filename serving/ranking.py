"""One request's candidates on their way through the stages: score, boost, limit, explore, pin."""

from collections.abc import Callable
from itertools import compress

import numpy as np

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
from serving.rules.boost import Boosts
from serving.rules.limit import Limits
from serving.rules.pin import Pins
from serving.scoreboard import Factors, Scoreboard
from serving.selector import best_first
from serving.source import Candidates, Source, least_shown
from serving.visit import Scored
from slatewise.api import DEFAULT_K, MAX_PINS, AppliedRule, RankedItem, RankRequest
from slatewise.events import MAX_CANDIDATES, Answer
from slatewise.features.schema import Ints

Shortlist = Callable[[Mask, int], Ints]  # allowed rows, among which are the best so many


class Ranking:
    """Selects by one of `given`, `incoming` and `retrieved`; `items` then describes the selection.

    A `share` of None explores rarely.
    """

    def __init__(
        self,
        source: Source,
        keys: RankRequest,
        answer: Answer,
        score: Callable[[list[str]], Scored],
        random: np.random.Generator,
        relevance: Factors | None = None,
    ) -> None:
        self._catalog, self._random, self._relevance = source.catalog, random, relevance
        k = keys.k or (DEFAULT_K if answer.retrieved else MAX_CANDIDATES + MAX_PINS)
        self._pinned = (
            source.pinned(keys.pin, () if answer.retrieved else answer.candidates) if keys.pin else {}
        )
        self._pins = Pins(self._pinned, k)
        self._k = k - len(self._pins.slots)  # for the other items
        self._limits = (
            Limits(keys.limit_per, source.fields_of, [*self._pins.slots]) if keys.limit_per else None
        )
        self._boosts = boosts = Boosts(keys.boost, answer.timestamp) if keys.boost else None
        self._board = Scoreboard(
            score, (lambda ids: boosts.factors(source.fields_of(ids))) if boosts else None, relevance
        )
        self._ranked: list[str] = []

    def given(self, candidates: Candidates, share: float | None) -> Selection:
        ids, rows, _, bids = candidates
        worth = self._board.worth(ids)
        best = self._best(best_first(ids, worth if bids is None else worth * bids))
        if share is not None or bids is not None:
            return self._with_share(best, self._slots(share))
        shown, taken = self._catalog.shown[rows], {*best[: self._first_slots(best)], *self._pinned}
        few = shown < FEW_DISPLAYS

        def little_shown() -> Pool:
            pool = few & np.array([item not in taken for item in ids])
            if self._limits:
                pool &= np.array(self._limits.fitting(ids, best[:-1]))
            return list(compress(ids, pool)), worth[pool], shown[pool]

        return self._with_chance(
            best, None if taken.issuperset(compress(ids, few.tolist())) else little_shown
        )

    def incoming(self, ids: list[str], share: float | None) -> Selection:
        """The caller's order, in which an item is worth 1 / its rank."""
        worth = self._board.boosted(ids, 1 / (1 + np.arange(len(ids))))
        return self._with_share(self._best(best_first(ids, worth)), self._slots(share))

    def retrieved(self, allowed: Mask, shortlist: Shortlist, share: float | None) -> Selection:
        catalog, slots = self._catalog, self._slots(share)
        if self._pinned:
            allowed = allowed.copy()
            allowed[catalog.rows(list(self._pinned))] = False
        rare = [least_shown(catalog, allowed, slots, self._random)] if slots else []
        best = self._best(self._searched(allowed, shortlist, rare))
        if share is not None:
            return self._with_share(best, slots)
        few = allowed & (catalog.shown[:-1] < FEW_DISPLAYS)
        few[catalog.rows(best[: self._first_slots(best)])] = False

        def little_shown() -> Pool:
            ids = catalog.names(rows := shortlist(self._with_room(few, best[:-1]), FIRST_SLOTS))
            return ids, self._board.worth(ids), catalog.shown[rows]

        return self._with_chance(best, little_shown if few.any() else None)

    def items(self, selection: Selection) -> list[RankedItem]:
        return self._board.items(selection)

    def explain(self, items: list[RankedItem], selection: Selection) -> None:
        """Say which rules put each item where it is."""
        others = [item for item in selection.ids if item not in self._pins.slots]
        limited = self._limits.reasons(self._ranked, others) if self._limits else {}
        for item in items:
            item.rules = []
            if slot := self._pins.slots.get(item.item_id):
                item.rules.append(AppliedRule("pin", f"pinned to slot {slot}"))
            if by := selection.boosted.get(item.item_id):
                item.rules.append(AppliedRule("boost", f"its score counts {round(by, 9):g} times"))
            if self._relevance and not slot:
                by = self._relevance([item.item_id])[0]
                item.rules.append(AppliedRule("query", f"its match multiplies its score by {by:.2g}"))
            if item.item_id in limited and not item.explored:
                item.rules.append(AppliedRule("limit_per", limited[item.item_id]))

    def _searched(self, allowed: Mask, shortlist: Shortlist, rare: list[Ints]) -> list[str]:
        """Best first. While the limits leave too few, the rows that they have room for get a shortlist."""
        catalog, groups = self._catalog, [allowed]
        if self._boosts:
            groups = self._boosts.groups(catalog.index, allowed) or groups
        rows = np.unique(np.concatenate([*(shortlist(group, self._k) for group in groups), *rare]))
        ids = catalog.names(rows)
        ranked = best_first(ids, worth := self._board.worth(ids))
        unscored, stuck = allowed.copy(), False
        while self._limits and not stuck and len(taken := self._limits.take(ranked, self._k)) < self._k:
            unscored[rows] = False
            pools = [self._with_room(unscored, taken)]
            if stuck := not pools[0].any():  # a row with room under one limit may fit beside other items
                pools = [unscored & catalog.index.matching([one])[:-1] for one in self._limits.room(taken)]
            masks = (pool & group for pool in pools for group in groups)
            if not (found := [shortlist(mask, self._k - len(taken)) for mask in masks if mask.any()]):
                break
            more = catalog.names(rows := np.unique(np.concatenate(found)))
            ids, worth = ids + more, np.append(worth, self._board.worth(more))
            ranked, stuck = best_first(ids, worth), stuck or not more
        return ranked

    def _with_room(self, rows: Mask, beside: list[str]) -> Mask:
        return rows & self._catalog.index.matching(self._limits.room(beside))[:-1] if self._limits else rows

    def _best(self, ranked: list[str]) -> list[str]:
        """For the slots that are not pinned."""
        if self._pinned:
            ranked = [item for item in ranked if item not in self._pinned]
        self._ranked, ranked = ranked, ranked + self._pins.beyond
        return self._limits.best(ranked, self._k) if self._limits else ranked[: self._k]

    def _first_slots(self, best: list[str]) -> int:
        return self._pins.first_slots(best) if self._pinned else min(len(best), FIRST_SLOTS)

    def _slots(self, share: float | None) -> int:
        return share_of_slots(self._k, share, self._random) if share else 0

    def _with_chance(self, best: list[str], little_shown: Callable[[], Pool] | None) -> Selection:
        return self._placed(explore_rarely(best, little_shown, self._random, self._first_slots(best)))

    def _with_share(self, best: list[str], slots: int) -> Selection:
        if not slots or len(best) < self._k:
            return self._placed(Selection(best))
        kept, limits = set(best), self._limits
        rest = [item for item in self._ranked if item not in kept]
        if limits:
            rest = list(compress(rest, limits.fitting(rest, best[:-slots])))
        shown = self._catalog.shown[self._catalog.rows(ranked := best + rest)]
        return self._placed(
            explore_slots(ranked, self._k, slots, shown, self._random, limits.take if limits else None)
        )

    def _placed(self, selection: Selection) -> Selection:
        if self._boosts:
            selection.boosted = self._board.boosts(selection.ids)
        return self._pins.place(selection) if self._pinned else selection
