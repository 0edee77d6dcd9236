"""Everyone's rates of clicks and actions per item and attribute, as they stood at the last whole minute."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numba import njit
from numpy.typing import NDArray

from slatewise.clock import DAY, MINUTE
from slatewise.events import CLICK, DISPLAY
from slatewise.features.arrays import CHOSEN, POPULARITY, Factor, Feature
from slatewise.features.catalog import Catalog, Rows
from slatewise.features.schema import Floats, Ints, Schema
from slatewise.features.tape import Tape

PRIOR_CLICKS = 3.0
_PRIOR_ACTIONS = 1.0  # items differ more in those than in clicks
POPULARITY_SCALE = 100_000


def smoothed_rate(clicks: Any, shown: Any, prior: Any) -> Any:
    """The click rate after adding a few clicks at the `prior` rate. Takes numbers, arrays or columns."""
    return (clicks + PRIOR_CLICKS) / (shown + PRIOR_CLICKS / prior)


def popularity(count: Any, total: Any) -> Any:
    """The logarithm of an item's share of all clicks and actions, but for a constant, and 0 for none."""
    return np.log1p(POPULARITY_SCALE * count / (total + 1))


_smoothed_rate = njit(cache=True, error_model="numpy")(smoothed_rate)
_popularity = njit(cache=True)(popularity)


def names(schema: Schema) -> list[Feature]:
    factors = [POPULARITY, *(Factor("field", key) for key in schema.item_keys[1:])]
    keys = list(zip(schema.item_keys, factors, strict=True))
    return [
        *(Feature(f"all.{key}.{name}", factor) for key, factor in keys for name in ("lift", "evidence")),
        *(
            Feature(f"all.{key}.{action}.per_click", factor)
            for action in schema.actions
            for key, factor in keys
        ),
        *[CHOSEN] * schema.sampled,
    ]


class Period(NamedTuple):
    """Everyone's counts from a whole minute until the next period, as `item_id`, `action` and `count`."""

    start: int
    opening: pl.DataFrame  # what counts of all that came before
    steps: Iterable[pl.DataFrame]  # what is added, in order of its `minute`


class Timeline(NamedTuple):
    since: int  # probably no earlier time will be asked for
    periods: Callable[[int], Iterable[Period]]  # from a given time on


