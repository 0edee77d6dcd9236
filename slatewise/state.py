"""What is remembered of a user. Every user feature, in training too, is a function of this alone."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable
from operator import attrgetter, itemgetter
from typing import Any
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from slatewise import records, trail
from slatewise.events import CLICK, DISPLAY, Action, Activity, Click, Impression, UserEvent, UserRecord
from slatewise.slate import ClickContext, Slate, combine, merge

MAX_LISTS = 30
MAX_CLICKS = 50
MAX_WAITING = 50
MAX_FIELDS = 200
MAX_ACTIONS = 200
MAX_DROPPED = 1000

_time = attrgetter("timestamp")
_list_order = attrgetter("timestamp", "impression_id")
_click_order = attrgetter("timestamp", "impression_id", "item_id")
_action_order = attrgetter("timestamp", "item_id", "revenue", "event_id", "impression_id")
_unnamed_order = attrgetter(
    "timestamp", "item_id", "revenue", "event_id"
)  # the list that it joined may change
_display = attrgetter("timestamp", "items", "shown_at")


class PastAction(Struct, frozen=True, array_like=True, omit_defaults=True, order=True, gc=False):
    """An action in a user's history. A click that named no list has the `impression_id` that it joined."""

    timestamp: int
    item_id: str
    impression_id: str = ""
    revenue: float = 0.0
    event_id: str = ""


