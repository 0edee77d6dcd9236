"""A person's log, played back in event time through the state that the stream keeps."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import count, groupby
from operator import attrgetter
from typing import Any, NamedTuple

from feature_repo.offline.attribution import FOREVER
from feature_repo.offline.buckets import EVERYONE, Shard
from feature_repo.offline.discards import is_within
from feature_repo.offline.histories import Entry
from feature_repo.offline.log import Log
from slatewise.events import Action, Answer, Click, Impression
from slatewise.records import in_effect_order
from slatewise.slate import Slate, complete, merge
from slatewise.state import UserState

Sample = Callable[[Action], Slate | None]  # the list that stands for an action, if any


class Request(NamedTuple):
    """A displayed list, with what was known of its user before it was requested."""

    user_id: str  # the account, also for a list that it saw as a visitor
    state: UserState
    slate: Slate


def requests(
    log: Log,
    window: int,
    since: int | None,
    until: int | None,
    shard: Shard = EVERYONE,
    sample: Sample | None = None,
) -> Iterator[Request]:
    """Every list from `since` on that is not discarded, a person at a time. A state lasts until the next."""
    discarded = log.discarded()
    people = log.histories(window, active_since=since or 0, until=until, shard=shard, acting=bool(sample))
    for user_id, entries in people:
        for state, slate in replay(entries, window, sample):
            if slate.timestamp >= (since or 0) and not (discarded and is_within(slate.timestamp, discarded)):
                yield Request(user_id, state, slate)


def replay(
    entries: Iterable[Entry], window: int, sample: Sample | None = None
) -> Iterator[tuple[UserState, Slate]]:
    """Each complete list, beside the state made of events strictly before its request.

    `entries` are in the order of `Log.histories`. Only lists still under way are held, however long the
    history. A state changes after each step, and leaves out the clicks that wait for a list.
    """
    person = _Person(window)
    for list_id, group in groupby(entries, attrgetter("list_id")):
        if list_id is None:
            person.expect_records(group)
        elif not list_id:
            for timestamp, same in groupby(group, attrgetter("event.timestamp")):
                acts = list(same)
                for entry in acts:
                    if sample and (drawn := sample(entry.event)):
                        person.advance(timestamp)
                        yield person.state(entry, timestamp), drawn
                for entry in acts:
                    now = max(timestamp + 1, entry.since)
                    person.log_in(now)
                    person.state(entry, now).act(entry.event)
        else:
            own = list(group)
            events = [entry.event for entry in own if entry.until == FOREVER]
            if (shown := merge(None, events)).items:
                slate = complete(shown, events, window)
                now = slate.requested_at
                person.advance(now)
                yield person.state(_request(own), now), slate
                person.expect_list(shown, own)


class _Person:
    """An account's state, and that of each visitor who has yet to log in to it."""

    def __init__(self, window: int) -> None:
        self._window, self._order = window, count()
        self._account = UserState()
        self._visitors: dict[str, UserState] = {}
        self._logins: list[tuple[int, str]] = []
        # When the next event of a record or a list is due; the whole list; the entries.
        self._ahead: list[tuple[int, int, Slate | None, list[Entry]]] = []

    def state(self, entry: Entry, now: int) -> UserState:
        if entry.merged_at <= now:
            return self._account
        if (device := entry.event.user_id) not in self._visitors:
            self._visitors[device] = UserState()
            heapq.heappush(self._logins, (entry.merged_at, device))
        return self._visitors[device]

    def expect_records(self, entries: Iterable[Entry]) -> None:
        by_sender = defaultdict(list)
        for entry in entries:
            by_sender[_sender(entry)].append(entry.event)
        for (_, merged_at), records in by_sender.items():
            for record in in_effect_order(records):
                self._expect(record.timestamp, None, [Entry(record, None, merged_at, 0, FOREVER)])

    def expect_list(self, slate: Slate, entries: list[Entry]) -> None:
        self._expect(slate.timestamp, slate, [e for e in entries if type(e.event) in (Impression, Click)])

    def log_in(self, now: int) -> None:
        while self._logins and self._logins[0][0] <= now:
            self._account.absorb(self._visitors.pop(heapq.heappop(self._logins)[1]), self._window)

    def advance(self, now: int) -> None:
        self.log_in(now)
        while self._ahead and self._ahead[0][0] < now:
            _, _, slate, entries = heapq.heappop(self._ahead)
            if slate is None:
                self.state(entries[0], now).record(entries[0].event)
            elif all(e.event.timestamp < now and not e.merged_at and e.until == FOREVER for e in entries):
                self._account.put([slate], self._window)
            else:
                self._put_so_far(slate, entries, now)

    def _put_so_far(self, slate: Slate, entries: list[Entry], now: int) -> None:
        """Give each state what it has of a list that is under way, or that a login concerns."""
        known: dict[int, tuple[UserState, list[Any]]] = {}
        for entry in entries:
            if entry.event.timestamp < now and entry.since <= now < entry.until:
                state = self.state(entry, now)
                known.setdefault(id(state), (state, []))[1].append(entry.event)
        for state, events in known.values():
            if (part := merge(None, events)).items:
                if not part.clicks:  # a login may have moved its only one
                    state.clicks = [one for one in state.clicks if one.impression_id != part.impression_id]
                state.put([part], self._window)
        changes = [entry.event.timestamp for entry in entries]
        changes += [entry.until - 1 for entry in entries if entry.until != FOREVER]
        if len(set(map(_sender, entries))) > 1:
            changes += [entry.merged_at - 1 for entry in entries]
        if later := [timestamp for timestamp in changes if timestamp >= now]:
            self._expect(min(later), slate, entries)

    def _expect(self, timestamp: int, slate: Slate | None, entries: list[Entry]) -> None:
        heapq.heappush(self._ahead, (timestamp, next(self._order), slate, entries))


def _sender(entry: Entry) -> tuple[str, int]:
    return entry.event.user_id, entry.merged_at


def _request(entries: list[Entry]) -> Entry:
    """The entry that tells under which id a list was requested."""
    if not any(entry.merged_at for entry in entries):
        return entries[0]
    return min(
        (entry for entry in entries if type(entry.event) in (Answer, Impression)),
        key=lambda entry: (type(entry.event) is not Answer, entry.event.timestamp, entry.event.user_id),
    )