class Rates:
    """Running counts that move through time; going back starts over.

    An attribute's counts are the sums over the items that have it at that minute. Rows of counts are
    (shown, clicks, each of the schema's actions). The last item's row stays zero, for items that the
    catalogue has never met.
    """

    _minute: int
    _start: int  # of the period under way

    def __init__(self, catalog: Catalog, timeline: Timeline) -> None:
        self._catalog, self._periods = catalog, timeline.periods
        self._kinds = [DISPLAY, CLICK, *catalog.schema.actions]
        self.width = len(names(catalog.schema))
        self._load(timeline.since // MINUTE)

    def move_to(self, timestamp: int) -> None:
        minute = timestamp // MINUTE
        if minute == self._minute:
            return
        if minute < self._since:  # a list may have been requested long before it was displayed
            self._load(minute - minute % (DAY // MINUTE))
        elif minute < self._minute:
            self._start_over()
        catalog, state = self._catalog, (self._item_tokens, self.items, self.tokens)
        start = self._starts[max(bisect_right(self._starts, minute) - 1, 0)]
        if start != self._start:
            for counts in self.items, self.tokens, self._total:
                counts.fill(0)
        for rows in self._changes.between(self._minute, minute):
            _change(rows["item"], rows["tokens"], *state)
        opening = self._openings.between(start, start + 1) if start != self._start else ()
        for rows in chain(opening, self._steps.between(max(start, self._minute), minute)):
            _add(rows["item"], rows["kind"], rows["count"], *state, self._total)
        self._minute, self._start = minute, start
        # The same smoothing keeps the first minutes of a log from having a rate of zero or one.
        shown, clicks, *actions = self._total.tolist()
        self.overall = float(smoothed_rate(clicks, shown, catalog.schema.click_rate))
        self.per_display = np.array([self.overall, *((count + 1) / (shown + 10) for count in actions)])

    def of_lists(self, rows: Rows, shown: Ints, starts: Ints, timestamps: Ints) -> tuple[Floats, Floats]:
        """The `features` of lists' items and each list's `per_display`, all as of the list's time."""
        out = np.zeros((len(shown), self.width), np.float32)
        minutes = [timestamp // MINUTE for timestamp in timestamps.tolist()]
        overall = np.empty((len(minutes), len(self._kinds) - 1), np.float32)
        for minute, group in groupby(
            sorted(range(len(minutes)), key=minutes.__getitem__), minutes.__getitem__
        ):
            self.move_to(minute * MINUTE)
            overall[lists := np.array(list(group))] = self.per_display
            self._read(lists, starts, shown, rows, out)
        return out, overall

    def features(self, rows: Rows, shown: Ints) -> Floats:
        """The columns that `names` lists, for each of `shown`, as of now."""
        out = np.zeros((len(shown), self.width), np.float32)
        self._read(np.array([0]), np.array([0, len(shown)]), shown, rows, out)
        return out

    def _read(self, lists: Ints, starts: Ints, shown: Ints, rows: Rows, out: Floats) -> None:
        schema, counts = self._catalog.schema, (self.items, self.tokens, self._total, self.overall)
        _read(lists, starts, shown, rows.item, rows.tokens, schema.item.bounds, *counts, schema.sampled, out)

    def _load(self, since: int) -> None:
        """Put the counts and the changes of attributes on tapes, from the minute `since` on."""
        catalog, columns = self._catalog, (("item", "i4"), ("kind", "i4"), ("count", "f8"))
        self._since, self._starts = since, list[int]()
        self._openings, self._steps = Tape(*columns), Tape(*columns)
        for start, opening, steps in self._periods(since * MINUTE):
            self._starts.append(start // MINUTE)
            self._record(self._openings, opening.with_columns(minute=pl.lit(start, pl.Int64)))
            for frame in steps:
                self._record(self._steps, frame)
        items = np.arange(len(catalog.index))
        versions = catalog.versions.before(items, np.full(len(items), since * MINUTE))
        self._first_tokens, *_ = catalog.versions.read(items, versions)
        self._changes = Tape(("item", "i4"), ("tokens", "i4", self._first_tokens.shape[1:]))
        for timestamps, changed, tokens in catalog.versions.changes(since * MINUTE):
            self._changes.append(timestamps // MINUTE, changed, tokens)
        self._start_over()

    def _record(self, tape: Tape, frame: pl.DataFrame) -> None:
        frame = frame.filter(pl.col("action").is_in(self._kinds))
        if frame.height:
            ids = frame["item_id"].unique().sort()  # so that every process numbers them alike
            items = frame["item_id"].replace_strict(ids, self._catalog.admit(ids.to_list()))
            kinds = frame["action"].replace_strict(self._kinds, range(len(self._kinds)))
            tape.append(
                *(one.to_numpy() for one in (frame["minute"] // MINUTE, items, kinds, frame["count"]))
            )

    def _start_over(self) -> None:
        self._item_tokens = self._first_tokens.copy()
        self.items = np.zeros((len(self._item_tokens) + 1, len(self._kinds)))
        self.tokens = np.zeros((self._catalog.schema.item.token_count, len(self._kinds)))
        self._total = np.zeros(len(self._kinds))
        self._minute = self._start = -1


Counts = NDArray[np.float64]


@njit(cache=True)
def _change(changed: Ints, new: Ints, tokens: Ints, items: Counts, out: Counts) -> None:
    for at, item in enumerate(changed):
        for slot in range(tokens.shape[1]):
            for kind in range(items.shape[1]):
                out[tokens[item, slot], kind] -= items[item, kind]
                out[new[at, slot], kind] += items[item, kind]
            tokens[item, slot] = new[at, slot]


@njit(cache=True)
def _add(
    counted: Ints, kinds: Ints, counts: Counts, tokens: Ints, items: Counts, out: Counts, total: Counts
) -> None:
    for at in range(len(counted)):
        item, kind, count = np.uint32(counted[at]), np.uint32(kinds[at]), counts[at]
        items[item, kind] += count
        total[kind] += count
        for slot in range(tokens.shape[1]):
            out[np.uint32(tokens[item, slot]), kind] += count


@njit(cache=True, error_model="numpy")
def _read(
    lists: Ints,
    starts: Ints,
    shown: Ints,
    item_of: Ints,
    tokens: Ints,
    bounds: Ints,
    items: Counts,
    counts: Counts,
    total: Counts,
    overall: float,
    sampled: bool,
    out: Floats,
) -> None:
    """An action's columns are the logarithm of its count over what so many clicks usually bring."""
    keys, all_chosen = len(bounds), sum(total[1:])
    for at in lists:
        for place in range(starts[at], starts[at + 1]):
            row = shown[place]
            item = min(item_of[row], len(items) - 1)
            out[place, 0] = np.log(_smoothed_rate(items[item, 1], items[item, 0], overall) / overall)
            out[place, 1] = _evidence(items[item, 0] * overall)
            for field in range(1, keys):
                rate, evidence, filled = 0.0, 0.0, 0
                for slot in range(bounds[field - 1], bounds[field]):
                    token = np.uint32(tokens[row, slot])
                    known = bool(token)  # a branch on it would often be mispredicted
                    rate += known * _smoothed_rate(counts[token, 1], counts[token, 0], overall)
                    evidence += known * _evidence(counts[token, 0] * overall)
                    filled += known
                if filled:
                    out[place, 2 * field] = np.log(np.float32(rate / (filled * overall)))
                    out[place, 2 * field + 1] = evidence / filled
            chosen = items[item, 1]
            for kind in range(2, len(total)):
                usual, chosen = (total[kind] + 1) / (total[1] + 1), chosen + items[item, kind]
                lift = (items[item, kind] + _PRIOR_ACTIONS) / (items[item, 1] * usual + _PRIOR_ACTIONS)
                out[place, kind * keys] = np.log(lift)
                for field in range(1, keys):
                    lift, filled = 0.0, 0
                    for slot in range(bounds[field - 1], bounds[field]):
                        token = tokens[row, slot]
                        if token:
                            lift += (counts[token, kind] + PRIOR_CLICKS) / (
                                counts[token, 1] * usual + PRIOR_CLICKS
                            )
                            filled += 1
                    if filled:
                        out[place, kind * keys + field] = np.log(np.float32(lift / filled))
            if sampled:
                out[place, len(total) * keys] = _popularity(chosen, all_chosen)


@njit(cache=True, error_model="numpy")
def _evidence(expected_clicks: float) -> float:
    """Levels off, so that ever larger counts do not carry the model out of the range it learned."""
    return expected_clicks / (expected_clicks + PRIOR_CLICKS)
