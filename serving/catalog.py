"""The items that a request may name or be given: those with a record, and those that have counts."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from feature_repo.items.counting import total
from feature_repo.items.versions import Version
from serving.field_index import Columns, FieldIndex
from serving.filter import Condition, Mask
from slatewise import clock
from slatewise.events import CLICK, DISPLAY, Fields
from slatewise.features.rates import smoothed_rate
from slatewise.features.schema import Floats, Ints

CHUNK = 20_000  # items per step of a refresh; a request cannot interrupt a single call into a library
FIRST_GUESS = 0.05  # the click rate before anything was shown
_WITHDRAWN, _AVAILABLE, _NO_RECORD = range(3)
_NO_FIELDS = "{}"


@dataclass(frozen=True)
class Records:
    """Each item's record at one time. All hold from `since` until `expires`, when one dated ahead begins."""

    frame: pl.DataFrame  # the versions that the tables have, by `item_id`
    expires: float
    since: int
    edits: Mapping[str, list[Version]] = field(default_factory=dict)  # the later ones, from the stream

    @classmethod
    def of_tables(cls, frame: pl.DataFrame, expires: float) -> Records:
        return cls(frame.rechunk(), expires, frame.select(pl.max("valid_from")).item() or 0)

    def stored(self, item_ids: list[str]) -> list[Version | None]:
        if self.frame.is_empty():
            return [None] * len(item_ids)
        places = self.frame["item_id"].search_sorted(pl.Series(item_ids, dtype=pl.String))
        found = self.frame[places.clip(0, self.frame.height - 1)]
        columns = (found[name].to_list() for name in ("item_id", *Version._fields))
        return [
            Version(*own) if one == other else None
            for one, other, *own in zip(item_ids, *columns, strict=True)
        ]

    def newest(self, item_ids: list[str]) -> list[Version | None]:
        pairs = zip(item_ids, self.stored(item_ids), strict=True)
        return [self.edits[item][-1] if item in self.edits else stored for item, stored in pairs]


class Totals(NamedTuple):
    """Of the items that have counts."""

    item_ids: pl.Series
    sums: NDArray[np.float64]  # a row each for displays, clicks and all events
    actions: list[str]

    @classmethod
    def of(cls, counts: pl.DataFrame) -> Totals:
        by_item = counts.group_by("item_id").agg(
            shown=total(DISPLAY), clicks=total(CLICK), all=pl.sum("count")
        )
        by_item = by_item.filter(pl.col("all") > 0).sort("item_id")
        return cls(
            by_item["item_id"], by_item.drop("item_id").to_numpy().T, counts["action"].unique().to_list()
        )


