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
    schema: Schema, everyones: Floats, lists: Lists, history: History, items: Items, matched: list[Floats]
) -> Floats:
    """A row for each item of each list."""
    blocks = [everyones]
    for name, width in schema.blocks.items():
        blocks.append(np.zeros((len(lists.rows), width), np.float32))
        BLOCKS[name].fill(lists, history, items, blocks[-1])
    return np.hstack(blocks + matched)


def with_blocks(schema: Schema, names: Iterable[str] = BLOCKS) -> Schema:
    return replace(schema, blocks={name: len(BLOCKS[name].names(schema)) for name in names})
