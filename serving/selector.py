"""Selector: what is worth most, among the scored candidates or the rows of the catalogue."""

import numpy as np
from numpy.typing import NDArray

from serving.filter import Mask
from slatewise.features.schema import Ints


def best_first(ids: list[str], worth: NDArray[np.floating]) -> list[str]:
    """Ties keep the candidates' order."""
    return [ids[at] for at in (-worth).argsort(kind="stable").tolist()]


def best_rows(worth: NDArray[np.floating], allowed: Mask, k: int) -> Ints:
    """The `k` allowed rows that are worth most, in the order of the rows."""
    rows = np.flatnonzero(allowed)
    return rows if len(rows) <= k else np.sort(rows[np.argpartition(-worth[rows], k)[:k]])