class UserState(Struct, omit_defaults=True, gc=False):
    """The newest lists, click contexts, clicks that wait for a list, attributes and actions; oldest first."""

    lists: list[Slate] = []
    clicks: list[ClickContext] = []
    waiting: list[Slate] = []
    stamps: dict[str, records.Stamp] = {}
    actions: dict[str, list[PastAction]] = {}  # by name
    # The time and a hash of the id of each list that was let go within a window of the oldest one kept. They
    # tell a new list from more of an old one, so that an endless feed needs no rebuild.
    dropped: list[tuple[int, int]] = []
    dropped_growth: int = 0  # the last time at which a list that was let go gained an item
    trails: trail.Trails = {}  # of the displays, clicks and actions that were let go

    def fold(self, events: Iterable[UserEvent], window: int) -> bool:
        """Take in events, in any order and with repeats.

        Returns False if they may concern something that the state has let go. The state is then a best
        guess, and the user is to be rebuilt from the log. So is a user with events of one impression that
        lie more than `window` apart, which only a reader of the log can see.
        """
        by_list: dict[str, list[Activity]] = {}
        unnamed, exact = [], True
        for event in events:
            if isinstance(event, (Impression, Click)):
                by_list.setdefault(event.impression_id, []).append(event)
            elif isinstance(event, UserRecord):
                exact &= self.record(event)
            elif isinstance(event, Action) and event.action == CLICK:
                unnamed.append(_past(event))
            elif isinstance(event, Action):
                self.act(event)
        known, merged = self._known(), {}
        for key, activity in by_list.items():
            if key in known:
                known[key] = known[key].unpacked()
            merged[key] = merge(known.get(key), activity)
        if unnamed or self.actions:
            displayed = [
                slate.timestamp
                for key, slate in merged.items()
                if slate.items and (key not in known or _display(slate) != _display(known[key]))
            ]
            exact &= self._join(unnamed, min(displayed, default=None), known, merged, window)
        for key, slate in merged.items():
            exact &= not self._dirty(known.get(key), slate, window)
        self.put([slate for key, slate in merged.items() if slate != known.get(key)], window)
        return exact

    def extend(self, later: UserState) -> None:
        """Take in a state of newer events, which shares no list with this one and has let nothing go.

        That may leave too many lists and clicks, until `trim`.
        """
        self.lists += later.lists
        self.waiting += later.waiting
        self.clicks += later.clicks
        for name, actions in later.actions.items():
            for action in actions:
                self._keep(name, action)

    def trim(self, window: int) -> None:
        self._drop_lists(window)
        self._drop_clicks()

    def absorb(self, visitor: UserState, window: int) -> None:
        """Take in another state, as at a login. Clicks that named no list stay where they are."""
        known = self._known()
        self.dropped_growth = max(self.dropped_growth, visitor.dropped_growth)
        clicks = {(click.impression_id, click.item_id): click for click in (*visitor.clicks, *self.clicks)}
        self.clicks, self.trails = (
            sorted(clicks.values(), key=_click_order),
            trail.merged(self.trails, visitor.trails),
        )
        self._drop_clicks()
        theirs = visitor._known().items()
        self.put([combine(known[key], slate) if key in known else slate for key, slate in theirs], window)
        for name, actions in visitor.actions.items():
            for action in actions:
                self._keep(name, action)
        for name, (timestamp, sequence, value) in visitor.stamps.items():
            self.record(UserRecord("", timestamp=timestamp, sequence=sequence, fields={name: value}))

    def rejoin(self, window: int) -> None:
        """Offer the lists again to the clicks that joined none."""
        merged: dict[str, Slate] = {}
        self._join([], 0, self._known(), merged, window)
        self.put(merged.values(), window)

    def act(self, action: Action) -> None:
        """Remember an action. A click that named no list comes with the one that it joined, if any."""
        self._keep(action.action, _past(action))

    def put(self, slates: Iterable[Slate], window: int) -> None:
        """Replace what is known of some impressions. Putting each complete one once gives the exact state."""
        new, clicked = {slate.impression_id: slate for slate in slates}, {}
        if not new:
            return
        if self.waiting:
            self.waiting = [other for other in self.waiting if other.impression_id not in new]
        self.lists = [other for other in self.lists if other.impression_id not in new]
        for key, slate in new.items():
            _insert(self.lists if slate.items else self.waiting, slate, _list_order)
            if slate.items and slate.clicks:
                clicked[key] = slate
        if extra := self.waiting[:-MAX_WAITING]:
            self._let_go(CLICK, [click for one in extra for click in _unjoined(one.unpacked(), window)])
            del self.waiting[:-MAX_WAITING]
        self._drop_lists(window)
        if clicked:
            self._put_clicks(clicked, window)

    def record(self, record: UserRecord) -> bool:
        exact = records.apply(self.stamps, record)
        if len(self.stamps) > MAX_FIELDS:
            newest = sorted(self.stamps.items(), key=lambda field: (field[1][:2], field[0]))
            self.stamps = dict(newest[-MAX_FIELDS:])
        return exact

    def _put_clicks(self, slates: dict[str, Slate], window: int) -> None:
        self.clicks = [click for click in self.clicks if click.impression_id not in slates]
        joined = [(at, key, item) for key, one in slates.items() for item, at in one.joined(window).items()]
        joined.sort()
        if extra := joined[:-MAX_CLICKS]:
            self._let_go(CLICK, [(timestamp, [item]) for timestamp, _, item in extra])
        for timestamp, key, item in joined[-MAX_CLICKS:]:
            _insert(self.clicks, slates[key].context(item, timestamp), _click_order)
        self._drop_clicks()

    def _let_go(self, name: str, entries: list[trail.Entry]) -> None:
        self.trails = trail.extended(self.trails, name, entries)

    def _drop_clicks(self) -> None:
        if extra := self.clicks[:-MAX_CLICKS]:
            self._let_go(CLICK, [(click.timestamp, [click.item_id]) for click in extra])
            del self.clicks[:-MAX_CLICKS]

    def _drop_lists(self, window: int) -> None:
        if not (extra := self.lists[:-MAX_LISTS]):
            return
        del self.lists[:-MAX_LISTS]
        displays, clicks, start = [], [], self.lists[0].timestamp - window
        for packed in extra:
            slate = packed.unpacked()
            displays += _displays(slate)
            if slate.clicks:
                clicks += _unjoined(slate, window)
            if slate.shown_at:
                self.dropped_growth = max(self.dropped_growth, *slate.shown_at)
            if slate.timestamp >= start:
                entry = slate.timestamp, list_hash(slate.impression_id)
                at = bisect_left(self.dropped, entry)
                if self.dropped[at : at + 1] != [entry]:
                    self.dropped.insert(at, entry)
        self._let_go(CLICK, clicks)
        self._let_go(DISPLAY, displays)
        if self.dropped:
            del self.dropped[: max(bisect_left(self.dropped, (start,)), len(self.dropped) - MAX_DROPPED)]

    def _may_have_dropped(self, slate: Slate, window: int) -> bool:
        if len(self.lists) < MAX_LISTS or slate.timestamp > self.lists[0].timestamp + window:
            return False
        return (
            slate.timestamp < self.lists[0].timestamp
            or (len(self.dropped) == MAX_DROPPED and slate.timestamp <= self.dropped[0][0] + window)
            or list_hash(slate.impression_id) in map(itemgetter(1), self.dropped)
        )

    def _known(self) -> dict[str, Slate]:
        return {slate.impression_id: slate for slate in (*self.lists, *self.waiting)}

    def _keep(self, name: str, action: PastAction) -> None:
        """The name with the most actions gives up its oldest, so that no flood of one pushes out another."""
        order = _unnamed_order if name == CLICK else _action_order
        own = self.actions.setdefault(name, [])
        if not own or own[-1].timestamp < action.timestamp:
            own.append(action)
        elif (at := bisect_left(own, order(action), key=order)) < len(own) and order(own[at]) == order(
            action
        ):
            if own[at] != action:
                own[at] = action
        else:
            own.insert(at, action)
        if sum(map(len, self.actions.values())) > MAX_ACTIONS:
            *_, longest = min((-len(own), _unnamed_order(own[0]), name) for name, own in self.actions.items())
            oldest = self.actions[longest].pop(0)
            self._let_go(longest, [(oldest.timestamp, [oldest.item_id])])
            if not self.actions[longest]:
                del self.actions[longest]

    def _join(
        self,
        new: list[PastAction],
        since: int | None,
        known: dict[str, Slate],
        merged: dict[str, Slate],
        window: int,
    ) -> bool:
        """Join new clicks that name no list, and the kept ones from `since` on, into `merged`.

        Returns False if that needs a list or a click that was let go, or takes a click from another list.
        """
        kept = self.actions.get(CLICK, [])
        exact = since is None or since > self._last_click_let_go()
        clicks = [] if since is None else kept[bisect_left(kept, since, key=_time) :]
        if new:
            repeats = set(map(_unnamed_order, kept))
            clicks += [click for click in new if _unnamed_order(click) not in repeats]
        if not clicks:
            return exact
        known |= {key: slate.unpacked() for key, slate in known.items()}
        lists = _Showing((known | merged).values(), {click.item_id for click in clicks})
        oldest = _list_order(self.lists[0]) if len(self.lists) == MAX_LISTS else (-1, "")
        for click in clicks:
            slate = lists.newest(click.item_id, click.timestamp, window)
            key, start = slate.impression_id if slate else "", max(click.timestamp - window, 1)
            if slate:
                exact &= _list_order(slate) >= oldest
            else:
                exact &= (start, "") >= oldest and start > self.dropped_growth
            if click.impression_id:
                exact &= click.impression_id == key
                continue
            if slate:
                joined = Click("", key, click.timestamp, click.item_id, click.revenue)
                merged[key] = merge(merged.get(key, slate), [joined])
            self._keep(CLICK, replace(click, impression_id=key) if key else click)
        return exact

    def _last_click_let_go(self) -> int:
        """No click that named no list and is newer than this has been dropped from the actions."""
        lengths, kept = list(map(len, self.actions.values())), self.actions.get(CLICK, [])
        if sum(lengths) < MAX_ACTIONS or len(kept) < max(lengths) - 1:
            return -1
        return kept[0].timestamp if kept else min(own[0].timestamp for own in self.actions.values())

    def _dirty(self, before: Slate | None, after: Slate, window: int) -> bool:
        if before and before.items:
            # Only a list or click that moves back in time can fall behind one that was let go.
            full = len(self.lists) == MAX_LISTS or len(self.clicks) == MAX_CLICKS
            return full and (
                after.timestamp != before.timestamp
                or not before.joined(window).items() <= after.joined(window).items()
            )
        if self._may_have_dropped(after, window):
            return True
        return len(self.waiting) == MAX_WAITING and (
            before is not None or after.timestamp <= self.waiting[0].timestamp + window
        )


