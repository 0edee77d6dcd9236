"""Everyone's counts over time, as the stores hand them to `rates`. Importing this loads no compiler."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import polars as pl


class Period(NamedTuple):
    """Everyone's counts from a whole minute until the next period, as `item_id`, `action` and `count`."""

    start: int
    opening: pl.DataFrame  # what counts of all that came before
    steps: Iterable[pl.DataFrame]  # what is added, in order of its `minute`


class Timeline(NamedTuple):
    since: int  # probably no earlier time will be asked for
    periods: Callable[[int], Iterable[Period]]  # from a given time on
