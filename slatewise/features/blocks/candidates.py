"""Each of the item's numbers beside the median of the candidates that have it."""

import numpy as np
from numba.extending import register_jitable

from slatewise.features.arrays import Factor, Feature, History, Items, Lists
from slatewise.features.schema import Floats, Schema


def names(schema: Schema) -> list[Feature]:
    return [
        Feature(f"candidates.{key}.above_median", Factor("field", key)) for key in schema.item.number_names
    ]


@register_jitable(error_model="numpy")
def fill(lists: Lists, history: History, items: Items, out: Floats) -> None:
    values = np.empty(len(lists.candidate_rows), np.float32)
    for at in range(len(lists.timestamps)):
        for column, slot in enumerate(items.number_slots):
            count = 0
            for row in lists.candidate_rows[lists.candidate_starts[at] : lists.candidate_starts[at + 1]]:
                if items.tokens[row, slot]:
                    values[count], count = items.numbers[row, column], count + 1
            if count:
                median = np.median(values[:count])
                for place in range(lists.starts[at], lists.starts[at + 1]):
                    if items.tokens[lists.rows[place], slot]:
                        out[place, column] = items.numbers[lists.rows[place], column] - median
