"""Some lists of a set of examples, as tensors."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from slatewise.features.examples import Examples
from slatewise.features.schema import Ints


class Batch(NamedTuple):
    """The tables of Examples, cut down to what some lists refer to. Each click and item is there once."""

    item: Tensor
    tokens: Tensor
    numbers: Tensor
    click_rows: Tensor
    click_positions: Tensor
    surfaces: Tensor
    request_tokens: Tensor
    request_numbers: Tensor
    history: Tensor
    rows: Tensor
    positions: Tensor
    ranks: Tensor
    features: Tensor
    list_of: Tensor  # each display's list
    # Attention runs on a grid of equal lines. A long list takes several, so padding at most doubles it.
    grid: Tensor  # the display in each cell; padding repeats one
    cells: Tensor  # each display's cell, counted across lines

    def to(self, device: torch.device) -> Batch:
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))

    def displayed(self, of_items: Tensor) -> Tensor:
        """Each display's item's row."""
        return pick(of_items, self.rows)

    def listed(self, of_lists: Tensor) -> Tensor:
        """Each display's list's row."""
        return pick(of_lists, self.list_of)

    def on_grid(self, of_displays: Tensor) -> Tensor:
        return pick(of_displays, self.grid)

    def off_grid(self, of_cells: Tensor) -> Tensor:
        return pick(of_cells.flatten(0, 1), self.cells)

    def history_lines(self) -> Tensor:
        """For each line of the grid, its list's history."""
        return self.history[self.list_of[self.grid[:, 0]]]

    def clicked(self, of_clicks: Tensor) -> tuple[Tensor, Tensor | None]:
        """For each line of the grid, the rows of its user's clicks, and which of them are present."""
        history = self.history_lines()
        return pick(pad(of_clicks, (0, 0, 1, 0)), history + 1), history >= 0

    def click_counts(self) -> Tensor:
        """How many clicks each list's history has."""
        return (self.history >= 0).sum(1)


def is_tracing() -> bool:
    """Whether an export is the caller. It needs plain operators, and no size that passes through Python."""
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def pick(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, with a backward pass several times faster than indexing has."""
    if is_tracing():
        return embedding(rows, table)
    return table.index_select(0, rows.flatten()).view(*rows.shape, *table.shape[1:])


def displays_of(examples: Examples, lists: Ints) -> Ints:
    lengths = examples.starts[lists + 1] - examples.starts[lists]
    displays: Ints = np.arange(lengths.sum()) + (examples.starts[lists + 1] - lengths.cumsum()).repeat(
        lengths
    )
    return displays


def make_batch(examples: Examples, lists: Ints) -> Batch:
    displays, history = displays_of(examples, lists), examples.history[lists]
    history = history[:, : max(1, (history >= 0).sum(1).max())]
    clicks, click_number = _keep(len(examples.click_rows), history[history >= 0])
    rows, click_rows = examples.rows[displays], examples.click_rows[clicks]
    items, item_number = _keep(len(examples.item), rows, click_rows)

    lengths = examples.starts[lists + 1] - examples.starts[lists]
    width = -(-len(displays) // len(lists))
    padding = -lengths % width
    cells = np.arange(len(displays)) + (padding.cumsum() - padding).repeat(lengths)
    grid = np.zeros(len(displays) + padding.sum(), np.int64)
    grid[cells] = np.arange(len(displays))

    arrays = (
        examples.item[items],
        examples.tokens[items],
        examples.numbers[items],
        item_number[click_rows],
        examples.click_positions[clicks],
        examples.surfaces[lists],
        examples.request_tokens[lists],
        examples.request_numbers[lists],
        click_number[history],
        item_number[rows],
        examples.positions[displays],
        examples.ranks[displays],
        examples.features[displays],
        np.arange(len(lists)).repeat(lengths),
        grid.reshape(-1, width),
        cells,
    )
    return Batch(*map(torch.from_numpy, arrays))


def _keep(size: int, *used: Ints) -> tuple[Ints, Ints]:
    """The rows of a table that are used, and each row's new number. -1 stays -1."""
    wanted = np.zeros(size, bool)
    for rows in used:
        wanted[rows] = True
    kept = np.flatnonzero(wanted)
    number = np.empty(size + 1, np.int64)
    number[kept], number[-1] = np.arange(len(kept)), -1
    return kept, number