class _Showing:
    """Finds the list that a click joins if it names none, however many lists there are."""

    def __init__(self, slates: Iterable[Slate], clicked: set[str]) -> None:
        self._by_item: dict[str, list[Slate]] = {item: [] for item in clicked}
        self._longest = 0  # that a list has gone on gaining items
        for slate in sorted(slates, key=_list_order):
            for item in clicked.intersection(slate.items):
                self._by_item[item].append(slate)
            if slate.shown_at:
                self._longest = max(self._longest, max(slate.shown_at) - slate.timestamp)

    def newest(self, item: str, timestamp: int, window: int) -> Slate | None:
        own = self._by_item[item]
        first = bisect_left(own, timestamp - window - self._longest, key=_time)
        for at in reversed(range(first, bisect_right(own, timestamp, key=_time))):
            if own[at].shows(item, timestamp, window):
                return own[at]
        return None


def list_hash(impression_id: str) -> int:
    return crc32(impression_id.encode())


def _insert[T: (Slate, ClickContext)](ordered: list[T], new: T, order: Callable[[T], Any]) -> None:
    """Most are the newest, and need no search."""
    if not ordered or ordered[-1].timestamp < new.timestamp:
        ordered.append(new)
    else:
        insort(ordered, new, key=order)


def _displays(slate: Slate) -> list[trail.Entry]:
    """The items by the time at which they came into view."""
    if not slate.shown_at:
        return [(slate.timestamp, slate.items)]
    displays: dict[int, list[str]] = {}
    for timestamp, item in sorted(zip(slate.shown_at, slate.items, strict=True)):
        displays.setdefault(timestamp, []).append(item)
    return list(displays.items())


def _unjoined(slate: Slate, window: int) -> list[trail.Entry]:
    joined = slate.joined(window)
    return [(timestamp, [item]) for item, (timestamp, _) in slate.clicks.items() if item not in joined]


def _past(action: Action) -> PastAction:
    return PastAction(action.timestamp, action.item_id, action.impression_id, action.revenue, action.event_id)
