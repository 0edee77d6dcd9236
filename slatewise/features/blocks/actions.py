"""One user's actions of each kind, clicks included: in all, on the item, and on each of its attributes."""

import numpy as np
from numba.extending import register_jitable

from slatewise.events import CLICK
from slatewise.features.arrays import Factor, Feature, History, Items, Lists, log1p_mean, recency, touches
from slatewise.features.schema import Floats, Schema

OVERALL = ("count", "since", "lift", "surface_lift")
OF_ITEM = ("since", "last")
_PRIOR = (
    0.2  # actions at everyone's rate. Users differ tenfold in how readily they buy or like, so it is weak
)
_PER_FIELD = len(OVERALL) + len(OF_ITEM)  # where each field's count begins


def names(schema: Schema) -> list[Feature]:
    own = (
        *OVERALL,
        *(f"item_id.{name}" for name in OF_ITEM),
        *(f"{name}.count" for name in schema.item_keys),
    )
    return [
        Feature(f"action.{action}.{name}", Factor("action", action))
        for action in (CLICK, *schema.actions)
        for name in own
    ]


@register_jitable(error_model="numpy")
def fill(lists: Lists, history: History, items: Items, out: Floats) -> None:
    tokens, bounds, kind_count = items.tokens, items.bounds, lists.rates.shape[1]
    width = _PER_FIELD + len(bounds) - 1
    counts = np.zeros((items.token_count, kind_count), np.float32)
    item_recency = np.zeros((items.token_count, kind_count), np.float32)
    scratch, on_surface = np.zeros(items.token_count, np.int32), np.full(items.token_count, -1, np.int32)

    for at, now in enumerate(lists.timestamps):
        timestamps, rows, kinds = touches(at, lists, history, items, scratch)
        shown, shown_here, oldest = 0, 0, now
        for earlier in history.earlier_lists[at]:
            if earlier >= 0:
                displayed = history.list_rows[history.list_starts[earlier] : history.list_starts[earlier + 1]]
                shown, oldest = shown + len(displayed), history.list_timestamps[earlier]
                if history.list_surfaces[earlier] == lists.surfaces[at]:
                    shown_here += len(displayed)
                    for row in displayed:
                        on_surface[tokens[row, 0]] = at

        # Rates count the actions since the oldest list that is remembered, since they are set against those.
        overall, last = np.zeros((kind_count, len(OVERALL)), np.float32), np.zeros(kind_count, np.int32)
        for touch in range(len(rows)):
            row, kind = rows[touch], kinds[touch]
            if kind >= 0:
                item, recent = tokens[row, 0], timestamps[touch] >= oldest
                for token in tokens[row]:
                    counts[token, kind] += 1
                overall[kind, 1] = item_recency[item, kind] = recency(now - timestamps[touch])
                overall[kind, 0] += 1
                overall[kind, 2] += recent
                overall[kind, 3] += recent and on_surface[item] == at
                last[kind] = item
        for kind in range(kind_count):
            counts[0, kind] = 0
            rate = lists.rates[at, kind]
            overall[kind, 0] = np.log1p(overall[kind, 0])
            overall[kind, 2] = np.log((overall[kind, 2] + _PRIOR) / (shown * rate + _PRIOR))
            overall[kind, 3] = np.log((overall[kind, 3] + 1) / (shown_here * rate + 1))

        for place in range(lists.starts[at], lists.starts[at + 1]):
            row = np.uint32(lists.rows[place])
            for kind in range(kind_count):
                first = kind * width
                for column in range(len(OVERALL)):
                    out[place, first + column] = overall[kind, column]
                if not last[kind]:
                    continue
                out[place, first + len(OVERALL)] = item_recency[tokens[row, 0], kind]
                out[place, first + len(OVERALL) + 1] = last[kind] == tokens[row, 0]
                for field in range(len(bounds) - 1):
                    total, filled = 0.0, 0
                    for slot in range(bounds[field], bounds[field + 1]):
                        token = tokens[row, slot]
                        total, filled = total + counts[token, kind], filled + (token > 0)
                    out[place, first + _PER_FIELD + field] = log1p_mean(total, max(filled, 1))

        for touch in range(len(rows)):
            if kinds[touch] >= 0:
                item_recency[tokens[rows[touch], 0], kinds[touch]] = 0
                for token in tokens[rows[touch]]:
                    counts[token, kinds[touch]] = 0
