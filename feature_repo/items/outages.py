"""Finds, as the minutes pass, the stretches in which lists went on arriving and their clicks did not."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import polars as pl

from slatewise.clock import DAY, MINUTE

NEVER = 2**62
LOW_SHARE = 0.25  # of the usual click rate
SHORTFALL = 7.5  # clicks short of that share: 30 expected ones if none comes
FEW_CLICKS = 20
MEMORY = 7 * DAY  # the half-life of the usual click rate
NEW_NORMAL = 3 * DAY
COMPILED_FROM = 50_000  # minutes; fewer are scanned in a tenth of the time that numba takes to start


class Outage(NamedTuple):
    """From the time `noticed` until `cleared` by late clicks, nothing from `start` up to `end` counts."""

    start: int
    end: int
    noticed: int
    cleared: int


def find_outages(traffic: pl.DataFrame, window: int) -> list[Outage]:
    """`traffic` has `shown` and `clicks` for each `minute`, in order. It never looks ahead."""
    if traffic.is_empty():
        return []
    minutes, shown, clicks = traffic.select("minute", "shown", "clicks")
    if traffic.height < COMPILED_FROM:
        found = _scan(minutes.to_list(), shown.to_list(), clicks.to_list(), window)
    else:
        found = _compiled()(*(column.to_numpy(writable=True) for column in (minutes, shown, clicks)), window)
    return list(map(Outage._make, found))


@cache
def _compiled() -> Callable[..., list[tuple[int, int, int, int]]]:
    from numba import njit

    return njit(cache=True, nogil=True)(_scan)


def _scan(
    minutes: list[int], shown: list[int], clicks: list[int], window: int
) -> list[tuple[int, int, int, int]]:
    """Page's CUSUM. A run lasts while its clicks fall short, and is an outage once they do by SHORTFALL."""
    outages = []
    usual_shown = usual_clicks = run_shown = run_clicks = 0.0
    known_since = start = last = minutes[0]
    shortfall, noticed = 0.0, 0
    for at, minute in enumerate(minutes):
        decay, last = 0.5 ** ((minute - last) / MEMORY), minute
        usual_shown *= decay
        usual_clicks *= decay
        if usual_clicks < 1:
            known_since = minute
        if shortfall == 0:
            start = minute
        run_shown += shown[at]
        run_clicks += clicks[at]
        overdue = noticed > 0 and minute - noticed > window
        if overdue:  # the missing clicks can no longer come, so the next ones need not make up for them
            shortfall = min(shortfall, SHORTFALL)
        if overdue and minute - noticed > NEW_NORMAL and run_clicks >= FEW_CLICKS:
            usual_shown = usual_clicks = shortfall = 0.0
        elif usual_clicks < FEW_CLICKS or usual_shown == 0 or minute - known_since < DAY:
            shortfall = 0.0
        else:
            shortfall = max(0.0, shortfall + LOW_SHARE * shown[at] * usual_clicks / usual_shown - clicks[at])
        if shortfall > SHORTFALL and not noticed:
            noticed = minute + MINUTE
        if shortfall == 0:
            if noticed:
                outages.append((start, minute, noticed, NEVER if overdue else minute + MINUTE))
            if not overdue or usual_shown == 0:
                usual_shown += run_shown
                usual_clicks += run_clicks
            run_shown = run_clicks = noticed = 0
    if noticed:
        outages.append((start, NEVER, noticed, NEVER))
    return outages
