"""A user's state from their history in the log: as it is, or as it was at earlier times."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import batched, groupby
from operator import attrgetter

from msgspec.structs import replace

from feature_repo.offline.attribution import FOREVER
from feature_repo.offline.histories import Entry
from slatewise.records import without_repeats
from slatewise.slate import merge
from slatewise.state import UserState

AT_ONCE = 200  # lists in memory, however long a history is


def final_state(entries: Iterable[Entry], window: int) -> UserState:
    state, lasting = UserState(), (entry for entry in entries if entry.until == FOREVER)
    for groups in batched(_groups(lasting), AT_ONCE, strict=False):
        _put(state, groups, window)
    return state


def states_at(
    entries: Iterable[Entry], timestamps: list[int], window: int
) -> Iterator[tuple[int, UserState]]:
    """For rising timestamps, the state made of the events strictly before. It is valid until the next."""
    ahead = deque(sorted(_groups(entries), key=lambda group: min(map(_begins, group))))
    finished, under_way = UserState(), []
    for now in timestamps:
        while ahead and min(map(_begins, ahead[0])) <= now:
            under_way.append(ahead.popleft())
        groups, under_way = under_way, []
        for group in groups:
            if all((_begins(entry) if entry.until == FOREVER else entry.until) <= now for entry in group):
                _put(finished, [_visible(group, now)], window)
            else:
                under_way.append(group)
        state = _copy(finished) if under_way else finished
        _put(state, [_visible(group, now) for group in under_way], window)
        yield now, state


def _groups(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """What is put into a state at once: a list's entries, or an action, or the records."""
    for list_id, group in groupby(entries, attrgetter("list_id")):
        if list_id == "":
            yield from ([entry] for entry in group)
        else:
            yield list(group)


def _put(state: UserState, groups: Iterable[list[Entry]], window: int) -> None:
    slates = []
    for group in filter(None, groups):
        events = [entry.event for entry in group]
        if group[0].list_id is None:
            for record in without_repeats(events):
                state.record(record)
        elif not group[0].list_id:
            state.act(events[0])
        else:
            slates.append(merge(None, events))
    state.put(slates, window)


def _begins(entry: Entry) -> int:
    return int(max(entry.event.timestamp + 1, entry.merged_at, entry.since))


def _visible(group: list[Entry], now: int) -> list[Entry]:
    return [entry for entry in group if _begins(entry) <= now < entry.until]


def _copy(state: UserState) -> UserState:
    lists = {
        name: getattr(state, name).copy() for name in ("lists", "clicks", "waiting", "stamps", "dropped")
    }
    return replace(state, **lists, actions={name: own.copy() for name, own in state.actions.items()})
