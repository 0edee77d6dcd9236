"""One user's habits: what they were shown, clicked and passed over, per item and attribute, and when."""

import numpy as np
from numba.extending import register_jitable

from slatewise.events import CLICK
from slatewise.features.arrays import Factor, Feature, History, Items, Lists, log1p_mean, recency
from slatewise.features.schema import Floats, Schema

OVERALL = ("rate_lift", "lists", "clicks", "last_list_lift", "since_list", "since_click", "low", "high")
PER_FIELD = ("lift", "shown", "clicked", "clicked_lately", "shown_lately")
PER_NUMBER = ("leaning", "distance")

_SHOWN, _JOINED, _CLICKED, _CLICKED_LATELY, _SHOWN_LATELY = range(5)
_FADE = 0.7  # the weight of each list or click, against the next newer one


def names(schema: Schema) -> list[Feature]:
    clicks = Factor("action", CLICK)
    return [
        *(Feature(f"user.{name}", clicks) for name in OVERALL),
        *(Feature(f"user.item_id.{name}", clicks) for name in PER_FIELD),
        *(
            Feature(f"user.{key}.{name}", Factor("field", key))
            for key in schema.item_keys[1:]
            for name in PER_FIELD
        ),
        *(
            Feature(f"user.{key}.{name}", Factor("field", key))
            for key in schema.item.number_names
            for name in PER_NUMBER
        ),
    ]


@register_jitable(error_model="numpy")
def fill(lists: Lists, history: History, items: Items, out: Floats) -> None:
    tokens, numbers, bounds, token_count = items.tokens, items.numbers, items.bounds, items.token_count
    fields, columns, everyone = len(bounds) - 1, numbers.shape[1], lists.rates[:, 0]
    counts = np.zeros((token_count, 5), np.float32)
    touched = np.empty(token_count + 1, np.uint32)

    for at, now in enumerate(lists.timestamps):
        overall = np.zeros(len(OVERALL), np.float32)
        shown_sum, clicked_sum = np.zeros(columns), np.zeros(columns)
        used, seen, joined, liked = 0, 0, 0, 0
        for age, earlier in enumerate(history.earlier_lists[at]):
            if earlier < 0:
                break
            fade, seen_before, joined_before = _FADE**age, seen, joined
            for place in range(history.list_starts[earlier], history.list_starts[earlier + 1]):
                row, clicked = history.list_rows[place], history.list_clicked[place]
                seen, joined = seen + 1, joined + clicked
                for slot in range(tokens.shape[1]):
                    token = tokens[row, slot]
                    touched[used], used = token, used + (counts[token, _SHOWN] == 0)
                    counts[token, _SHOWN] += 1
                    counts[token, _JOINED] += clicked
                    counts[token, _SHOWN_LATELY] += fade
                for column in range(columns):
                    shown_sum[column] += numbers[row, column]
            overall[1] = np.log(age + 2)
            lift = np.log((joined - joined_before + 1) / ((seen - seen_before) * everyone[at] + 1))
            overall[6], overall[7] = min(lift, overall[6]), max(lift, overall[7])
            if age == 0:
                overall[3] = overall[6] = overall[7] = lift
                overall[4] = recency(now - history.list_timestamps[earlier])
        for age, earlier in enumerate(history.earlier_clicks[at]):
            if earlier < 0:
                break
            row, fade, liked = history.click_rows[earlier], _FADE**age, liked + 1
            for slot in range(tokens.shape[1]):
                token = tokens[row, slot]
                touched[used], used = token, used + (counts[token, _SHOWN] + counts[token, _CLICKED] == 0)
                counts[token, _CLICKED] += 1
                counts[token, _CLICKED_LATELY] += fade
            for column in range(columns):
                clicked_sum[column] += numbers[row, column]
            if age == 0:
                overall[5] = recency(now - history.click_timestamps[earlier])
        rate = (joined + 1) / (seen + 1 / everyone[at])
        overall[0], overall[2] = np.log(rate / everyone[at]), np.log1p(liked)
        counts[0] = 0

        for place in range(lists.starts[at], lists.starts[at + 1]):
            row = np.uint32(lists.rows[place])
            for column in range(len(OVERALL)):
                out[place, column] = overall[column]
            for field in range(fields):
                got, due, shown, clicks, clicked_lately, shown_lately, filled = (
                    1.0,
                    1.0,
                    0.0,
                    0.0,
                    0.0,
                    0.0,
                    0,
                )
                for slot in range(bounds[field], bounds[field + 1]):
                    token = tokens[row, slot]
                    got *= counts[token, _JOINED] + 1
                    due *= counts[token, _SHOWN] * rate + 1
                    shown += counts[token, _SHOWN]
                    clicks += counts[token, _CLICKED]
                    clicked_lately += counts[token, _CLICKED_LATELY]
                    shown_lately += counts[token, _SHOWN_LATELY]
                    filled += token > 0
                if shown + clicks:
                    first = len(OVERALL) + len(PER_FIELD) * field
                    out[place, first] = np.log(np.float32(got / due)) / np.sqrt(np.float32(filled))
                    out[place, first + 1] = log1p_mean(shown, filled)
                    out[place, first + 2] = log1p_mean(clicks, filled)
                    out[place, first + 3] = clicked_lately / filled
                    out[place, first + 4] = shown_lately / filled
            for column in range(columns if liked else 0):
                first = len(OVERALL) + len(PER_FIELD) * fields + len(PER_NUMBER) * column
                usual, value = shown_sum[column] / max(seen, 1), numbers[row, column]
                leaning = (clicked_sum[column] - liked * usual) / (liked + 3)
                out[place, first] = leaning * (value - usual)
                out[place, first + 1] = abs(value - clicked_sum[column] / liked) - abs(value - usual)
        for token in touched[:used]:
            for column in range(counts.shape[1]):
                counts[token, column] = 0
