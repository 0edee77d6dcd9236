"""One displayed list with its clicks: how messages merge, clicks join and contexts are cut."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from slatewise.events import MAX_ITEMS, Action, Activity, Answer, Click, Fields, Impression

CONTEXT_SIZE = 20


class ClickContext(Struct, frozen=True, omit_defaults=True, gc=False):
    """A joined click and the items around it, in display order."""

    timestamp: int
    impression_id: str
    item_id: str
    position: int
    shown_at: int
    context: list[str]
    context_positions: list[int]
    item_fields: list[Fields] | None = None  # the clicked item's, then its context's


class Slate(Struct, frozen=True, omit_defaults=True, gc=False):
    """All that is known of one impression. Until its list arrives it has clicks and no items."""

    impression_id: str
    timestamp: int
    items: list[str] = []
    positions: list[int] = []
    item_fields: list[Fields] | None = None
    fields: Fields = {}
    surface: str = ""
    model_version: str | None = None
    shown_at: list[int] | None = None  # per item, where the list came in messages with different times
    clicks: dict[str, tuple[int, float]] = {}  # item: (timestamp, revenue), joined or not
    ranks: list[int] | None = None
    ordered: bool = True
    # Only a list that is read from the log has these two. One in a user's state does not.
    answer: Answer | None = None
    actions: list[Action] = []  # those credited to its items, and each click's revenue as an action `click`

    @property
    def requested_at(self) -> int:
        """The time as of which the list is scored."""
        return min(self.answer.timestamp, self.timestamp) if self.answer else self.timestamp

    def revenue(self) -> dict[str, float]:
        """By item, for those that earned any."""
        earned: dict[str, float] = {}
        for action in self.actions:
            if action.revenue:
                earned[action.item_id] = earned.get(action.item_id, 0) + action.revenue
        return earned

    def joined(self, window: int) -> dict[str, int]:
        """The clicked items, each with the time at which its click counts."""
        return {
            item: max(moment, self.timestamp)
            for item, (moment, _) in self.clicks.items()
            if moment - self.timestamp <= window and item in self.items
        }

    def context(self, item: str, moment: int) -> ClickContext:
        """The click on `item` with its nearest neighbours: in their middle, except at the list's ends."""
        at = self.items.index(item)
        start = max(0, min(at - CONTEXT_SIZE // 2, len(self.items) - CONTEXT_SIZE - 1))
        before, after = slice(start, at), slice(at + 1, start + CONTEXT_SIZE + 1)
        fields = self.item_fields
        return ClickContext(
            moment,
            self.impression_id,
            item,
            self.positions[at],
            self.timestamp,
            self.items[before] + self.items[after],
            self.positions[before] + self.positions[after],
            fields and [fields[at], *fields[before], *fields[after]],
        )


def merge(known: Slate | None, events: Iterable[Activity]) -> Slate:
    """Add events of one impression to what is known of it. Order and repeats make no difference."""
    shown = known if known and known.items else None
    clicks = dict(known.clicks) if known else {}
    impression_id = known.impression_id if known else ""
    for event in events:
        impression_id = event.impression_id
        if isinstance(event, Click):
            mark = event.timestamp, event.revenue
            if (other := clicks.setdefault(event.item_id, mark)) is not mark:
                clicks[event.item_id] = min(mark, other, key=_earliest_then_richest)
        else:
            shown = _union(shown, _slate(event)) if shown else _slate(event)
    if len(clicks) > 1:
        clicks = dict(sorted(clicks.items(), key=lambda click: (click[1][0], click[0]))[:MAX_ITEMS])
    if shown:
        return replace(shown, clicks=clicks) if clicks else shown
    return Slate(impression_id, min(clicks.values())[0], clicks=clicks)


def canonical(value: object) -> bytes:
    """A fixed order for values that tie on everything else."""
    return msgspec.json.encode(value, order="sorted")


def _earliest_then_richest(mark: tuple[int, float]) -> tuple[int, float]:
    return mark[0], -mark[1]


def _slate(event: Impression) -> Slate:
    return Slate(
        event.impression_id,
        event.timestamp,
        event.items,
        event.positions,
        event.item_fields,
        event.fields,
        event.surface,
        event.model_version,
        ranks=event.ranks,
        ordered=event.ordered,
    )


def _union(one: Slate, other: Slate) -> Slate:
    if replace(one, clicks={}) == other:
        return one
    earliest: dict[str, tuple[int, int, bytes, str, Fields]] = {}
    for slate in one, other:
        for at, item in enumerate(slate.items):
            fields = slate.item_fields[at] if slate.item_fields else {}
            moment = slate.shown_at[at] if slate.shown_at else slate.timestamp
            shown = moment, slate.positions[at], canonical(fields), item, fields
            if item not in earliest or shown[:3] < earliest[item][:3]:
                earliest[item] = shown
    kept = sorted(sorted(earliest.values())[:MAX_ITEMS], key=lambda shown: (shown[1], shown[0], shown[3]))
    moments, positions, _, items, item_fields = map(list, zip(*kept, strict=True))
    first = min(one, other, key=lambda s: (s.timestamp, canonical([s.fields, s.surface, s.model_version])))
    return replace(
        first,
        items=items,
        positions=positions,
        item_fields=item_fields if any(item_fields) else None,
        shown_at=moments if max(moments) > first.timestamp else None,
    )
