"""The items' attributes at any time, encoded for one model."""

import copy
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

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
        for at in np.flatnonzero(items < 0).tolist():
            items[at] = strangers.setdefault(item_ids[at], 2**30 + len(strangers))
        versions = self.versions.before(items, timestamps)

        # A list, and the contexts cut from it, hold the very same dictionaries: encode each of them once.
        keys, names = items << 32 | versions, self.schema.item.names
        own: dict[tuple[int, int], tuple[int, Fields]] = {}
        for at, fields in shown_with:
            if not names.isdisjoint(fields):
                place, _ = own.setdefault((int(keys[at]), id(fields)), (len(own), fields))
                keys[at] = items[at] << 32 | 2**31 + place
        keys, first, row_of = np.unique(keys, return_index=True, return_inverse=True)
        rows = Rows(items[first], *self.versions.read(items[first], versions[first]))
        if own:
            changed, every = np.flatnonzero(keys & 2**31), list(own.values())
            own_fields = [every[place][1] for place in (keys[changed] & 2**31 - 1).tolist()]
            self.schema.item.overwrite(rows.tokens, rows.numbers, changed, own_fields)
            self.schema.item.texts.overwrite(rows.terms, changed, own_fields)
        return rows, row_of.astype(np.int32)