class Catalog:
    """A row per item. Arrays end with one more row, -1, for any unknown item.

    A catalogue never changes. `patched` and `recounted` give the next, in which every item keeps its row and
    new ones follow. Only the newest may be asked for a next, since they share the numbering.
    """

    available: Mask
    recommendable: Mask  # without the last row
    shown: Floats
    chosen: Floats  # clicks and actions
    click_rate: Floats
    actions: list[str]  # those that anyone has done

    def __init__(self, records: Records, counts: pl.DataFrame, now: int) -> None:
        """`records` have no edits. `counts` has the columns `item_id`, `action` and `count`."""
        self.records, self.ids, self._rows = records, list[str](), dict[str, int]()
        for ids in _in_slices(records.frame["item_id"]):
            self._rows.update(zip(ids, range(len(self.ids), len(self.ids) + len(ids)), strict=True))
            self.ids += ids
        self._status = np.append(records.frame["available"].to_numpy(), _NO_RECORD).astype(np.int8)
        self._digests = pl.concat([records.frame["fields"], pl.Series([_NO_FIELDS])]).hash().to_numpy()
        self.shown = self.chosen = self.click_rate = np.zeros(len(self._status), np.float32)
        self._count(Totals.of(counts), now)

    def rows(self, item_ids: Sequence[str]) -> Ints:
        rows = np.fromiter(map(self._rows.get, item_ids, repeat(-1)), np.int64, len(item_ids))
        return rows if len(self._rows) == len(self.ids) else np.where(rows < len(self.ids), rows, -1)

    def names(self, rows: Ints) -> list[str]:
        return [self.ids[row] for row in rows.tolist()]

    def fields(self, rows: Ints) -> list[Fields]:
        return [
            msgspec.json.decode(one.fields) if one else {} for one in self.records.newest(self.names(rows))
        ]

    def changed_since(self, older: Catalog) -> Ints:
        """The rows that are new, or have other fields."""
        size = len(older.ids)
        if self._digests is older._digests:
            return np.empty(0, np.int64)
        return np.append(
            np.flatnonzero(self._digests[:size] != older._digests[:size]), np.arange(size, len(self.ids))
        )

    def qualifying(self, conditions: Sequence[Condition]) -> Mask:
        """The available rows that meet the conditions. The caller may change the mask."""
        return self.available & self.index.matching(conditions) if conditions else self.available.copy()

    @cached_property
    def index(self) -> FieldIndex:
        # In small steps: the garbage collector would walk through all that a step has decoded.
        steps = np.array_split(np.arange(len(self.ids)), 1 + 20 * len(self.ids) // CHUNK)
        every = (own for rows in steps for own in self.fields(rows))
        return FieldIndex(Columns.read(enumerate(every)), len(self.available))

    @cached_property
    def least_shown(self) -> Ints:
        """All rows, least shown first, and ties in an order that changes with the counts."""
        return np.argsort(self.shown[:-1] + np.random.default_rng(self._seed).random(len(self.ids)))

    def patched(self, records: Records, item_ids: list[str]) -> Catalog:
        """In which these distinct items have those records. The Python work follows their number alone."""
        versions, other = records.newest(item_ids), copy.copy(self)
        other.records = records
        other._admit([item for item, version in zip(item_ids, versions, strict=True) if version])
        known = (rows := other.rows(item_ids)) >= 0
        status = np.array([one.available if one else _NO_RECORD for one in versions], np.int8)
        digests = (
            pl.Series([one.fields if one else _NO_FIELDS for one in versions], dtype=pl.String)
            .hash()
            .to_numpy()
        )
        other._status = _with(other._status, rows[known], status[known])
        if (edited := known & (other._digests[rows] != digests)).any():
            other._digests = _with(other._digests, rows[edited], digests[edited])
            if "index" in vars(other):
                rows = np.sort(rows[edited])
                other.index = other.index.patched(rows, other.fields(rows), len(other._status))
        other._mark()
        return other

    def recounted(self, totals: Totals, now: int) -> Catalog:
        other = copy.copy(self)
        vars(other).pop("least_shown", None)
        other._count(totals, now)
        return other

    def _count(self, totals: Totals, now: int) -> None:
        rows = np.concatenate([np.empty(0, int), *map(self.rows, _in_slices(totals.item_ids))])
        new = [item for ids in _in_slices(totals.item_ids.filter(rows < 0)) for item in ids]
        rows[rows < 0] = len(self.ids) + np.arange(len(new))
        self._admit(new)
        self.shown, clicks, every = (_with(np.zeros(len(self._status)), rows, one) for one in totals.sums)
        self.chosen, clicks = every - self.shown, clicks * (self.shown > 0)
        overall = smoothed_rate(clicks.sum(), self.shown.sum(), FIRST_GUESS)
        self.click_rate = smoothed_rate(clicks, self.shown, overall).astype(np.float32)
        if self.chosen.any() and not self.shown.any():  # with no lists, an item's share of the actions
            self.click_rate = ((self.chosen + 1) / (self.chosen + 1).sum()).astype(np.float32)
        self.actions, self._seed = totals.actions, now // clock.SECOND
        self._mark()

    def _admit(self, item_ids: list[str]) -> None:
        """Give a row to each that has none, with the values of an unknown item."""
        size = len(self.ids)
        if not (new := [item for item in item_ids if self._rows.get(item, size) >= size]):
            return
        self.ids = self.ids + new
        for row, item in enumerate(new, size):
            self._rows[item] = row
        for name in "_status", "_digests", "shown", "chosen", "click_rate":
            setattr(self, name, np.append(values := getattr(self, name), values[-1:].repeat(len(new))))
        if "index" in vars(self):
            self.index = self.index.patched(np.empty(0, int), [], len(self._status))
        if "least_shown" in vars(self):
            self.least_shown = np.append(np.arange(size, len(self.ids)), self.least_shown)

    def _mark(self) -> None:
        self.available, self.recommendable = self._status != _WITHDRAWN, self._status[:-1] == _AVAILABLE
        if not self.recommendable.any():  # records that only withdraw items are no catalogue
            self.recommendable = (self.available & (self.shown + self.chosen > 0))[:-1]


def _in_slices(item_ids: pl.Series) -> Iterator[list[str]]:
    return (item_ids[start : start + CHUNK].to_list() for start in range(0, len(item_ids), CHUNK))


def _with(values: NDArray[Any], rows: Ints, new: NDArray[Any]) -> NDArray[Any]:
    values = values.copy()
    values[rows] = new
    return values
