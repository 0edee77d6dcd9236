"""Everyone's rates of clicks and actions per item and attribute, as they stood at the last whole minute."""

import sys
from bisect import bisect_right
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from numba import njit
from numpy.typing import NDArray

from slatewise.clock import DAY, MINUTE
from slatewise.events import CLICK, DISPLAY
from slatewise.features.arrays import CHOSEN, POPULARITY, Factor, Feature
from slatewise.features.catalog import Catalog, Rows
from slatewise.features.schema import Floats, Ints, Schema
from slatewise.features.tape import Table, Tape
from slatewise.features.timeline import Timeline

PRIOR_CLICKS = 3.0
_PRIOR_ACTIONS = 1.0  # items differ more in those than in clicks
POPULARITY_SCALE = 100_000

_Out = tuple[Floats, Floats]  # a row for each displayed item, and one for each list


def smoothed_rate(clicks: Any, shown: Any, prior: Any) -> Any:
    """The click rate after adding a few clicks at the `prior` rate. Takes numbers, arrays or columns."""
    return (clicks + PRIOR_CLICKS) / (shown + PRIOR_CLICKS / prior)


def popularity(count: Any, total: Any) -> Any:
    """The logarithm of an item's share of all clicks and actions, but for a constant, and 0 for none."""
    return np.log1p(POPULARITY_SCALE * count / (total + 1))


_smoothed_rate = njit(cache=True, error_model="numpy", fastmath=True)(smoothed_rate)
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
        state = self._item_tokens, self.items, self.tokens
        start = self._starts[max(bisect_right(self._starts, minute) - 1, 0)]
        if start != self._start:
            for counts in self.items, self.tokens, self._total:
                counts.fill(0)
        for rows in self._changes.between(self._minute, minute):
            _change(rows["item"], rows["tokens"], *state)
        opening = self._openings.between(start, start + 1) if start != self._start else ()
        for rows in chain(opening, self._steps.between(max(start, self._minute), minute)):
            _add(rows, *state, self._total)
        self._minute, self._start = minute, start

    def of_lists(self, rows: Rows, shown: Ints, starts: Ints, timestamps: Ints) -> _Out:
        """The columns that `names` lists for the items of lists, as of each list's time.

        Also gives, for each list, everyone's clicks and actions of each kind per displayed item.
        """
        lists, minutes = timestamps.argsort(), timestamps // MINUTE
        out = self._blank(len(shown), len(lists))
        while len(lists):
            self.move_to(int(timestamps[lists[0]]))
            steps, count = self._no_steps, len(lists)
            if minutes[lists[-1]] > self._minute:
                steps, last = self._steps_ahead()
                count = int(minutes[lists].searchsorted(last, "right"))
            self._sweep(lists[:count], minutes, steps, starts, shown, rows, out)
            self._minute, lists = int(minutes[lists[count - 1]]), lists[count:]
        return out

    def features(self, rows: Rows, shown: Ints) -> Floats:
        """The columns that `names` lists, for each of `shown`, as of now. It moves nothing."""
        out, only = self._blank(len(shown), 1), np.array([0])
        self._sweep(only, only, self._no_steps, np.array([0, len(shown)]), shown, rows, out)
        return out[0]

    def _blank(self, displays: int, lists: int) -> _Out:
        return np.zeros((displays, self.width), "f4"), np.empty((lists, len(self._kinds) - 1), "f4")

    def _sweep(
        self, lists: Ints, minutes: Ints, steps: Table, starts: Ints, shown: Ints, rows: Rows, out: _Out
    ) -> None:
        schema, state = self._catalog.schema, (self._item_tokens, self.items, self.tokens, self._total)
        fixed = schema.item.bounds, schema.click_rate, schema.sampled
        _sweep(lists, minutes, steps, *state, starts, shown, rows.item, rows.tokens, *fixed, out[0], out[1])

    def _steps_ahead(self) -> tuple[Table, int]:
        """The next counts, and the last minute that nothing else is needed to reach."""
        steps, changes = self._steps.ahead(self._minute), self._changes.ahead(self._minute)
        ends = [start - 1 for start in self._starts if start > self._minute][:1]
        return steps, min([*ends, *steps["minute"][-1:], *changes["minute"][:1]], default=sys.maxsize)

    def _load(self, since: int) -> None:
        """Put the counts and the changes of attributes on tapes, from the minute `since` on."""
        catalog, columns = self._catalog, (("item", "i4"), ("kind", "i4"), ("count", "f8"))
        self._since, self._starts = since, list[int]()
        self._openings, self._steps = Tape(*columns), Tape(*columns)
        self._no_steps = self._steps.ahead(since)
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
def _add(steps: Table, tokens: Ints, items: Counts, out: Counts, total: Counts) -> None:
    for step in steps:
        item, kind, count = np.uint32(step["item"]), np.uint32(step["kind"]), step["count"]
        items[item, kind] += count
        total[kind] += count
        for slot in range(tokens.shape[1]):
            out[np.uint32(tokens[item, slot]), kind] += count


@njit(cache=True, error_model="numpy")
def _sweep(
    lists: Ints,
    minutes: Ints,
    steps: Table,
    item_tokens: Ints,
    items: Counts,
    counts: Counts,
    total: Counts,
    starts: Ints,
    shown: Ints,
    item_of: Ints,
    tokens: Ints,
    bounds: Ints,
    prior: float,
    sampled: bool,
    out: Floats,
    overall: Floats,
) -> None:
    """Reads `lists`, which are in order of time, each after the steps that came before its minute."""
    end = 0
    for at in lists:
        start = end
        while end < len(steps) and steps[end]["minute"] < minutes[at]:
            end += 1
        _add(steps[start:end], item_tokens, items, counts, total)
        # The same smoothing keeps the first minutes of a log from having a rate of zero or one.
        overall[at, 0] = rate = _smoothed_rate(total[1], total[0], prior)
        for kind in range(2, len(total)):
            overall[at, kind - 1] = (total[kind] + 1) / (total[0] + 10)
        own = slice(starts[at], starts[at + 1])
        _read(shown[own], item_of, tokens, bounds, items, counts, total, rate, sampled, out[own])


@njit(cache=True, error_model="numpy", fastmath=True)
def _read(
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
    for place in range(len(shown)):
        row = np.uint32(shown[place])
        item = min(item_of[row], len(items) - 1)
        out[place, 0] = np.log(_smoothed_rate(items[item, 1], items[item, 0], overall) / overall)
        out[place, 1] = _evidence(items[item, 0] * overall)
        for field in range(1, keys):
            rate, evidence, filled = 0.0, 0.0, 0
            for slot in range(np.uint32(bounds[field - 1]), np.uint32(bounds[field])):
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
                for slot in range(np.uint32(bounds[field - 1]), np.uint32(bounds[field])):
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
