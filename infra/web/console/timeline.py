"""A user's state as a timeline: each list with its clicks in place, and the actions between the lists."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from slatewise.events import CLICK
from slatewise.slate import ClickContext, Slate
from slatewise.state import UserState

# Of a long list, the first items are drawn, and each later click between its neighbours.
FIRST, NEIGHBOURS, MOST = 24, 2, 60


class Slot(NamedTuple):
    position: int
    item_id: str
    clicked_at: int | None = None


@dataclass(frozen=True)
class Shelf:
    timestamp: int
    impression_id: str
    slots: list[Slot]
    slate: Slate | None = None  # None for an older list, of which only the clicks' neighbours are kept

    def item_ids(self) -> list[str]:
        return [slot.item_id for slot in self.slots]


@dataclass(frozen=True)
class Act:
    """An action, or a click that is in no list."""

    timestamp: int
    name: str
    item_id: str
    revenue: float
    note: str = ""

    def item_ids(self) -> list[str]:
        return [self.item_id]


def timeline(state: UserState, window: int) -> list[Shelf | Act]:
    """Newest first."""
    whole = {slate.impression_id for slate in state.lists}
    entries: list[Shelf | Act] = [
        *(_shelf(slate, window) for slate in state.lists),
        *_older_shelves(click for click in state.clicks if click.impression_id not in whole),
        *_acts(state, window),
    ]
    return sorted(entries, key=attrgetter("timestamp"), reverse=True)


def _shelf(slate: Slate, window: int) -> Shelf:
    joined = slate.joined(window)
    slots = [
        Slot(position, item, joined.get(item))
        for position, item in zip(slate.positions, slate.items, strict=True)
    ]
    clicked = [at for at, item in enumerate(slate.items) if item in joined]
    near = {at + step for at in clicked for step in range(-NEIGHBOURS, NEIGHBOURS + 1)}
    drawn = (slot for at, slot in enumerate(slots) if at < FIRST or at in near)
    return Shelf(slate.timestamp, slate.impression_id, list(islice(drawn, MOST)), slate)


def _older_shelves(clicks: Iterable[ClickContext]) -> Iterator[Shelf]:
    lists: dict[tuple[int, str], dict[str, Slot]] = {}
    for click in clicks:
        slots = lists.setdefault((click.shown_at, click.impression_id), {})
        for position, item in zip(click.context_positions, click.context, strict=True):
            slots.setdefault(item, Slot(position, item))
        slots[click.item_id] = Slot(click.position, click.item_id, click.timestamp)
    for (timestamp, impression_id), slots in lists.items():
        yield Shelf(timestamp, impression_id, sorted(slots.values())[:MOST])


def _acts(state: UserState, window: int) -> Iterator[Act]:
    for name, actions in state.actions.items():
        for action in actions:
            if name != CLICK:
                yield Act(action.timestamp, name, action.item_id, action.revenue)
            elif not action.impression_id:
                yield Act(action.timestamp, name, action.item_id, action.revenue, "no recent list showed it")
    for slate in *state.lists, *state.waiting:
        joined = slate.joined(window)
        for item, (timestamp, revenue) in slate.clicks.items():
            if item not in joined:
                why = (
                    "has not arrived"
                    if not slate.items
                    else "was too old"
                    if item in slate.items
                    else "lacks it"
                )
                yield Act(timestamp, CLICK, item, revenue, f"its list {slate.impression_id} {why}")
