"""The features of displayed items, block by block. Training and serving both call `compute`."""

from collections.abc import Iterable
from functools import cache

import numpy as np
from msgspec.structs import replace

from slatewise.features import matches, rates, related
from slatewise.features.arrays import Feature, History, Items, Lists
from slatewise.features.blocks import actions, candidates, habits, order, visit
from slatewise.features.compiled import compiled
from slatewise.features.schema import Floats, Ints, Schema

BLOCKS = {"habits": habits, "actions": actions, "visit": visit, "candidates": candidates, "order": order}


def features(schema: Schema) -> list[Feature]:
    """The columns that `compute` gives: everyone's rates and choices, the schema's blocks, then matches."""
    blocks = [one for block in schema.blocks for one in BLOCKS[block].names(schema)]
    return rates.names(schema) + related.names(schema) + blocks + matches.names(schema)


def compute(
    schema: Schema,
    everyones: list[Floats],
    lists: Lists,
    history: History,
    items: Items,
    matched: list[Floats],
) -> Floats:
    """A row for each item of each list. The blocks write into it, between the columns that are given."""
    first = sum(part.shape[1] for part in everyones)
    end = first + sum(schema.blocks.values())
    out = np.zeros((len(lists.rows), end + sum(part.shape[1] for part in matched)), np.float32)
    for start, parts in (0, everyones), (end, matched):
        for part in parts:
            out[:, start : (start := start + part.shape[1])] = part
    _fill(lists, history, items, _spans(first, *schema.blocks.items()), out)
    return out


def with_blocks(schema: Schema, names: Iterable[str] = BLOCKS) -> Schema:
    return replace(schema, blocks={name: len(BLOCKS[name].names(schema)) for name in names})


@cache
def _spans(first: int, *widths: tuple[str, int]) -> Ints:
    """For each of `BLOCKS`, its first column and the one after its last. A model may lack some."""
    spans = {name: [0, 0] for name in BLOCKS}
    for name, width in widths:
        spans[name][:] = first, (first := first + width)  # fails for a block that this release lacks
    return np.array([*spans.values()])


@compiled()
def _fill(lists: Lists, history: History, items: Items, spans: Ints, out: Floats) -> None:
    """One call for all, since handing Numba the arrays takes as long as a block's work for a request."""
    columns = [out[:, start:end] for start, end in spans]
    if columns[0].size:
        habits.fill(lists, history, items, columns[0])
    if columns[1].size:
        actions.fill(lists, history, items, columns[1])
    if columns[2].size:
        visit.fill(lists, history, items, columns[2])
    if columns[3].size:
        candidates.fill(lists, history, items, columns[3])
    if columns[4].size:
        order.fill(lists, history, items, columns[4])
