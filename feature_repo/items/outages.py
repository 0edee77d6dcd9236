"""Finds, as the minutes pass, the stretches in which lists went on arriving and their clicks did not."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numba import njit

from slatewise.clock import DAY, MINUTE
from slatewise.features.schema import Ints

NEVER = 2**62
LOW_SHARE = 0.25  # of the usual click rate
SHORTFALL = 7.5  # clicks short of that share: 30 expected ones if none comes
FEW_CLICKS = 20
MEMORY = 7 * DAY  # the half-life of the usual click rate
NEW_NORMAL = 3 * DAY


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
    minutes, shown, clicks = (traffic[name].to_numpy(writable=True) for name in ("minute", "shown", "clicks"))
    return list(map(Outage._make, _scan(minutes, shown, clicks, window)))


@njit(cache=True, nogil=True)
def _scan(minutes: Ints, shown: Ints, clicks: Ints, window: int) -> list[tuple[int, int, int, int]]:
    """Page's CUSUM. A run lasts while its clicks fall short, and is an outage once they do by SHORTFALL."""
    outages = []
    usual, run = np.zeros(2), np.zeros(2)  # displays and clicks
    known_since = start = last = minutes[0]
    shortfall, noticed = 0.0, 0
    for at, minute in enumerate(minutes):
        usual *= 0.5 ** ((minute - last) / MEMORY)
        last = minute
        if usual[1] < 1:
            known_since = minute
        if shortfall == 0:
            start = minute
        run[0] += shown[at]
        run[1] += clicks[at]
        overdue = noticed > 0 and minute - noticed > window
        if overdue:  # the missing clicks can no longer come, so the next ones need not make up for them
            shortfall = min(shortfall, SHORTFALL)
        if overdue and minute - noticed > NEW_NORMAL and run[1] >= FEW_CLICKS:
            usual[:] = shortfall = 0.0
        elif usual[1] < FEW_CLICKS or usual[0] == 0 or minute - known_since < DAY:
            shortfall = 0.0
        else:
            shortfall = max(0.0, shortfall + LOW_SHARE * shown[at] * usual[1] / usual[0] - clicks[at])
        if shortfall > SHORTFALL and not noticed:
            noticed = minute + MINUTE
        if shortfall == 0:
            if noticed:
                outages.append((start, minute, noticed, NEVER if overdue else minute + MINUTE))
            if not overdue or usual[0] == 0:
                usual += run
            run[:] = noticed = 0
    if noticed:
        outages.append((start, NEVER, noticed, NEVER))
    return outages
