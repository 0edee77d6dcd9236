"""The features of displayed items, block by block. Training and serving both call `compute`."""

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from slatewise.features import matches, rates, related
from slatewise.features.arrays import Feature, History, Items, Lists
from slatewise.features.blocks import actions, candidates, habits, order, visit
from slatewise.features.schema import Floats, Schema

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
    parts: list[Floats | str] = [*everyones, *schema.blocks, *matched]
    size = len(lists.rows)
    widths = [schema.blocks[part] if isinstance(part, str) else part.shape[1] for part in parts]
    # With a single row the columns would count as contiguous, and each block be compiled a second time.
    out, end = np.zeros((max(size, 2), sum(widths)), np.float32), 0
    for part, width in zip(parts, widths, strict=True):
        columns = out[:, end : (end := end + width)]
        if not isinstance(part, str):
            columns[:size] = part
        elif width:
            BLOCKS[part].fill(lists, history, items, columns)
    return out[:size]


def with_blocks(schema: Schema, names: Iterable[str] = BLOCKS) -> Schema:
    return replace(schema, blocks={name: len(BLOCKS[name].names(schema)) for name in names})
