"""The items' attributes at any time, encoded for one model."""

import copy
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from numba import njit

from slatewise.events import Fields
from slatewise.features.related import NO_TABLES, Related
from slatewise.features.schema import Floats, Ints, Schema
from slatewise.features.tape import Table
from slatewise.features.versions import EncodedVersions

_decode = msgspec.json.Decoder(Fields).decode


class Rows(NamedTuple):
    """Distinct items as they were displayed, sorted by item."""

    item: Ints  # the item's number in the catalogue; one that it has never met gets a number past its end
    tokens: Ints
    numbers: Floats
    terms: Ints


class Catalog:
    """Numbers the items, the model's own first, and finds their attributes at any time.

    `history` has the columns `item_id`, `valid_from` and `fields`, with each item's rows in order of time.
    """

    def __init__(self, schema: Schema, history: Iterable[pl.DataFrame], tables: Table = NO_TABLES) -> None:
        self.schema = schema
        self.index = {item_id: number for number, item_id in enumerate(schema.item_ids)}
        self.versions = EncodedVersions(schema.item)
        self._add(history)
        self.related = Related(schema, tables, self.admit(schema.related_ids)) if schema.sampled else None

    def updated(self, history: Iterable[pl.DataFrame]) -> Catalog:
        """A catalogue in which each of these versions replaces its item's from that time on."""
        other = copy.copy(self)
        other.versions = self.versions.copy()
        other._add(history)
        return other

    def with_newest(self, rows: pl.DataFrame) -> Catalog:
        """A catalogue that takes its values from those of the rows that are their items' newest versions."""
        if rows.is_empty():
            return self
        items = np.fromiter(
            map(self.index.get, rows["item_id"].to_list(), repeat(2**30)), np.int64, len(rows)
        )
        return self.updated([rows.filter(self.versions.is_newest(items, rows["valid_from"].to_numpy()))])

    def _add(self, history: Iterable[pl.DataFrame]) -> None:
        columns, encoder = self.schema.item, self.schema.encoder
        for frame in history:
            for part in frame.iter_slices(2000 if columns.vectors else 20_000):
                rows = [_decode(fields) for fields in part["fields"].to_list()]
                rows = encoder.with_vectors(rows) if encoder else rows
                items = self.admit(part["item_id"].to_list())
                self.versions.add(
                    items, part["valid_from"].to_numpy(), *columns.encode(rows), columns.texts.encode(rows)
                )

    def admit(self, item_ids: Iterable[str]) -> Ints:
        """The items' numbers, given for good to those that have none."""
        index = self.index
        return np.array([index.setdefault(item_id, len(index)) for item_id in item_ids], np.int64)

    def rows(
        self, item_ids: Sequence[str], timestamps: Ints, shown_with: Iterable[tuple[int, Fields]]
    ) -> tuple[Rows, Ints]:
        """The distinct rows for items displayed at `timestamps`, and each display's row.

        `shown_with` gives the displays that have fields of their own, which replace the catalogue's.
        """
        items = np.fromiter(map(self.index.get, item_ids, repeat(-1)), np.int64, len(item_ids))
        strangers: dict[str, int] = {}
        for at in (items < 0).nonzero()[0].tolist():
            items[at] = strangers.setdefault(item_ids[at], 2**30 + len(strangers))
        versions, names = self.versions.before(items, timestamps), self.schema.item.names
        keys = items << 32 | versions
        if own := {at: fields for at, fields in shown_with if not names.isdisjoint(fields)}:
            # A list, and the contexts cut from it, hold the very same dictionaries: encode each of them once.
            places, seen = np.fromiter(own, np.int64, len(own)), dict[tuple[int, int], int]()
            pairs = zip(keys[places].tolist(), map(id, own.values()), strict=True)
            keys[places] = items[places] << 32 | [seen.setdefault(one, 2**31 + len(seen)) for one in pairs]
        chosen, row_of = _distinct(keys, keys.argsort())
        rows = Rows(items := items[chosen], *self.versions.read(items, versions[chosen]))
        if own:
            changed = (keys[chosen] & 2**31).nonzero()[0]
            own_fields = [own[at] for at in chosen[changed].tolist()]
            self.schema.item.overwrite(rows.tokens, rows.numbers, changed, own_fields)
            self.schema.item.texts.overwrite(rows.terms, changed, own_fields)
        return rows, row_of


@njit(cache=True)
def _distinct(keys: Ints, order: Ints) -> tuple[Ints, Ints]:
    """The place of one of each distinct key, and each key's number among those. `np.unique` is far slower."""
    chosen, numbers, count = np.empty(len(keys), np.int64), np.empty(len(keys), np.int32), 0
    for at in order:
        if not count or keys[at] != keys[chosen[count - 1]]:
            chosen[count], count = at, count + 1
        numbers[at] = count - 1
    return chosen[:count], numbers
