"""Every version of every item, encoded. Memory holds each item's newest; the others are in a temporary file.

The file only grows. A version points to the one before it, and to one further back in the manner of a
skew-binary list, so that any time is found in a logarithmic number of steps. Version 0 is blank.
"""

import copy
import mmap
from collections.abc import Iterator

import numpy as np
from numba import njit

from slatewise.clock import DAY
from slatewise.features.schema import Columns, Floats, Ints
from slatewise.features.tape import ScratchFile, Table

RESIDENT_BYTES = 32 << 20  # a smaller file may stay in memory
SEARCHES = 1024  # in a larger one, before the pages that they read are given back


class EncodedVersions:
    def __init__(self, columns: Columns) -> None:
        links = [(name, "i4") for name in ("number", "depth", "previous", "jump")]
        values = [
            ("tokens", "i4", (int(columns.bounds[-1]),)),
            ("numbers", "f4", (columns.number_width,)),
            ("terms", "i4", (columns.texts.bounds[-1],)),
        ]
        # With a single row its columns would count as contiguous, and the kernels be compiled a second time.
        self._newest: Table = np.zeros(2, np.dtype([("valid_from", "i8"), *links, *values], align=True))
        self._file, self._searches = ScratchFile(), 0
        self._days: set[int] = set()
        self._write(self._newest[:1])

    def __len__(self) -> int:
        return int(self._newest["depth"].sum())

    @property
    def newest_numbers(self) -> Floats:
        """A row for each item that has a version, and a blank one last."""
        numbers: Floats = self._newest["numbers"]
        return numbers

    def copy(self) -> EncodedVersions:
        """What is added to the copy changes nothing here."""
        other = copy.copy(self)
        other._newest, other._days = self._newest.copy(), self._days.copy()
        return other

    def add(self, items: Ints, valid_from: Ints, tokens: Ints, numbers: Floats, terms: Ints) -> None:
        """Each version replaces those that its item has from that time on."""
        if (missing := items.max() + 2 - len(self._newest)) > 0:  # the last row stays blank
            self._newest = np.append(self._newest, np.zeros(missing, self._newest.dtype))
        rows = np.zeros(len(items), self._newest.dtype)
        rows["valid_from"], rows["tokens"], rows["numbers"], rows["terms"] = (
            valid_from,
            tokens,
            numbers,
            terms,
        )
        rows["number"] = self._file.size // rows.itemsize + np.arange(len(rows))
        self._write(rows)
        newest = self._newest["number"]
        for start in range(0, len(items), SEARCHES):
            some = slice(start, start + SEARCHES)
            _link(items[some], rows["number"][some], newest, self._all["depth"], *self._links)
            self._newest[items[some]] = self._all[newest[items[some]]]
            self._searched(len(items[some]))
        self._days.update(np.unique(valid_from // DAY).tolist())

    def is_newest(self, items: Ints, valid_from: Ints) -> Ints:
        rows = self._newest.take(items, mode="clip")
        found: Ints = (rows["valid_from"] == valid_from) & (rows["number"] > 0)
        return found

    def before(self, items: Ints, timestamps: Ints) -> Ints:
        """The number of each item's last version before a time. One of time 0 holds from the start."""
        found, older = _newest(items, timestamps, self._newest["number"], self._newest["valid_from"])
        for some in self._in_turns(older[found[older].argsort()]) if len(older) else ():
            found[some] = _search(found[some], timestamps[some].clip(1), *self._links)
        return found

    def read(self, items: Ints, numbers: Ints) -> tuple[Ints, Floats, Ints]:
        """The tokens, numbers and terms of some versions of the items."""
        rows = self._newest.take(items, mode="clip")
        for some in self._in_turns((rows["number"] != numbers).nonzero()[0]):
            rows[some] = self._all[numbers[some]]
        return rows["tokens"].copy(), rows["numbers"].copy(), rows["terms"].copy()

    def changes(self, since: int) -> Iterator[tuple[Ints, Ints, Ints]]:
        """The time, item and tokens of each version that changes a token, in order, a day at a time."""
        for day in sorted(day for day in self._days if day >= since // DAY):
            start, found = max(since, day * DAY, 1), []
            for items in self._in_turns(np.flatnonzero(self._newest["valid_from"] >= start)):
                end = np.full(len(items), (day + 1) * DAY)
                last = _search(self._newest["number"][items], end, *self._links)
                at, numbers = _changes(last, start, self._all["tokens"], *self._links[:2]).T
                found.append((self._all["valid_from"][numbers], items[at], self._all["tokens"][numbers]))
            if found:
                times, items, tokens = map(np.concatenate, zip(*found, strict=True))
                order = np.argsort(times, kind="stable")
                yield times[order], items[order], tokens[order]

    def _write(self, rows: Table) -> None:
        self._file.append(rows)
        self._map = mmap.mmap(self._file.descriptor, self._file.size)
        self._all = np.frombuffer(self._map, rows.dtype)
        self._links = self._all["valid_from"], self._all["previous"], self._all["jump"]

    def _in_turns(self, places: Ints) -> Iterator[Ints]:
        for start in range(0, len(places), SEARCHES):
            yield (some := places[start : start + SEARCHES])
            self._searched(len(some))

    def _searched(self, count: int) -> None:
        self._searches += count
        if self._searches >= SEARCHES and len(self._map) > RESIDENT_BYTES:
            self._map.madvise(mmap.MADV_DONTNEED)
            self._searches = 0


@njit(cache=True)
def _newest(items: Ints, timestamps: Ints, numbers: Ints, valid_from: Ints) -> tuple[Ints, Ints]:
    """Each item's newest version, and the places where that is too new."""
    found, older, count = np.empty(len(items), np.int32), np.empty(len(items), np.int64), 0
    for at in range(len(items)):
        item = min(items[at], len(numbers) - 1)
        found[at], older[count] = numbers[item], at
        count += valid_from[item] >= max(timestamps[at], 1)
    return found, older[:count]


@njit(cache=True)
def _last_before(version: int, timestamp: int, valid_from: Ints, previous: Ints, jump: Ints) -> int:
    while version and valid_from[version] >= timestamp:
        version = jump[version] if valid_from[jump[version]] >= timestamp else previous[version]
    return version


@njit(cache=True)
def _search(versions: Ints, timestamps: Ints, valid_from: Ints, previous: Ints, jump: Ints) -> Ints:
    for at in range(len(versions)):
        versions[at] = _last_before(versions[at], timestamps[at], valid_from, previous, jump)
    return versions


@njit(cache=True)
def _link(
    items: Ints, versions: Ints, newest: Ints, depth: Ints, valid_from: Ints, previous: Ints, jump: Ints
) -> None:
    for at, new in enumerate(versions):
        last = _last_before(newest[items[at]], valid_from[new], valid_from, previous, jump)
        far = jump[last]
        previous[new], depth[new], newest[items[at]] = last, depth[last] + 1, new
        jump[new] = jump[far] if depth[last] - depth[far] == depth[far] - depth[jump[far]] else last


@njit(cache=True)
def _changes(versions: Ints, since: int, tokens: Ints, valid_from: Ints, previous: Ints) -> Ints:
    """Walks back from each of `versions`. Gives its place with each version whose tokens are new."""
    found = []
    for at, version in enumerate(versions):
        while valid_from[version] >= since:
            for slot in range(tokens.shape[1]):
                if tokens[version, slot] != tokens[previous[version], slot]:
                    found.append((at, np.int64(version)))
                    break
            version = previous[version]
    table = np.empty((len(found), 2), np.int64)
    for row, pair in enumerate(found):
        table[row, 0], table[row, 1] = pair
    return table
