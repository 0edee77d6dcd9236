"""The visit so far, and the item beside what the user touched last. A touch is a click or any action."""

import numpy as np
from numba.extending import register_jitable

from slatewise.clock import MINUTE
from slatewise.features.arrays import Factor, Feature, History, Items, Lists, log1p_mean, recency, touches
from slatewise.features.schema import Floats, Ints, Schema

PAUSE = 30 * MINUTE  # ends a visit

OVERALL = ("lists", "touches", "length", "since_touch", "item_shown")
PER_FIELD = ("touches", "since_touch", "last_touched")
PER_NUMBER = ("above_last_touched", "from_last_touched")
VISIT = Factor("context", "the visit so far")


def names(schema: Schema) -> list[Feature]:
    return [
        *(Feature(f"visit.{name}", VISIT) for name in OVERALL),
        *(Feature(f"visit.{key}.{name}", VISIT) for key in schema.item_keys for name in PER_FIELD),
        *(Feature(f"visit.{key}.{name}", VISIT) for key in schema.item.number_names for name in PER_NUMBER),
    ]


@register_jitable(error_model="numpy")
def fill(lists: Lists, history: History, items: Items, out: Floats) -> None:
    tokens, bounds = items.tokens, items.bounds
    numbers_from = len(OVERALL) + len(PER_FIELD) * (len(bounds) - 1)
    # For each token: its touches in the visit, the recency of its newest, and whether the last one has it.
    touched = np.zeros((items.token_count, len(PER_FIELD)), np.float32)
    shown = np.zeros(items.token_count, np.int32)

    for at, now in enumerate(lists.timestamps):
        timestamps, rows, _ = touches(at, lists, history, items, shown)
        began, list_count, touch_count = _visit(now, history, history.earlier_lists[at], timestamps)
        for touch, row in enumerate(rows):
            fresh = recency(now - timestamps[touch])
            for token in tokens[row]:
                touched[token, 0] += timestamps[touch] >= began
                touched[token, 1], touched[token, 2] = fresh, touch == len(rows) - 1
        touched[0] = 0
        _count_displays(history, history.earlier_lists[at, :list_count], tokens, shown, 1)
        since_touch = recency(now - timestamps[-1]) if len(rows) else 0.0
        overall = np.log1p(list_count), np.log1p(touch_count), np.log1p((now - began) / MINUTE), since_touch

        for place in range(lists.starts[at], lists.starts[at + 1]):
            row = np.uint32(lists.rows[place])
            for column in range(len(overall)):
                out[place, column] = overall[column]
            out[place, len(overall)] = log1p_mean(shown[tokens[row, 0]], 1)
            if not len(rows):
                continue
            for field in range(len(bounds) - 1):
                count, fresh, last, filled = 0.0, 0.0, 0.0, 0
                for slot in range(bounds[field], bounds[field + 1]):
                    token = tokens[row, slot]
                    count, last, filled = (
                        count + touched[token, 0],
                        last + touched[token, 2],
                        filled + (token > 0),
                    )
                    fresh = max(fresh, touched[token, 1])
                first, filled = len(OVERALL) + len(PER_FIELD) * field, max(filled, 1)
                out[place, first] = log1p_mean(count, filled)
                out[place, first + 1], out[place, first + 2] = fresh, last / filled
            for column, slot in enumerate(items.number_slots):
                if tokens[row, slot] and tokens[rows[-1], slot]:
                    above = items.numbers[row, column] - items.numbers[rows[-1], column]
                    out[place, numbers_from + 2 * column] = above
                    out[place, numbers_from + 2 * column + 1] = abs(above) - 1  # about 0 for two at random

        _count_displays(history, history.earlier_lists[at, :list_count], tokens, shown, -1)
        for row in rows:
            for token in tokens[row]:
                touched[token, 0] = touched[token, 1] = touched[token, 2] = 0


@register_jitable
def _visit(now: int, history: History, earlier: Ints, touch_timestamps: Ints) -> tuple[int, int, int]:
    """When the visit began, and how many of the lists and touches belong to it."""
    began, list_count, touch_count = now, 0, 0
    while True:
        listed = touched = -PAUSE - 1
        if list_count < len(earlier) and earlier[list_count] >= 0:
            listed = history.list_timestamps[earlier[list_count]]
        if touch_count < len(touch_timestamps):
            touched = touch_timestamps[-1 - touch_count]
        if began - max(listed, touched) > PAUSE:
            return began, list_count, touch_count
        began = min(began, max(listed, touched))
        list_count, touch_count = list_count + (listed >= touched), touch_count + (listed < touched)


@register_jitable
def _count_displays(history: History, lists: Ints, tokens: Ints, shown: Ints, sign: int) -> None:
    for earlier in lists:
        for row in history.list_rows[history.list_starts[earlier] : history.list_starts[earlier + 1]]:
            shown[tokens[row, 0]] += sign
