"""Positions as trackers log them: from 0 or from 1, as text, shared by several items, or not at all."""

import re
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

from slatewise.errors import InvalidEvent

Message = dict[str, Any]


def read_position(value: Any) -> int | None:
    """`Slide 3` is 3. What holds no whole number from 0 up is no position."""
    if value is None:
        return None
    found = re.fullmatch(r"[^0-9-]*([0-9]{1,9})(\.0+)?\s*", str(value)[:60])
    return int(found[1]) if found else None


class Placer:
    """`theirs` is the tracker's first position, if the mapping gives it, and `ours` is the setting."""

    def __init__(self, theirs: int | None, ours: int) -> None:
        self._theirs, self._ours = ours if theirs is None else theirs, ours

    def place(self, parts: Sequence[Message]) -> Iterator[Message]:
        """The impressions of one list, one for each time, with a position of its own for every item."""
        given = [item["position"] for part in parts for item in part["items"]]
        first = 0 if 0 in given else self._theirs
        position, shown = first, []
        for part in parts:
            for item in part["items"]:
                position = position if item["position"] is None else item["position"]
                shown.append((position, item, part))
        place, places = -1, dict[str, int]()
        by_time: dict[Any, Message] = {}
        for position, item, part in sorted(shown, key=itemgetter(0)):
            if (item_id := item["item_id"]) not in places:
                place = max(place + 1, position - first)
            if item_id is None:  # it only keeps its slot
                continue
            placed = item | {"position": places.setdefault(item_id, place) + self._ours}
            if item["rank"] is not None:
                placed["rank"] = max(item["rank"] - first, 0) + self._ours
            if part["timestamp"] not in by_time:
                by_time[part["timestamp"]] = part | {"items": []}
            by_time[part["timestamp"]]["items"].append(placed)
        return iter(by_time.values())

    def check_alone(self, part: Message) -> None:
        """For a displayed item whose list's other items come in messages that are not at hand."""
        if (position := part["items"][0]["position"]) is None:
            raise InvalidEvent("position: a displayed item that comes by itself needs one")
        if position < self._theirs:
            raise InvalidEvent("position: 0, but positions count from 1; give the mapping first_position = 0")
