"""Shares a batch among threads. Its operations are too small for PyTorch's own threads to speed them up."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np
import torch

from slatewise.features.schema import Ints

FEWEST_ROWS = 1000  # for each core. With fewer, the cores mostly wait for one another
MOST = 4  # since they take turns at the interpreter. Further cores go to PyTorch's threads


class Threads:
    """Inside a `with` block the cores are divided among them. The caller's is one, and on a GPU the only."""

    def __init__(self, rows: int, device: torch.device) -> None:
        self._cores = torch.get_num_threads()
        self._used = max(1, min(rows // FEWEST_ROWS, self._cores))
        self._count = min(self._used, MOST) if device.type == "cpu" else 1
        self._pool = ThreadPoolExecutor(self._count, initializer=self._take_share)

    def __enter__(self) -> Self:
        self._take_share()
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()
        torch.set_num_threads(self._cores)

    def map[T](self, work: Callable[[Ints], T], lists: Ints) -> Sequence[T]:
        """`work` on each thread's part of the lists."""
        parts = list(filter(len, np.array_split(lists, self._count)))
        others = [self._pool.submit(work, part) for part in parts[1:]]
        return [*map(work, parts[:1]), *(other.result() for other in others)]

    def _take_share(self) -> None:
        torch.set_num_threads(self._used // self._count)
