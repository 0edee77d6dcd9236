"""Everyone's rates of clicks and actions per item and attribute, as they stood at the last whole minute."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numba import njit
from numpy.typing import NDArray

from slatewise.clock import MINUTE
from slatewise.features.arrays import Factor, Feature
from slatewise.features.catalog import Catalog, Rows
from slatewise.features.schema import Floats, Ints, Schema

PRIOR_CLICKS = 3.0
_PRIOR_ACTIONS = 1.0  # items differ more in those than in clicks
POPULARITY = Factor("context", "how others respond to the item")


def smoothed_rate(clicks: Any, shown: Any, prior: Any) -> Any:
    """The click rate after adding a few clicks at the `prior` rate. Takes numbers, arrays or columns."""
    return (clicks + PRIOR_CLICKS) / (shown + PRIOR_CLICKS / prior)


_smoothed_rate = njit(cache=True)(smoothed_rate)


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
    ]


class Rates:
    """Running counts that move through time; going back starts over.

    An attribute's counts are the sums over the items that have it at that minute. Rows of counts are
    (shown, clicks, each of the schema's actions). The last item's row stays zero, for items that the
    catalogue has never met.
    """

    _minute: np.int32

    def __init__(
        self, catalog: Catalog, clicks: Iterable[pl.DataFrame], actions: Iterable[pl.DataFrame] = ()
    ) -> None:
        self._catalog, kinds = catalog, catalog.schema.actions
        kind = pl.col("action").replace_strict(kinds, range(2, 2 + len(kinds)), return_dtype=pl.Int64)
        known = (frame.filter(pl.col("action").is_in(kinds)) for frame in (actions if kinds else ()))
        self._clicks, self._actions = (
            self._steps(clicks, "shown", "clicks"),
            self._steps(known, kind, "count"),
        )
        self._changes = np.argsort(catalog.valid_from, kind="stable")
        self._change_minutes = (catalog.valid_from[self._changes] // MINUTE).astype(np.int32)
        self._item_count = len(catalog.index)
        self.width = len(names(catalog.schema))
        self._start_over()

    def move_to(self, moment: int) -> None:
        minute = np.int32(max(moment // MINUTE, 1))
        if minute == self._minute:
            return
        if minute < self._minute:
            self._start_over()
        span, catalog = np.array([self._minute, minute]), self._catalog
        clicks, actions = (
            steps[slice(*minutes.searchsorted(span))] for minutes, steps in (self._clicks, self._actions)
        )
        changes = self._changes[slice(*self._change_minutes.searchsorted(span))]
        _change(changes, catalog.version_item, self._version, catalog.tokens, self.items, self.tokens)
        _add(clicks, actions, self._version, catalog.tokens, self.items, self.tokens, self._total)
        self._minute = minute
        # The same smoothing keeps the first minutes of a log from having a rate of zero or one.
        self.overall = float(smoothed_rate(self._total[1], self._total[0], catalog.schema.click_rate))
        self.per_display = np.append(self.overall, (self._total[2:] + 1) / (self._total[0] + 10))

    def features(self, rows: Rows, shown: Ints) -> Floats:
        """The columns that `names` lists, for each of `shown`."""
        bounds = self._catalog.schema.item.bounds
        found: Floats = _read(shown, rows.item, rows.tokens, bounds, self.items, self.tokens, self.overall)
        if not self._catalog.schema.actions:
            return found
        per_click = (self._total[2:] + 1) / (self._total[1] + 1)
        return np.hstack(
            [found, _read_actions(shown, rows.item, rows.tokens, bounds, self.items, self.tokens, per_click)]
        )

    def _steps(self, frames: Iterable[pl.DataFrame], *values: str | pl.Expr) -> tuple[Ints, Ints]:
        """The minute of each increment, and its item with the two `values`."""
        minutes, steps = [np.zeros(0, np.int32)], [np.zeros((0, 3), np.int32)]
        for frame in frames:
            ids = frame["item_id"].unique(maintain_order=True)
            item = pl.col("item_id").replace_strict(
                ids, self._catalog.admit(ids.to_list()), return_dtype=pl.Int64
            )
            minutes.append((frame["minute"] // MINUTE).cast(pl.Int32).to_numpy())
            rows = frame.select(item, *values).cast(pl.Int64).to_numpy(order="c")
            steps.append(rows.astype(np.int32) if rows.max(initial=0) < 2**31 else rows)
        return np.concatenate(minutes), np.concatenate(steps)

    def _start_over(self) -> None:
        kinds = 2 + len(self._catalog.schema.actions)
        self.items = np.zeros((self._item_count + 1, kinds), np.int64)
        self.tokens = np.zeros((self._catalog.schema.item.token_count, kinds), np.int64)
        self._total = np.zeros(kinds, np.int64)
        self._version = np.zeros(self._item_count, np.int64)
        self._minute = np.int32(0)


Counts = NDArray[np.int64]


@njit(cache=True)
def _change(changes: Ints, item_of: Ints, version: Ints, tokens: Ints, items: Counts, out: Counts) -> None:
    for new in changes:
        item = item_of[new]
        for slot in range(tokens.shape[1]):
            for kind in range(items.shape[1]):
                out[tokens[version[item], slot], kind] -= items[item, kind]
                out[tokens[new, slot], kind] += items[item, kind]
        version[item] = new


@njit(cache=True)
def _add(
    clicks: Ints, actions: Ints, version: Ints, tokens: Ints, items: Counts, out: Counts, total: Counts
) -> None:
    def add(item: int, kind: int, count: int) -> None:
        if count:
            items[item, kind] += count
            total[kind] += count
            for slot in range(tokens.shape[1]):
                out[tokens[version[item], slot], kind] += count

    for step in range(len(clicks)):
        add(clicks[step, 0], 0, clicks[step, 1])
        add(clicks[step, 0], 1, clicks[step, 2])
    for step in range(len(actions)):
        add(actions[step, 0], actions[step, 1], actions[step, 2])


@njit(cache=True)
def _read(
    shown: Ints, item_of: Ints, tokens: Ints, bounds: Ints, items: Counts, counts: Counts, overall: float
) -> Floats:
    out = np.zeros((len(shown), len(bounds), 2), np.float32)
    for at, row in enumerate(shown):
        item = min(item_of[row], len(items) - 1)
        out[at, 0, 0] = np.log(_smoothed_rate(items[item, 1], items[item, 0], overall) / overall)
        out[at, 0, 1] = _evidence(items[item, 0] * overall)
        for field in range(1, len(bounds)):
            rate, evidence, filled = 0.0, 0.0, 0
            for slot in range(bounds[field - 1], bounds[field]):
                token = tokens[row, slot]
                if token:
                    rate += _smoothed_rate(counts[token, 1], counts[token, 0], overall)
                    evidence += _evidence(counts[token, 0] * overall)
                    filled += 1
            if filled:
                out[at, field, 0] = np.log(rate / filled / overall)
                out[at, field, 1] = evidence / filled
    return out.reshape(len(shown), 2 * len(bounds))


@njit(cache=True)
def _read_actions(
    shown: Ints, item_of: Ints, tokens: Ints, bounds: Ints, items: Counts, counts: Counts, per_click: Floats
) -> Floats:
    """The logarithm of each kind's count over what so many clicks usually bring."""
    out = np.zeros((len(shown), len(per_click), len(bounds)), np.float32)
    for at, row in enumerate(shown):
        item = min(item_of[row], len(items) - 1)
        for kind, usual in enumerate(per_click):
            lift = (items[item, 2 + kind] + _PRIOR_ACTIONS) / (items[item, 1] * usual + _PRIOR_ACTIONS)
            out[at, kind, 0] = np.log(lift)
            for field in range(1, len(bounds)):
                lift, filled = 0.0, 0
                for slot in range(bounds[field - 1], bounds[field]):
                    token = tokens[row, slot]
                    if token:
                        lift += (counts[token, 2 + kind] + PRIOR_CLICKS) / (
                            counts[token, 1] * usual + PRIOR_CLICKS
                        )
                        filled += 1
                if filled:
                    out[at, kind, field] = np.log(lift / filled)
    return out.reshape(len(shown), len(per_click) * len(bounds))


@njit(cache=True)
def _evidence(expected_clicks: float) -> float:
    """Levels off, so that counts which grow for ever do not carry the model out of the range it learned."""
    return expected_clicks / (expected_clicks + PRIOR_CLICKS)
