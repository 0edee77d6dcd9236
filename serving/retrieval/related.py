"""Items that go with others, and those that are trending, by a model's tables of related items."""

import copy
from collections.abc import Sequence

import numpy as np

from serving.catalog import Catalog
from serving.filter import Mask
from serving.selector import best_rows
from slatewise.clock import MINUTE
from slatewise.features import related
from slatewise.features.rates import popularity
from slatewise.features.schema import Floats, Ints
from slatewise.features.tape import Table

MATCH, LIFT = 1.8, 0.5  # the weights of the factors and of the counts in the logarithm of an item's odds
_DAYS = list(related.HALF_LIVES).index("days")


class RelatedIndex:
    """A place is an item's row in the table, and -1 where it has none."""

    _trending: Ints  # rows of the catalogue, most first

    def __init__(self, ids: list[str], tables: Table, catalog: Catalog, now: int) -> None:
        self._ids, self._tables, self._at_first = ids, tables, catalog.chosen[:-1]
        self._places = dict(zip(ids, range(len(ids)), strict=True))
        self._rows = np.full(len(ids), -1)  # in the catalogue
        self._follow(catalog, now)
        related.faded(self.places([]), self._table["factors"])  # so that no request waits for the compiler

    def updated(self, catalog: Catalog, now: int) -> RelatedIndex:
        other = copy.copy(self)
        other._follow(catalog, now)
        return other

    def places(self, item_ids: Sequence[str]) -> Ints:
        return np.array([self._places.get(item_id, -1) for item_id in item_ids], np.int64)

    def users(self, places: Ints) -> Floats:
        """How many chose each."""
        return _picked(self._table["users"], places)

    def trending(self, allowed: Mask, count: int) -> Ints:
        return self._trending[allowed[self._trending]][:count]

    def going_with(self, history: Ints, allowed: Mask, count: int) -> Ints:
        """`history` has places, oldest first."""
        if not (len(allowed) and (history >= 0).any()):
            return np.zeros(0, int)
        table = self._table
        weights, vectors = related.faded(history, table["factors"])
        lifts = table["lifts"][history] * weights[1:].mean(0)[:, None]
        lifted = np.bincount(table["neighbours"][history].ravel(), lifts.ravel(), len(self._rows))
        odds = self._popularity + MATCH * related.match(table["factors"] @ vectors[1:].mean(0)) + lifted
        return self._rows[best_rows(odds, (self._rows >= 0) & allowed[self._rows], count)]

    def affinity(self, seeds: Ints, places: Ints) -> Floats:
        """[seeds, places]: the logarithm of how much likelier each item is beside each seed."""
        factors, lifts = self._table["factors"], _picked(self._table["lifts"], seeds)
        met = _picked(self._table["neighbours"], seeds)[:, None] == places[:, None]
        matched = related.match(_picked(factors, seeds) @ _picked(factors, places).T)
        found: Floats = MATCH * matched + LIFT * (met * lifts[:, None]).sum(2)
        return found

    def _follow(self, catalog: Catalog, now: int) -> None:
        """What was chosen since the model was loaded trends too, though its table cannot know."""
        at = related.table_at(self._tables, now + MINUTE)  # an index serves the whole minute
        self._table = self._tables[at] if at >= 0 else related.blank(1, len(self._ids))[0]
        self._rows, missing = self._rows.copy(), np.flatnonzero(self._rows < 0)
        self._rows[missing] = catalog.rows([self._ids[place] for place in missing.tolist()])
        self._popularity = popularity(catalog.chosen[self._rows], catalog.chosen.sum())
        since = catalog.chosen.copy()
        since[: len(self._at_first)] -= self._at_first
        trend = popularity(since.clip(0), self._table["users"].sum() / 10 + since.clip(0).sum())
        trend[self._rows] = np.maximum(trend[self._rows], self._table["trends"][:, _DAYS])
        rows = np.flatnonzero(trend[:-1])
        self._trending = rows[np.argsort(-trend[rows], kind="stable")]


def _picked(column: Floats, places: Ints) -> Floats:
    found = np.zeros((len(places), *column.shape[1:]), column.dtype)
    found[places >= 0] = column[places[places >= 0]]
    return found
