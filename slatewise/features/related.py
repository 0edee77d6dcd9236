"""Which items the same users choose at about the same time, and which are trending.

Training makes several tables, each from the events before its `since`. A request reads the newest that is
not later than itself, so no example sees its own label. A row is an item of the schema's `related_ids`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.extending import register_jitable

from slatewise.clock import DAY
from slatewise.events import CLICK
from slatewise.features.arrays import CHOSEN, POPULARITY, Factor, Feature, History, Items, Lists, touches
from slatewise.features.compiled import compiled
from slatewise.features.schema import Floats, Ints, Schema
from slatewise.features.tape import Table
from slatewise.slate import Sampled, Slate

NEIGHBOURS, WIDTH = 40, 32
HALF_LIVES = {"hours": DAY // 2, "days": 4 * DAY, "months": 60 * DAY}
FADES = {"last": 0.0, "lately": 0.8, "ever": 0.99}  # the weight of each touch, against the next newer one
_FADES = tuple(FADES.values())
RELATED = Factor("context", "what others chose along with the user's items")
# A small log cannot train a tower, so the model's linear path starts from these weights.
STARTS = {
    CHOSEN.name: 1.0,
    "related.lately.lift": 0.3,
    "related.lately.match": 0.8,
    "related.ever.match": 0.6,
}


def blank(tables: int, items: int) -> Table:
    columns = [
        ("since", "i8"),
        ("users", "f4", (items,)),  # how many chose the item
        ("trends", "f4", (items, len(HALF_LIVES))),  # its `popularity` at each half-life
        ("factors", "f4", (items, WIDTH)),  # the product of two items' is about their lift, less 1
        ("neighbours", "i4", (items, NEIGHBOURS)),
        ("lifts", "f4", (items, NEIGHBOURS)),  # the logarithm of each neighbour's; 0 marks padding
    ]
    return np.zeros(tables, np.dtype(columns, align=True))


NO_TABLES = blank(0, 0)


def table_at(tables: Table, timestamp: Any) -> Any:
    """Its number, or -1 before the first."""
    return tables["since"].searchsorted(timestamp, "right") - 1


def names(schema: Schema) -> list[Feature]:
    if not schema.sampled:
        return []
    return [
        *(Feature(f"related.{fade}.{name}", RELATED) for name in ("lift", "match") for fade in FADES),
        *(Feature(f"trend.{name}", POPULARITY) for name in HALF_LIVES),
        Feature("sampled", RELATED),
    ]


class Related:
    """The tables as features. `numbers` are a catalogue's, for the schema's `related_ids`."""

    def __init__(self, schema: Schema, tables: Table, numbers: Ints) -> None:
        self._schema, self._tables = schema, np.asarray(tables)
        self._width = len(names(schema))
        self._rows = np.full(numbers.max(initial=0) + 2, -1)
        self._rows[numbers] = np.arange(len(numbers))
        self._liked = np.array(
            [*(name not in schema.dislikes for name in (CLICK, *schema.actions)), False, True]
        )  # by kind

    def features(
        self, slates: Sequence[Slate], numbers: Ints, lists: Lists, history: History, items: Items
    ) -> Floats:
        """The columns that `names` lists. `numbers` are the catalogue's, for the rows of `items`."""
        out = np.zeros((len(lists.rows), self._width), np.float32)
        table_of, rows = table_at(self._tables, lists.timestamps), self._rows.take(numbers, mode="clip")
        for number in set(table_of.tolist()) - {-1}:
            table, own = self._tables[number], (table_of == number).nonzero()[0]
            columns = table["neighbours"], table["lifts"], table["factors"], table["trends"]
            _fill(own, lists, history, items, rows, self._liked, *columns, out)
        # One network serves both kinds of list, and may tell them apart.
        if self._schema.calibrated and Sampled in map(type, slates):
            out[:, -1] = np.repeat([type(slate) is Sampled for slate in slates], np.diff(lists.starts))
        return out


@compiled()
def faded(touched: Ints, factors: Floats) -> tuple[Floats, Floats]:
    """For each fade, the weights of a history's rows (oldest first) and its vector. Row -1 adds nothing."""
    weights = np.zeros((len(_FADES), len(touched)), np.float32)
    vectors = np.zeros((len(_FADES), factors.shape[1]), np.float32)
    for at, fade in enumerate(_FADES):
        total = (1 - fade ** len(touched)) / (1 - fade)
        weight = max(total, 1.0) ** -0.75  # more touches say more, but not in proportion
        for touch in range(len(touched) - 1, -1, -1):
            if weight > 1e-4 and touched[touch] >= 0:
                weights[at, touch] = weight
                for column in range(factors.shape[1]):
                    vectors[at, column] += weight * factors[touched[touch], column]
            weight *= fade
    return weights, vectors


@register_jitable
def match(product: Any) -> Any:
    """A product of factors, on the scale of a logit."""
    return np.sign(product) * np.log1p(np.abs(product))


@compiled(fastmath=True)
def _fill(
    own: Ints,
    lists: Lists,
    history: History,
    items: Items,
    rows: Ints,
    liked: Ints,
    neighbours: Ints,
    lifts: Floats,
    factors: Floats,
    trends: Floats,
    out: Floats,
) -> None:
    fades, scratch = len(_FADES), np.zeros(items.token_count, np.int32)
    places = np.zeros(len(factors) + 1, np.int32)  # one more than where each candidate's lifts add up
    for at in own:
        _, all_touched, kinds = touches(at, lists, history, items, scratch)
        touched, count = np.empty(len(kinds), np.int64), 0
        for touch, kind in enumerate(kinds):
            touched[count] = rows[all_touched[touch]]
            count += liked[kind]
        weights, vectors = faded(touched[:count], factors)
        shown = range(lists.starts[at], lists.starts[at + 1])
        for place in shown:
            places[rows[lists.rows[place]]] = place + 1
        for touch, row in enumerate(touched[:count]):
            for slot in range(neighbours.shape[1] if row >= 0 else 0):
                place = places[neighbours[row, slot]]
                if place:
                    for fade in range(fades):
                        out[place - 1, fade] += weights[fade, touch] * lifts[row, slot]
        for place in shown:
            row = rows[lists.rows[place]]
            if row >= 0:
                for fade in range(fades):
                    product = 0.0
                    for column in range(factors.shape[1]):
                        product += vectors[fade, column] * factors[row, column]
                    out[place, fade], out[place, fades + fade] = out[places[row] - 1, fade], match(product)
                for column in range(trends.shape[1]):
                    out[place, 2 * fades + column] = trends[row, column]
        for place in shown:
            places[rows[lists.rows[place]]] = 0
