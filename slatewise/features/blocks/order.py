"""The incoming order: the item's rank, and how far it stands from the items last touched and last clicked.

All are 0 where the rank is unknown.
"""

import numpy as np
from numba.extending import register_jitable

from slatewise.features.arrays import Factor, Feature, History, Items, Lists, touches
from slatewise.features.schema import Floats, Schema

OF_RANK = ("known", "log", "inverse")
OF_DISTANCE = ("listed", "below", "near", "next")
ORDER = Factor("context", "the incoming order")


def names(schema: Schema) -> list[Feature]:
    return [
        *(Feature(f"order.rank.{name}", ORDER) for name in OF_RANK),
        *(Feature(f"order.{last}.{name}", ORDER) for last in ("touched", "clicked") for name in OF_DISTANCE),
    ]


@register_jitable(error_model="numpy")
def fill(lists: Lists, history: History, items: Items, out: Floats) -> None:
    ids, scratch = items.tokens[:, 0], np.zeros(items.token_count, np.int32)
    for at in range(len(lists.timestamps)):
        _, rows, kinds = touches(at, lists, history, items, scratch)
        touched = clicked = touched_rank = clicked_rank = 0
        for touch, row in enumerate(rows):
            touched, clicked = ids[row], clicked if kinds[touch] else ids[row]
        for place in range(lists.candidate_starts[at], lists.candidate_starts[at + 1]):
            if ids[lists.candidate_rows[place]] == touched:
                touched_rank = lists.candidate_ranks[place]
            if ids[lists.candidate_rows[place]] == clicked:
                clicked_rank = lists.candidate_ranks[place]

        for place in range(lists.starts[at], lists.starts[at + 1]):
            rank = lists.ranks[place]
            if rank:
                out[place, 0], out[place, 1], out[place, 2] = 1, np.log(rank), 1 / rank
                for which, other in enumerate((touched_rank, clicked_rank)):
                    if other:
                        first, below = len(OF_RANK) + which * len(OF_DISTANCE), rank - other
                        out[place, first], out[place, first + 1] = 1, np.sign(below) * np.log1p(abs(below))
                        out[place, first + 2], out[place, first + 3] = 1 / (1 + abs(below)), below == 1
