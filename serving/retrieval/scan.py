"""A vector of bytes for each row of the catalogue, and an exact search for the greatest products.

A search reads only the rows that a request allows, so a filter makes it faster and never less complete.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from serving.filter import Mask
from slatewise.features.schema import Floats, Ints

BYTE = 127
_LANES = 32  # a row is a multiple of this, which the processor multiplies at once
_AHEAD = 16  # rows. Those that a filter allows lie apart, and waiting for each would take most of the time
_NO_TOKENS, _NO_WEIGHTS = np.zeros((0, 0), np.uint32), np.zeros(0, np.float32)


class Vectors:
    """Values lie from -1 to 1. Rows change in place: a search that meets half of a change still works."""

    def __init__(self, width: int, size: int) -> None:
        self._width, self._codes = width, np.zeros((size, width + -width % _LANES), np.int8)

    def __getitem__(self, rows: Ints) -> Floats:
        return np.asarray(self._codes[rows, : self._width] / BYTE, np.float32)

    def __setitem__(self, rows: Ints, values: NDArray[np.floating]) -> None:
        self._codes = with_room(self._codes, rows)
        self._codes[rows, : self._width] = (values.clip(-1, 1) * BYTE).round()

    def best(
        self,
        query: Floats,
        allowed: Mask,
        count: int,
        tokens: Ints = _NO_TOKENS,
        weights: Floats = _NO_WEIGHTS,
    ) -> Ints:
        """In no order. With `tokens`, each of a row's adds its weight to the product."""
        scale, whole = 2.0**15 - 1, np.zeros(self._codes.shape[1], np.int16)
        scale /= max(float(abs(query).max(initial=0)), 1e-9)
        whole[: self._width] = (query * scale).round()
        rows = np.flatnonzero(allowed[: len(self._codes)])
        if len(rows) <= count:
            return rows
        found: Ints = _best(self._codes, whole, 1 / scale / BYTE, tokens, weights, rows, count)
        return found


def with_room(table: NDArray[Any], rows: Ints) -> NDArray[Any]:
    """The table, or a longer copy with a little to spare."""
    missing = rows.max(initial=-1) + 1 - len(table)
    return np.pad(table, ((0, missing + len(table) // 8), (0, 0))) if missing > 0 else table


def _prefetching(_: Any, address: Any) -> Any:
    """Has the processor start to load that address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(prefetch, [builder.inttoptr(arguments[0], pointer), number(0), number(3), number(1)])

    return types.void(types.intp), generate


_prefetch: Any = intrinsic(_prefetching)


@njit(cache=True, fastmath=True, nogil=True)
def _best(
    codes: Ints, query: Ints, unit: float, tokens: Ints, weights: Floats, rows: Ints, count: int
) -> Ints:
    """Keeps up to twice `count` rows, and then the better half of them."""
    kept, values = np.empty(2 * count, np.int64), np.empty(2 * count, np.float32)
    size, least = 0, np.float32(-3e38)
    for at, row in enumerate(rows):
        ahead = rows[min(at + _AHEAD, len(rows) - 1)]
        _prefetch(codes.ctypes.data + ahead * codes.strides[0])
        _prefetch(codes.ctypes.data + (ahead + 1) * codes.strides[0] - 1)
        _prefetch(tokens.ctypes.data + ahead * tokens.strides[0])
        product = np.int32(0)
        for column in range(len(query)):
            product = np.int32(product + np.int32(codes[row, column]) * np.int32(query[column]))
        value = np.float32(product) * np.float32(unit)
        for slot in range(tokens.shape[1]):
            value += weights[tokens[row, slot]]
        if value > least:
            kept[size], values[size], size = row, value, size + 1
            if size == len(kept):
                size, least = count, np.float32(_keep_best(kept, values, count))
    _keep_best(kept[:size], values[:size], count)
    return kept[:count]


@njit(cache=True)
def _keep_best(kept: Ints, values: Floats, count: int) -> float:
    """Moves them to the front, and returns the least of them."""
    order = np.argsort(-values)
    old_kept, old_values = kept.copy(), values.copy()
    for at in range(count):
        kept[at], values[at] = old_kept[order[at]], old_values[order[at]]
    return float(values[count - 1])
