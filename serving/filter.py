"""Filter: a request's conditions, and the items whose fields meet them."""

from collections.abc import Callable, Iterable
from functools import reduce
from math import inf
from operator import or_
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from slatewise import clock
from slatewise.api import Filter, Range, Scalar
from slatewise.names import normal_name, normal_value

FEW_KEYS = 16

Mask = NDArray[np.bool_]
Kind = Literal["keys", "numbers", "times", "days"]  # the ways in which a value can be compared


class Column(NamedTuple):
    """One field's values of one kind, by row. A list has an entry for each member."""

    rows: NDArray[np.int32]
    values: NDArray[Any]


class Condition(NamedTuple):
    """A field has one of the `keys`, or a value in one of the `ranges`; or else, if `negated`, it has not."""

    field: str
    keys: frozenset[int] = frozenset()
    ranges: tuple[tuple[Kind, float, float], ...] = ()
    negated: bool = False


def conditions(wanted: Filter | None, now: int) -> list[Condition]:
    found = []
    for name, asked in (wanted or {}).items():
        field = normal_name(name)
        if not isinstance(asked, Range):
            found.append(Condition(field, _keys(asked)))
            continue
        if asked.not_ is not None:
            found.append(Condition(field, _keys(asked.not_), negated=True))
        if asked.not_ is None or asked.min is not None or asked.max is not None:
            found.append(Condition(field, ranges=_ranges(asked, now)))
    return found


def meeting(column_of: Callable[[str, Kind], Column], size: int, condition: Condition) -> Mask:
    met = np.zeros(size, bool)
    if condition.keys:
        rows, keys = column_of(condition.field, "keys")
        met[rows.compress(_is_in(keys, list(condition.keys)))] = True
    for kind, low, high in condition.ranges:
        rows, values = column_of(condition.field, kind)
        met[rows.compress((values >= low) & (values <= high))] = True
    return ~met if condition.negated else met


def all_of(masks: Iterable[Mask], size: int) -> Mask:
    met = np.ones(size, bool)
    for mask in masks:
        met &= mask
    return met


def key(value: Scalar) -> int:
    """Values compare as text, since a file or a shell does not keep 7, 7.0 and "7" apart.

    They are kept as 64-bit hashes, so free text costs no more than a tag.
    """
    if type(value) is str:
        return hash(value)
    if type(value) is float and value.is_integer():
        value = int(value)
    return hash(str(value).lower())


def _is_in(keys: NDArray[np.int64], wanted: list[int]) -> Mask:
    """numpy would sort a large column for many keys, and Polars takes longer to start than a few take."""
    if len(wanted) > FEW_KEYS:
        return pl.Series(keys).is_in(wanted).to_numpy()
    found: Mask = reduce(or_, (keys == one for one in wanted))
    return found


def _keys(values: Scalar | list[Scalar]) -> frozenset[int]:
    return frozenset(map(key, normal_value(values if isinstance(values, list) else [values])))


def _ranges(asked: Range, now: int) -> tuple[tuple[Kind, float, float], ...]:
    if not isinstance(asked.min, str) and not isinstance(asked.max, str):
        return (
            ("numbers", -inf if asked.min is None else asked.min, inf if asked.max is None else asked.max),
        )
    first = -inf if asked.min is None else clock.parse_span(asked.min, now)[0]
    last = inf if asked.max is None else clock.parse_span(asked.max, now)[1]
    # A day is kept as its start, and is in the range if any of it is.
    return ("times", first, last), ("days", first - clock.DAY + 1, last)
