"""A user's log, played back in event time through the state that the stream keeps."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import count, groupby
from typing import Any, NamedTuple

from tqdm import tqdm

from feature_repo.log import Log
from slatewise.events import UserEvent, UserRecord
from slatewise.records import in_effect_order
from slatewise.slate import Slate, merge
from slatewise.state import UserState


class Request(NamedTuple):
    """A displayed list, with what was known of its user before it."""

    user_id: str
    state: UserState
    slate: Slate


def requests(log: Log, window: int, since: int | None, until: int | None) -> Iterator[Request]:
    """Every list from `since` on, a user at a time. Its state is valid until the next is taken."""
    users = log.by_user(active_since=since or 0, until=until, in_time_order=True)
    for user_id, events in tqdm(users, "Replaying", unit=" users", disable=None, leave=False):
        for state, slate in replay(events, window):
            if slate.timestamp >= (since or 0):
                yield Request(user_id, state, slate)


def replay(events: Iterable[UserEvent], window: int) -> Iterator[tuple[UserState, Slate]]:
    """Each list with all its clicks, beside the state made of strictly earlier events.

    `events` has the records, then the lists one by one, oldest first. Only those still under way are held,
    however long the history. The state is one object, which changes after each step.
    """
    state, order = UserState(), count()
    # When the next event of a record or a list is due; the record or the whole list; the list's events.
    ahead: list[tuple[int, int, UserRecord | Slate, list[Any]]] = []
    for impression_id, group in groupby(events, lambda event: getattr(event, "impression_id", None)):
        own: list[Any] = list(group)
        if impression_id is None:
            ahead = [(record.timestamp, next(order), record, []) for record in in_effect_order(own)]
            continue
        if not (slate := merge(None, own)).items:
            continue
        while ahead and ahead[0][0] < slate.timestamp:
            _, _, due, told = heapq.heappop(ahead)
            if isinstance(due, UserRecord):
                state.record(due)
            elif later := [event.timestamp for event in told if event.timestamp >= slate.timestamp]:
                state.put(merge(None, (event for event in told if event.timestamp < slate.timestamp)), window)
                heapq.heappush(ahead, (min(later), next(order), due, told))
            else:
                state.put(due, window)
        yield state, slate
        heapq.heappush(ahead, (slate.timestamp, next(order), slate, own))
