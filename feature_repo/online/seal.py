"""Which events can be added to the small head of a row, without reading or writing its body.

A head is a state of its own, made of events that follow the body and concern none of its lists. So
`UserState.extend` puts the two together into what folding those events into the body would have given.
"""

from collections.abc import Sequence
from itertools import chain

from msgspec import Struct

from slatewise import state as limits
from slatewise.events import CLICK, Action, Click, Impression, UserEvent
from slatewise.slate import ClickContext, Slate
from slatewise.state import PastAction, UserState, list_hash

MAX_HEAD = 12  # lists, clicks and actions. More would save the stream little, and cost every request
_NEVER = 2**62


class Seal(Struct, frozen=True, array_like=True, gc=False):
    """All that a head knows of its body."""

    newest: int = -1  # no event that is this old, or older, may enter the head
    lists: list[int] = []  # the hashes of the ids of those that the body has, or lately had

    def fold(self, head: UserState, events: Sequence[UserEvent], window: int) -> bool:
        """Take events into the head. After False it is to be thrown away, and they need the whole row."""
        return (
            _size(head) + len(events) <= MAX_HEAD
            and all(map(self._admits, events))
            and head.fold(events, window)
            and _size(head) <= MAX_HEAD  # one list can take up many waiting clicks
            and not head.trails
        )

    def _admits(self, event: UserEvent) -> bool:
        if event.timestamp <= self.newest:
            return False
        if type(event) is Impression or type(event) is Click:
            return list_hash(event.impression_id) not in self.lists
        return type(event) is Action and event.action != CLICK  # such a click could join any list


def seal(body: UserState) -> Seal:
    if min(limits.MAX_WAITING - len(body.waiting), limits.MAX_DROPPED - len(body.dropped)) <= MAX_HEAD:
        return Seal(_NEVER)  # only the whole row can tell whether an event concerns what it let go
    times = [some[-1].timestamp for some in _entries(body) if some]
    hashes = [list_hash(slate.impression_id) for slate in chain(body.lists, body.waiting)]
    return Seal(max(times, default=-1), hashes + [one for _, one in body.dropped])


def _entries(state: UserState) -> list[Sequence[Slate | ClickContext | PastAction]]:
    return [state.lists, state.waiting, state.clicks, *state.actions.values()]


def _size(state: UserState) -> int:
    return sum(map(len, _entries(state)))
