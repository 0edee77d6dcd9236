"""What is remembered of a user. Every user feature, in training too, is a function of this alone."""

from bisect import insort
from collections.abc import Iterable
from operator import attrgetter

from msgspec import Struct

from slatewise import records
from slatewise.events import Activity, UserEvent, UserRecord
from slatewise.slate import ClickContext, Slate, merge

MAX_LISTS = 30
MAX_CLICKS = 50
MAX_WAITING = 50
MAX_FIELDS = 200

_list_order = attrgetter("timestamp", "impression_id")
_click_order = attrgetter("timestamp", "impression_id", "item_id")


class PastAction(Struct, frozen=True, array_like=True, omit_defaults=True, order=True, gc=False):
    """An action in a user's history. A click that named no list has the `impression_id` that it joined."""

    timestamp: int
    item_id: str
    impression_id: str = ""
    revenue: float = 0.0
    event_id: str = ""


class UserState(Struct, omit_defaults=True, gc=False):
    """The newest lists, click contexts, clicks without a list and attributes; oldest first."""

    lists: list[Slate] = []
    clicks: list[ClickContext] = []
    waiting: list[Slate] = []
    stamps: dict[str, records.Stamp] = {}
    actions: dict[str, list[PastAction]] = {}  # by name

    def fold(self, events: Iterable[UserEvent], window: int) -> bool:
        """Take in events, in any order and with repeats.

        Returns False if they may concern something that the state has let go. The state is then a best
        guess, and the user is to be rebuilt from the log. So is a user with events of one impression that
        lie more than `window` apart, which only a reader of the log can see.
        """
        by_list: dict[str, list[Activity]] = {}
        for event in events:
            if isinstance(event, UserRecord):
                self.record(event)
            else:
                by_list.setdefault(event.impression_id, []).append(event)
        known = {slate.impression_id: slate for slate in (*self.lists, *self.waiting)}
        merged = [merge(known.get(key), activity) for key, activity in by_list.items()]
        settled = not any(self._doubtful(known.get(slate.impression_id), slate, window) for slate in merged)
        for slate in merged:
            if slate != known.get(slate.impression_id):
                self.put(slate, window)
        return settled

    def put(self, slate: Slate, window: int) -> None:
        """Replace what is known of one impression. Putting each complete one once gives the exact state."""
        key = slate.impression_id
        if self.waiting:
            self.waiting = [other for other in self.waiting if other.impression_id != key]
        if not slate.items:
            insort(self.waiting, slate, key=_list_order)
            del self.waiting[:-MAX_WAITING]
            return
        self.lists = [other for other in self.lists if other.impression_id != key]
        insort(self.lists, slate, key=_list_order)
        del self.lists[:-MAX_LISTS]
        if slate.clicks:
            self.clicks = [click for click in self.clicks if click.impression_id != key]
            newest = sorted((moment, item) for item, moment in slate.joined(window).items())[-MAX_CLICKS:]
            for moment, item in newest:
                insort(self.clicks, slate.context(item, moment), key=_click_order)
            del self.clicks[:-MAX_CLICKS]

    def record(self, record: UserRecord) -> None:
        records.apply(self.stamps, record)
        if len(self.stamps) > MAX_FIELDS:
            newest = sorted(self.stamps.items(), key=lambda field: (field[1][:2], field[0]))
            self.stamps = dict(newest[-MAX_FIELDS:])

    def _doubtful(self, before: Slate | None, after: Slate, window: int) -> bool:
        if before and before.items:
            # Only a list or click that moves back in time can fall behind one that was let go.
            full = len(self.lists) == MAX_LISTS or len(self.clicks) == MAX_CLICKS
            return full and (
                after.timestamp != before.timestamp
                or not before.joined(window).items() <= after.joined(window).items()
            )
        if len(self.lists) == MAX_LISTS and after.timestamp <= self.lists[0].timestamp + window:
            return True
        return len(self.waiting) == MAX_WAITING and (
            before is not None or after.timestamp <= self.waiting[0].timestamp + window
        )
