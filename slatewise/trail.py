"""The items and times of what a user's state has let go, so that `hide` reaches further than features.

A trail is lines of a time and a JSON list of ids, oldest first. They stay bytes until a request hides
something, so nothing else pays for reading them. A trail depends only on which lines it was given.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import partial
from math import inf

from msgspec import Struct, json

from slatewise.clock import DAY
from slatewise.events import CLICK, DISPLAY

MAX_BYTES = 64_000  # in one trail
MAX_TRAILS = 16
KEPT = {DISPLAY: DAY, CLICK: 30 * DAY, "view": 30 * DAY}  # before the newest line; rarer kinds have no end
_STAMP = 14  # hexadecimal digits, so that lines sort by time


class Trail(Struct, frozen=True, array_like=True, gc=False):
    lines: bytes = b""
    lost: int = -1  # the time of the newest line that had to go

    def since(self, start: int) -> list[str]:
        """The items of the lines after a time."""
        first = _stamp(max(start + 1, 0))
        lists = [line[_STAMP + 1 : -1] for line in self.lines.splitlines() if line > first]
        return json.decode(b"[%b]" % b",".join(lists), type=list[str])


Entry = tuple[int, list[str]]  # a time and its items
Trails = dict[str, Trail]  # by the name of an action, `CLICK` or `DISPLAY`; replaced and never changed


def extended(trails: Trails, name: str, entries: list[Entry]) -> Trails:
    if not entries:
        return trails
    lines = [b"%b%b\n" % (_stamp(timestamp), json.encode(item_ids)) for timestamp, item_ids in entries]
    return _joined(trails, name, lines[0] if len(lines) == 1 else _in_order(lines), -1)


def merged(trails: Trails, others: Trails) -> Trails:
    for name, other in others.items():
        trails = _joined(trails, name, other.lines, other.lost)
    return trails


def lost_until(trails: Trails, name: str) -> float:
    """The trail of that name has everything after this time."""
    if name in trails:
        return trails[name].lost
    return inf if len(trails) == MAX_TRAILS and _rank(name) > max(map(_rank, trails)) else -1


def _joined(trails: Trails, name: str, new: bytes, lost: int) -> Trails:
    old = trails.get(name) or Trail()
    lines = old.lines + new if new[:_STAMP] > _newest(old.lines) else _interleaved(old.lines, new)
    too_old = int(_newest(lines) or b"0", 16) - KEPT.get(name, inf)
    start, lost = 0, max(old.lost, lost)
    while start < len(lines):
        timestamp = int(lines[start : start + _STAMP], 16)
        if timestamp > max(lost, too_old) and len(lines) - start <= MAX_BYTES:
            break
        start, lost = lines.index(b"\n", start) + 1, max(lost, timestamp)
    trails = trails | {name: Trail(lines[start:], lost)}
    if len(trails) > MAX_TRAILS:
        del trails[max(trails, key=_rank)]
    return trails


def _interleaved(old: bytes, new: bytes) -> bytes:
    """Only the old lines that lie among the new ones are sorted again."""
    if not (added := new.splitlines(True)):
        return old
    places, line = range(len(old)), partial(_line_at, old)
    start, end = bisect_left(places, added[0], key=line), bisect_right(places, added[-1], key=line)
    return b"".join([old[:start], _in_order([*old[start:end].splitlines(True), *added]), old[end:]])


def _line_at(lines: bytes, at: int) -> bytes:
    return lines[lines.rfind(b"\n", 0, at) + 1 : lines.index(b"\n", at) + 1]


def _rank(name: str) -> tuple[int, str]:
    return len(name), name


def _in_order(lines: Iterable[bytes]) -> bytes:
    return b"".join(sorted(set(lines)))


def _newest(lines: bytes) -> bytes:
    start = lines.rfind(b"\n", 0, -1) + 1
    return lines[start : start + _STAMP]


def _stamp(timestamp: int) -> bytes:
    return b"%0*x" % (_STAMP, timestamp)
