"""Rows in order of time, kept in a temporary file so that memory holds one block of them."""

import os
import sys
import tempfile
import weakref
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Table = NDArray[np.void]  # a structured array

BLOCK_ROWS = 200_000


class ScratchFile:
    """A file without a name, which goes when nothing refers to it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.descriptor, self.size = self._file.fileno(), 0
        weakref.finalize(self, self._file.close)

    def append(self, rows: Table) -> int:
        """Returns where they begin."""
        start = self._file.seek(self.size)
        self._file.write(rows.tobytes())
        self._file.flush()
        self.size += rows.nbytes
        return start


class Tape:
    """Each row has a `minute`, and the given columns."""

    def __init__(self, *columns: tuple[Any, ...]) -> None:
        self._type, self._file = np.dtype([("minute", "i8"), *columns], align=True), ScratchFile()
        self._last: list[int] = []  # each block's last minute
        self._blocks: list[tuple[int, int, int]] = []  # its first minute, its size and its offset
        self._loaded = -1, np.zeros(0, np.int64), np.zeros(0, self._type)

    def append(self, *columns: NDArray[Any]) -> None:
        """Rows in order, and no earlier than those before."""
        for start in range(0, len(columns[0]), BLOCK_ROWS):
            block = np.zeros(min(BLOCK_ROWS, len(columns[0]) - start), self._type)
            for name, column in zip(self._type.names or (), columns, strict=True):
                block[name] = column[start : start + BLOCK_ROWS]
            self._blocks.append((int(block["minute"][0]), block.nbytes, self._file.append(block)))
            self._last.append(int(block["minute"][-1]))

    def between(self, start: int, end: int) -> Iterator[Table]:
        for number in range(bisect_left(self._last, start), len(self._last)):
            first, size, offset = self._blocks[number]
            if first >= end:
                return
            if self._loaded[0] != number:
                block = np.frombuffer(os.pread(self._file.descriptor, size, offset), self._type)
                self._loaded = number, block["minute"].copy(), block
            _, minutes, block = self._loaded
            yield block[minutes.searchsorted(start) : minutes.searchsorted(end)]

    def ahead(self, start: int) -> Table:
        """The rows from a minute on, as far as the end of the first one's block."""
        return next(self.between(start, sys.maxsize), np.frombuffer(b"", self._type))
