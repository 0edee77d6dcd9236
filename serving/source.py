"""Source: the candidates of a request, as its caller gave them or from the catalogue."""

from collections.abc import Collection, Sequence
from itertools import compress, filterfalse
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from serving.catalog import Catalog
from serving.field_index import ItemFields
from serving.filter import Condition, Mask
from serving.selector import best_rows
from slatewise.api import Candidate, InvalidRequest, request_ids
from slatewise.events import Fields
from slatewise.features.schema import Ints
from slatewise.names import normal_fields

SAMPLE = 100
SPARE = 100  # on a shortlist, for limits and exploration to choose from
LEAST_SHOWN = 1000  # a share of the slots is drawn from this many of the qualifying items


class Candidates(NamedTuple):
    ids: list[str]
    rows: Ints  # in the catalogue
    fields: list[Fields] | None = None
    bids: NDArray[np.float64] | None = None


class Source:
    """Yields only items that are available, meet the `conditions` and are not `left_out`."""

    def __init__(self, catalog: Catalog, conditions: Sequence[Condition], left_out: Collection[str]) -> None:
        self.catalog, self._conditions, self._left_out = catalog, conditions, left_out
        self._own: dict[str, Fields] = {}

    def given(self, items: list[str | int | Candidate]) -> Candidates:
        """Of a repeated item, the first mention counts."""
        if Candidate not in set(map(type, items)):
            return Candidates(*self._qualified(request_ids(items, "items")))  # type: ignore[arg-type]
        detailed = [item if isinstance(item, Candidate) else Candidate(item) for item in items]
        bidders = sum(item.bid is not None for item in detailed)
        if 0 < bidders < len(items):
            raise InvalidRequest("items.bid: give every item a bid, or none")
        ids = request_ids([item.item_id for item in detailed], "items")
        first = dict(zip(reversed(ids), reversed(detailed), strict=True))
        self._own = {item_id: normal_fields(item.fields) for item_id, item in first.items()}
        ids, rows = self._qualified(ids)
        bids = np.array([first[item].bid for item in ids], np.float64) if bidders else None
        fields = list(map(self._own.__getitem__, ids))
        return Candidates(ids, rows, fields if any(fields) else None, bids)

    def allowed(self) -> Mask:
        """The rows of the catalogue that a request without items may be given."""
        allowed = self.catalog.qualifying(self._conditions)
        allowed[self.catalog.rows(list(self._left_out))] = False
        return allowed[:-1] & self.catalog.recommendable

    def pinned(self, slots: dict[str, int], given: Collection[str]) -> dict[str, int]:
        """An item may be pinned if it is among the `given` ones, or could be recommended."""
        ids, rows = self._qualified(request_ids(list(slots), "pin"))
        return {
            item: slots[item]
            for item, row in zip(ids, rows.tolist(), strict=True)
            if item in given or (row >= 0 and self.catalog.recommendable[row])
        }

    def fields_of(self, ids: list[str]) -> ItemFields:
        own = [self._own.get(item, {}) for item in ids] if self._own else None
        return ItemFields(self.catalog.index, self.catalog.rows(ids), own)

    def _qualified(self, ids: list[str]) -> tuple[list[str], Ints]:
        distinct = dict.fromkeys(ids)
        ids = list(filterfalse(self._left_out.__contains__, distinct) if self._left_out else distinct)
        kept = self.catalog.available[rows := self.catalog.rows(ids)]
        if self._conditions:
            kept &= self.fields_of(ids).matching(self._conditions)
        return list(compress(ids, kept.tolist())), rows[kept]


def sample(catalog: Catalog, allowed: Mask) -> list[str]:
    """What a retrieved item is compared with: the same whichever items reach the shortlist."""
    rows = np.flatnonzero(allowed)
    return catalog.names(rows[np.linspace(0, len(rows) - 1, min(len(rows), SAMPLE)).round().astype(int)])


def most_clicked(catalog: Catalog, allowed: Mask, k: int) -> Ints:
    """The shortlist before any model."""
    return best_rows(catalog.click_rate, allowed, SPARE + k)


def least_shown(catalog: Catalog, allowed: Mask, slots: int, random: np.random.Generator) -> Ints:
    """Some allowed rows that were little shown, from which to fill a share of the slots."""
    rare = catalog.least_shown[allowed[catalog.least_shown]][: max(LEAST_SHOWN, slots)]
    return random.permutation(rare)[: 4 * slots]
