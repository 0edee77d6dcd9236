"""Filter: which rows of the catalogue hold the field values that a request asks for."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from math import inf
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from slatewise.api import Filter, Range, Scalar
from slatewise.features.schema import is_embedding
from slatewise.names import normal_name, normal_value

Mask = NDArray[np.bool_]


class _Postings:
    """The rows that hold a field, ordered by a key of the value."""

    def __init__(self, keys: "array[Any]", rows: "array[int]") -> None:
        order = np.argsort(keys, kind="stable")
        self._keys, self._rows = np.asarray(keys)[order], np.asarray(rows)[order]

    def mark(self, mask: Mask, lows: list[float], highs: list[float]) -> None:
        starts, ends = self._keys.searchsorted(lows), self._keys.searchsorted(highs, "right")
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            mask[self._rows[start:end]] = True


class FieldIndex:
    """Every value of every field. Values are kept as 64-bit hashes, so free text costs no more than a tag."""

    def __init__(self, fields_by_row: Iterable[str]) -> None:
        values: dict[str, tuple[array[int], array[int]]] = defaultdict(lambda: (array("q"), array("i")))
        numbers: dict[str, tuple[array[float], array[int]]] = defaultdict(lambda: (array("d"), array("i")))
        for row, fields in enumerate(fields_by_row):
            for name, value in msgspec.json.decode(fields).items():
                if is_embedding(value):
                    continue
                keys, rows = values[name]
                for member in value if type(value) is list else (value,):
                    keys.append(_key(member))
                    rows.append(row)
                if type(value) in (int, float) and abs(value) < 1e308:
                    numbers[name][0].append(value)
                    numbers[name][1].append(row)
        self._values = {name: _Postings(*columns) for name, columns in values.items()}
        self._numbers = {name: _Postings(*columns) for name, columns in numbers.items()}

    def matching(self, conditions: Filter, size: int) -> Mask:
        """The rows that meet every condition. One with several values is met by any of them."""
        matches = np.ones(size, bool)
        for name, wanted in conditions.items():
            name, wanted, met = normal_name(name), normal_value(wanted), np.zeros(size, bool)
            if isinstance(wanted, Range):
                if postings := self._numbers.get(name):
                    low, high = wanted.min, wanted.max
                    postings.mark(met, [-inf if low is None else low], [inf if high is None else high])
            elif postings := self._values.get(name):
                keys: list[float] = list({*map(_key, wanted if isinstance(wanted, list) else [wanted])})
                postings.mark(met, keys, keys)
            matches &= met
        return matches


def _key(value: Scalar) -> int:
    """Values compare as text, since a file or a shell does not keep 7, 7.0 and "7" apart."""
    if type(value) is str:
        return hash(value)
    if type(value) is float and value.is_integer():
        value = int(value)
    return hash(str(value).lower())
