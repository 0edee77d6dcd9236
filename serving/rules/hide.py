"""Hide: the items that the user was shown, clicked or acted on lately."""

from collections.abc import Iterator, Mapping
from itertools import repeat

from slatewise import clock, trail
from slatewise.api import InvalidRequest
from slatewise.events import CLICK, DISPLAY
from slatewise.names import normal_name
from slatewise.state import UserState

SHOWN = "shown"


class Forgotten(InvalidRequest):
    """A period reaches back further than is remembered of this user."""


def hidden(state: UserState, periods: Mapping[str, str], now: int) -> tuple[set[str], Forgotten | None]:
    """The items to leave out, and the refusal to give if they may not be all."""
    items, refusal = set[str](), None
    for name, period in periods.items():
        kind = DISPLAY if normal_name(name) == SHOWN else normal_name(name)
        start = now - clock.parse_period(period)
        items.update(item for item, timestamp in _kept(state, kind) if timestamp > start)
        if kind in state.trails:
            items.update(state.trails[kind].since(start))
        if (lost := trail.lost_until(state.trails, kind)) > max(start, -1):
            minutes = int(max(now - lost, 0) // clock.MINUTE)
            refusal = Forgotten(
                f"hide.{name[:100]}: this user's are remembered for only {minutes}m, not {period}"
            )
    return items, refusal


def _kept(state: UserState, kind: str) -> Iterator[tuple[str, int]]:
    if kind == DISPLAY:
        for slate in state.lists:
            yield from zip(slate.items, slate.shown_at or repeat(slate.timestamp), strict=False)
    elif kind == CLICK:
        yield from ((click.item_id, click.timestamp) for click in state.clicks)
        for slate in *state.lists, *state.waiting:  # these have the clicks that joined nothing too
            yield from ((item, timestamp) for item, (timestamp, _) in slate.clicks.items())
    yield from ((action.item_id, action.timestamp) for action in state.actions.get(kind, ()))
