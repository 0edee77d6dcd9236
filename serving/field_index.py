"""Every value of every field, in columns that filters and rules can compare."""

import copy
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np

from serving.filter import Column, Condition, Kind, Mask, all_of, key, meeting
from slatewise import clock
from slatewise.events import Fields
from slatewise.features.schema import Ints, is_embedding

MAX_PATCHED = 20_000  # rows that are kept apart, before all columns are merged
CACHED_CONDITIONS = 32
EARLIEST_EPOCH = 10**8  # 1973 in seconds; a smaller number is not taken for a time

_is_decimal = re.compile(r"-?[0-9]{1,20}(\.[0-9]{1,20})?").fullmatch


class Columns(dict[tuple[str, Kind], Column]):
    @classmethod
    def read(cls, fields_by_row: Iterable[tuple[int, Fields]]) -> Columns:
        """The rows must rise."""
        found: dict[Kind, dict[str, tuple[array[int], array[Any]]]] = {
            kind: defaultdict(partial(_arrays, code)) for kind, code in _CODES.items()
        }
        keys = found["keys"]
        for row, fields in fields_by_row:
            for name, value in fields.items():
                rows, values = keys[name]
                if value is None or is_embedding(value):
                    continue
                for member in value if isinstance(value, list) else (value,):
                    rows.append(row)
                    values.append(key(member))
                    for kind, number in _ordered(member):
                        found[kind][name][0].append(row)
                        found[kind][name][1].append(number)
        return cls(
            ((name, kind), _column(*arrays))
            for kind, columns in found.items()
            for name, arrays in columns.items()
        )

    def column(self, field: str, kind: Kind) -> Column:
        return self.get((field, kind), _EMPTY[kind])

    def replaced(self, rows: Mask, new: Columns) -> Columns:
        """With the values of `new` in place of all that those rows had."""
        merged = Columns()
        for name in self.keys() | new.keys():
            old = self.column(*name)
            merged[name] = _joined(_only(old, ~rows[old.rows]), new.column(*name))
        return merged


class FieldIndex:
    """The catalogue's columns. Patched rows have small ones of their own, so a patch copies no large one."""

    def __init__(self, columns: Columns, size: int) -> None:
        self._columns, self._patches = columns, Columns()
        self._is_patched, self._patched = np.zeros(size, bool), np.empty(0, int)
        self._meeting = lru_cache(CACHED_CONDITIONS)(partial(meeting, columns.column, size))
        self.names = {name for name, _ in columns}

    def patched(self, rows: Ints, fields: Iterable[Fields], size: int) -> FieldIndex:
        """Another index, in which these rising rows have these fields. Rows from the old size on are new."""
        new, changed = Columns.read(zip(rows.tolist(), fields, strict=True)), np.zeros(size, bool)
        changed[rows] = True
        other = copy.copy(self)
        other._patches = self._patches.replaced(changed, new)
        other._is_patched = changed | np.append(self._is_patched, np.ones(size - len(self._is_patched), bool))
        other._patched, other.names = (
            np.flatnonzero(other._is_patched),
            self.names | {name for name, _ in new},
        )
        if len(other._patched) > MAX_PATCHED:
            return FieldIndex(self._columns.replaced(other._is_patched, other._patches), size)
        return other

    def matching(self, conditions: Sequence[Condition]) -> Mask:
        """The rows that meet every condition."""
        size = len(self._is_patched)
        met = np.ones(size, bool)
        for unpatched in map(self._meeting, conditions):
            met[: len(unpatched)] &= unpatched
        if len(self._patched):
            patches = all_of((meeting(self._patches.column, size, one) for one in conditions), size)
            met[self._patched] = patches[self._patched]
        return met

    def column(self, rows: Ints, field: str, kind: Kind) -> Column:
        """The values of some rows, which are numbered by their place among them. Row -1 has none."""
        column = self._columns.column(field, kind)
        if not len(self._patched) or not (patched := self._is_patched[rows]).any():
            return _taken(column, rows)
        patches = _taken(self._patches.column(field, kind), rows)
        return _joined(_taken(column, np.where(patched, -1, rows)), patches)


class ItemFields:
    """Those of a few items. Where an item's record lacks a field, that of `own` stands in."""

    def __init__(self, index: FieldIndex, rows: Ints, own: Sequence[Fields] | None = None) -> None:
        self._index, self._rows, self._own = index, rows, own

    def column(self, field: str, kind: Kind) -> Column:
        column = self._index.column(self._rows, field, kind)
        if not self._own:
            return column
        recorded = set(self._index.column(self._rows, field, "keys").rows.tolist())
        sent = ((at, own) for at, own in enumerate(self._own) if field in own and at not in recorded)
        return _joined(
            column, Columns.read((at, {field: own[field]}) for at, own in sent).column(field, kind)
        )

    def matching(self, conditions: Sequence[Condition]) -> Mask:
        size = len(self._rows)
        return all_of((meeting(self.column, size, one) for one in conditions), size)


def _arrays(code: str) -> tuple[array[int], array[Any]]:
    return array("i"), array(code)


def _column(rows: array[int], values: array[Any]) -> Column:
    return Column(np.asarray(rows, np.int32), np.asarray(values))


_CODES: dict[Kind, str] = {"keys": "q", "numbers": "d", "times": "d", "days": "d"}
_EMPTY = {kind: _column(*_arrays(code)) for kind, code in _CODES.items()}


def _ordered(value: Any) -> tuple[tuple[Kind, float], ...]:
    """A value as what a range can hold: a number, a time or a day."""
    if type(value) is str:
        if value[4:5] == "-" == value[7:8]:
            with suppress(ValueError):
                first, last = clock.parse_span(value, 0)
                return (("times" if first == last else "days", first),)
        elif _is_decimal(value):  # as shops' APIs write prices
            return _ordered(float(value))
    elif type(value) is not bool and abs(value) < 1e308:
        if EARLIEST_EPOCH <= value < 1e20:
            return ("numbers", value), ("times", clock.parse_time(value))
        return (("numbers", value),)
    return ()


def _taken(column: Column, rows: Ints) -> Column:
    wanted = rows.astype(np.int32)  # or numpy would convert the whole column
    starts = column.rows.searchsorted(wanted)
    counts = column.rows.searchsorted(wanted, "right") - starts
    places = np.arange(len(rows), dtype=np.int32).repeat(counts)
    return Column(places, column.values[(starts + counts - counts.cumsum())[places] + np.arange(len(places))])


def _only(column: Column, kept: Mask) -> Column:
    return Column(column.rows[kept], column.values[kept])


def _joined(one: Column, other: Column) -> Column:
    places = one.rows.searchsorted(other.rows)
    return Column(np.insert(one.rows, places, other.rows), np.insert(one.values, places, other.values))
