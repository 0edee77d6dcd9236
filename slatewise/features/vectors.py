"""Fields that are lists of numbers, such as an image's embedding, cut down to a few directions."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from slatewise.events import Value

MAX_LABELS = 32  # a longer list of numbers is never one of labels, such as sizes
WIDTH = 64
MAX_LENGTH = 4096
SAMPLED = 5000


class Vector(Struct, frozen=True, dict=True):
    """A value of `length` numbers is scaled to 1, centred, turned to its main directions and scaled again."""

    name: str
    length: int
    mean: bytes  # float32, as is the matrix
    directions: bytes

    @property
    def width(self) -> int:
        return min(self.length, WIDTH)

    def encode(self, values: Sequence[Value]) -> NDArray[np.float32]:
        """Zeros for a value of another length or kind."""
        mean, directions = self._arrays
        found = np.zeros((len(values), self.length), np.float32)
        for row, vector in zip(found, map(as_vector, values), strict=True):
            if len(vector) == self.length:
                row[:] = vector
        return unit((unit(found) - mean) @ directions) * found.any(1, keepdims=True)

    @cached_property
    def _arrays(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        return np.frombuffer(self.mean, "<f4"), np.frombuffer(self.directions, "<f4").reshape(-1, self.width)


def find_vector(name: str, values: Sequence[Value]) -> Vector | None:
    """None unless most values are lists of one length, whose numbers are not a few recurring labels."""
    vectors = list(map(as_vector, values[:: 1 + len(values) // SAMPLED]))
    [(length, count)] = Counter(map(len, vectors)).most_common(1) or [(0, 0)]
    if not 1 < length <= MAX_LENGTH or 2 * count <= len(vectors):
        return None
    rows = np.unique([vector for vector in vectors if len(vector) == length], axis=0)
    if length <= MAX_LABELS and (not (rows % 1).any() or len(np.unique(rows)) < min(100, rows.size / 2)):
        return None
    mean = unit(rows).sum(0) / (len(rows) + 10)  # or a handful of items would all be each other's opposites
    centred = unit(rows) - mean
    directions = np.eye(length) if length <= WIDTH else np.linalg.eigh(centred.T @ centred)[1][:, -WIDTH:]
    return Vector(name, length, mean.astype("<f4").tobytes(), directions.astype("<f4").tobytes())


def as_vector(value: Value) -> NDArray[np.float32]:
    """Empty where the value is not a list of numbers. Those of a table's cell are text."""
    if isinstance(value, list | np.ndarray):
        with suppress(ValueError, OverflowError):
            if (abs(vector := np.array(value, float)) < 1e15).all():
                return vector.astype(np.float32)
    return np.zeros(0, np.float32)


def unit(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    scaled: NDArray[np.float32] = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
    return scaled
