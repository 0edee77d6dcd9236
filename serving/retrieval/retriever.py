"""Merges the named sources into the few hundred items of the catalogue that the ranker scores."""

import copy
from typing import NamedTuple

import numpy as np

from feature_repo.online import UserRow
from serving.catalog import CHUNK, Catalog
from serving.filter import Mask
from serving.retrieval.estimate import Estimates, Line, straightened
from serving.retrieval.near import Near
from serving.retrieval.related import RelatedIndex
from serving.selector import best_rows
from serving.source import sample
from serving.visit import Visit
from slatewise.clock import MINUTE
from slatewise.events import CLICK, Answer
from slatewise.features.schema import Ints
from slatewise.model.predictor import Predictor

EXHAUSTIVE = 400  # so few allowed items are all scored
# How many items each source gives. A model that learned from actions leans most on the related ones.
HISTORY, PASSED, RELATED, NEAR, TRENDING, NEW, ESTIMATED = 40, 8, (20, 100), 30, 20, 10, 100
NEWEST, SELDOM = 10_000, 20  # new items are among so many newest records, and have fewer events than this
LATELY = 5  # touches give the content to be near to
FAVOURITES, OTHERS = 32, 48  # a stranger's, which are always scored so that the estimate has a footing


class _Met(NamedTuple):
    """Rows of the catalogue, oldest first."""

    shown: Ints
    clicked: Ints
    touched: Ints


class Retriever:
    def __init__(self, predictor: Predictor, catalog: Catalog, now: int) -> None:
        self._catalog, self._schema, self._minute = catalog, predictor.bundle.schema, now // MINUTE
        self.related = RelatedIndex(self._schema.related_ids, predictor.bundle.related, catalog, now)
        self._rates, self._estimates, self._size, self._next = predictor.rates, None, 0, 0
        dated = catalog.records.frame.top_k(NEWEST, by="valid_from").sort("valid_from", "item_id")
        self._new = _still_new(catalog, catalog.rows([*dated["item_id"], *catalog.records.edits]))
        if len(catalog.ids) > EXHAUSTIVE:
            self._estimates, self._size = Estimates(predictor, catalog, now), len(catalog.ids)
            self._footing = self._find_footing(self._estimates, predictor, now)

    def updated(self, predictor: Predictor, catalog: Catalog, now: int) -> Retriever:
        """Takes in the changed records at once, and the counts of so many more rows each minute."""
        other = copy.copy(self)
        other._catalog, other._minute, rows = catalog, now // MINUTE, catalog.changed_since(self._catalog)
        other.related, size = self.related.updated(catalog, now), len(catalog.ids)
        other._new = _still_new(catalog, np.append(self._new[~np.isin(self._new, rows)], rows))
        # Finding a footing moves the rates, which requests may be using unless they are new.
        if predictor.rates is not self._rates and size > max(EXHAUSTIVE, 2 * self._size):
            return Retriever(predictor, catalog, now)
        other._rates = predictor.rates
        if self._estimates is None:
            return other
        if other._minute != self._minute:
            rows = np.union1d(rows, np.arange(self._next, min(self._next + CHUNK, size)))
            other._next = self._next + CHUNK if self._next + CHUNK < size else 0
        self._estimates.describe(predictor, catalog, rows, now)
        return other

    def shortlist(self, near: Near, visit: Visit, allowed: Mask, k: int) -> Ints:
        """Allowed rows of the catalogue, among which are most of the best `k`."""
        if self._estimates is None or np.count_nonzero(allowed) <= EXHAUSTIVE + 5 * k:
            return np.flatnonzero(allowed)
        met = self._met(visit)
        rows = np.unique(np.concatenate([*self._sources(near, visit, met, allowed).values()]))
        if visit.line is None:  # a request may ask for several shortlists
            visit.line, ranked = self._fit(self._estimates, visit, met, np.union1d(rows, self._footing))
            rows = ranked[allowed[ranked]][: 2 * k + 20]
        return np.union1d(rows[allowed[rows]], self._estimates.best(visit.line, allowed, ESTIMATED + 5 * k))

    def _sources(self, near: Near, visit: Visit, met: _Met, allowed: Mask) -> dict[str, Ints]:
        """All but the user's own history are allowed. That tells the estimate of their taste in any case."""
        history = self.related.places(visit.liked)
        found = {
            "history": np.concatenate([met.touched[-HISTORY:], met.shown[-PASSED:]]),
            "related": self.related.going_with(history, allowed, RELATED[self._schema.sampled]),
            "trending": self.related.trending(allowed, TRENDING),
            "new": self._new[allowed[self._new]][-NEW:],
        }
        if self._schema.item.texts.fields or self._schema.item.vectors:
            found["near"] = near.index.nearest(
                near.index.vectors(met.touched[-LATELY:]).sum(0), allowed, NEAR
            )
        return found

    def _fit(self, estimates: Estimates, visit: Visit, met: _Met, rows: Ints) -> tuple[Line, Ints]:
        """Scores the rows exactly. Also returns them, best first."""
        logits = straightened(visit.score(self._catalog.names(rows)), visit.weights)
        return estimates.fit(rows, logits, met), rows[np.argsort(-logits, kind="stable")]

    def _met(self, visit: Visit) -> _Met:
        shown = [item for slate in visit.state.lists for item in slate.items]
        clicked = [item for slate in visit.state.lists for item in slate.clicks]
        return _Met(*(rows[rows >= 0] for rows in map(self._catalog.rows, (shown, clicked, visit.liked))))

    def _find_footing(self, estimates: Estimates, predictor: Predictor, now: int) -> Ints:
        """Among what a stranger would like, since the line must fit best at the top."""
        catalog, random = self._catalog, np.random.default_rng(0)
        everything = np.ones(size := len(catalog.ids), bool)
        rows = np.union1d(best_rows(catalog.click_rate, everything, 250), random.integers(size, size=500))
        stranger = Answer("", "", now, sample(catalog, everything), ordered=False, retrieved=True)
        visit = Visit(predictor, UserRow(), stranger, {CLICK: 1.0})
        line, _ = self._fit(estimates, visit, self._met(visit), rows)
        others = random.choice(np.sort(estimates.best(line, everything, size // 4)), OTHERS)
        return np.union1d(estimates.best(line, everything, FAVOURITES), others)


def _still_new(catalog: Catalog, rows: Ints) -> Ints:
    """`rows` are in the order of their records' times. An edit makes no well-known item new."""
    return rows[(rows >= 0) & (catalog.shown[rows] + catalog.chosen[rows] < SELDOM)][-NEWEST:]
