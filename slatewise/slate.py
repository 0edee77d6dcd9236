"""One displayed list with its clicks: how messages merge, clicks join and contexts are cut."""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from slatewise.events import CLICK, MAX_ITEMS, Action, Answer, Click, Fields, Impression, UserEvent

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

    @property
    def clicked_fields(self) -> Fields | None:
        return self.item_fields[0] if self.item_fields else None

    def unpacked(self) -> ClickContext:
        return self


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
    clicks: dict[str, tuple[int, float]] = {}  # item: (earliest time, greatest revenue), joined or not
    ranks: list[int] | None = None
    ordered: bool = True
    # Only a list that is read from the log has these two. One in a user's state does not.
    answer: Answer | None = None
    actions: list[Action] = []  # those credited to its items, and each click's revenue as `click`; no user_id

    def unpacked(self) -> Slate:
        """Itself. In a state from the online store, a packed stand-in may take its place until this call."""
        return self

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
        listed = self.timestamp  # no item came into view before, so most clicks need no closer look
        return {
            item: timestamp if timestamp > listed else listed
            for item, (timestamp, _) in self.clicks.items()
            if item in self.items
            and (timestamp <= listed + window or timestamp <= self.time_shown(item) + window)
        }

    def time_shown(self, item: str) -> int:
        """When one of the items first came into view. Its attribution window runs from then."""
        return self.shown_at[self.items.index(item)] if self.shown_at else self.timestamp

    def shows(self, item: str, timestamp: int, window: int) -> bool:
        """Whether the item came into view within the window before that time."""
        return item in self.items and 0 <= timestamp - self.time_shown(item) <= window

    def context(self, item: str, timestamp: int) -> ClickContext:
        """The click on `item` with its nearest neighbours: in their middle, except at the list's ends."""
        at = self.items.index(item)
        start = max(0, min(at - CONTEXT_SIZE // 2, len(self.items) - CONTEXT_SIZE - 1))
        before, after = slice(start, at), slice(at + 1, start + CONTEXT_SIZE + 1)
        fields = self.item_fields
        return ClickContext(
            timestamp,
            self.impression_id,
            item,
            self.positions[at],
            self.timestamp,
            self.items[before] + self.items[after],
            self.positions[before] + self.positions[after],
            fields and [fields[at], *fields[before], *fields[after]],
        )


class Sampled(Slate, frozen=True):
    """No display, but an example: the item of an action, and after it others that were drawn at random."""

    offsets: list[float] = []  # what each item's chance of being drawn adds to its label's logit


def merge(known: Slate | None, events: Iterable[UserEvent]) -> Slate:
    """Add a list's messages and clicks to what is known of it. Order and repeats make no difference."""
    shown = [known] if known and known.items else []
    clicks = dict(known.clicks) if known else {}
    impression_id = known.impression_id if known else ""
    for event in events:
        if type(event) is Click:
            impression_id, mark = event.impression_id, (event.timestamp, event.revenue)
            if (other := clicks.setdefault(event.item_id, mark)) is not mark:
                clicks[event.item_id] = min(mark[0], other[0]), max(mark[1], other[1])
        elif type(event) is Impression:
            shown.append(_slate(event))
    if len(clicks) > 1:
        clicks = dict(sorted(clicks.items(), key=lambda click: (click[1][0], click[0]))[:MAX_ITEMS])
    if shown:
        slate = _union(shown) if len(shown) > 1 else shown[0]
        return replace(slate, clicks=clicks) if clicks else slate
    return Slate(impression_id, min(clicks.values(), default=(0,))[0], clicks=clicks)


def combine(one: Slate, other: Slate) -> Slate:
    """What two states know of one impression."""
    shown = _union([one, other]) if one.items and other.items else other if other.items else one
    clicks = [Click("", one.impression_id, at, item, revenue) for item, (at, revenue) in other.clicks.items()]
    return merge(replace(shown, clicks=one.clicks), clicks)


def complete(slate: Slate, events: Sequence[UserEvent], window: int) -> Slate:
    """Add to a merged list the actions among its events, and the first answer."""
    answers, actions = [], set()
    paid: dict[str, Action] = {}
    for event in events:
        if type(event) is Answer:
            answers.append(event)
        elif type(event) is Action and event.item_id in slate.items:
            actions.add(replace(event, user_id=""))  # the same under the visitor's id and the account's
        elif type(event) is Click and 0 != event.revenue == slate.clicks.get(event.item_id, (0, 0))[1]:
            action = Action("", CLICK, event.timestamp, event.item_id, slate.impression_id, event.revenue)
            paid[event.item_id] = min(action, paid.get(event.item_id, action), key=_action_order)
    if paid:
        actions.update(paid[item] for item in slate.joined(window) if item in paid)
    if actions:
        slate = replace(slate, actions=sorted(actions, key=_action_order))
    if answers and slate.items:
        first = (
            answers[0] if len(answers) == 1 else min(answers, key=lambda one: (one.timestamp, canonical(one)))
        )
        slate = _answered(slate, first)
    return slate


def canonical(value: object) -> bytes:
    """A fixed order for values that tie on everything else."""
    return msgspec.json.encode(value, order="sorted")


def _action_order(action: Action) -> tuple[int, tuple[object, ...]]:
    return action.timestamp, astuple(action)


def _answered(slate: Slate, answer: Answer) -> Slate:
    """Where both give a value, the impression's stands."""
    item_fields = slate.item_fields
    if answer.candidate_fields:
        sent = dict(zip(answer.candidates, answer.candidate_fields, strict=False))
        shown = slate.item_fields or [{}] * len(slate.items)
        item_fields = [sent.get(item, {}) | own for item, own in zip(slate.items, shown, strict=True)]
    return replace(
        slate,
        answer=answer,
        item_fields=item_fields if item_fields and any(item_fields) else None,
        fields=answer.fields | slate.fields,
        surface=slate.surface or answer.surface,
        model_version=slate.model_version or answer.model_version,
    )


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


def _union(slates: list[Slate]) -> Slate:
    if slates[1:].count(replace(slates[0], clicks={})) == len(slates) - 1:  # repeats, as is usual
        return slates[0]
    earliest: dict[str, tuple[int, int, bytes, str, Fields]] = {}
    ranks: dict[str, int] = {}
    for slate in slates:
        for at, item in enumerate(slate.items):
            if slate.ranks and (rank := slate.ranks[at]):
                ranks[item] = min(rank, ranks.get(item, rank))
            fields = slate.item_fields[at] if slate.item_fields else {}
            timestamp = slate.shown_at[at] if slate.shown_at else slate.timestamp
            shown = timestamp, slate.positions[at], canonical(fields), item, fields
            if item not in earliest or shown[:3] < earliest[item][:3]:
                earliest[item] = shown
    kept = sorted(sorted(earliest.values())[:MAX_ITEMS], key=lambda shown: (shown[1], shown[0], shown[3]))
    timestamps, positions, _, items, item_fields = map(list, zip(*kept, strict=True))
    first = min(slates, key=lambda s: (s.timestamp, canonical([s.fields, s.surface, s.model_version])))
    return replace(
        first,
        items=items,
        positions=positions,
        item_fields=item_fields if any(item_fields) else None,
        shown_at=timestamps if max(timestamps) > first.timestamp else None,
        ranks=[ranks.get(item, 0) for item in items] if ranks.keys() & items else None,
        ordered=all(slate.ordered for slate in slates),
    )
