"""How much an item earns when it earns anything: log-linear in its id, its attributes and its numbers.

Shapes: R items, K numbers, Q knots of a number.
"""

import numpy as np
import torch
from torch import Tensor, nn

from slatewise.features.schema import NUMBER_SCALE, Schema


class Value(nn.Module):
    ranks: Tensor
    knots: Tensor
    ids: Tensor
    tokens: Tensor
    numbers: Tensor
    base: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        fields = [field for field in schema.item.fields if field.knots]
        width = 1 + max((len(field.knots) for field in fields), default=1)
        ranks, knots = np.zeros((2, len(fields), width))
        for at, field in enumerate(fields):
            spare, least = width - len(field.knots), min(filter(None, map(abs, field.knots)), default=1)
            ranks[at] = [*field.ranks, *range(2, 2 + spare)]
            with np.errstate(over="ignore"):
                knots[at] = np.clip(np.pad(field.knots, (0, spare), "edge") / (least / 4), -1e15, 1e15)
        self.register_buffer("ranks", torch.tensor(ranks).float(), persistent=False)
        self.register_buffer("knots", torch.tensor(knots).float(), persistent=False)
        sizes = {"ids": len(schema.item_ids), "tokens": schema.item.token_count, "numbers": len(fields)}
        for name, size in (sizes | {"base": 1}).items():
            self.register_buffer(name, torch.zeros(size))

    def forward(self, item: Tensor, tokens: Tensor, numbers: Tensor) -> Tensor:
        """[R]."""
        own = self.ids[item * (item < len(self.ids))] + self.tokens[tokens].sum(-1)
        return (own + self.logarithms(numbers) @ self.numbers + self.base).exp()

    def logarithms(self, numbers: Tensor) -> Tensor:
        """[R, K]. The network reads a number as its rank, but revenue goes with the price itself."""
        rank = (numbers[:, : len(self.ranks)] / NUMBER_SCALE + 0.5).T.contiguous()
        upper = torch.searchsorted(self.ranks, rank).clamp(1, self.ranks.shape[1] - 1)
        (low, high), (least, most) = (
            (table.gather(1, upper - 1), table.gather(1, upper)) for table in (self.ranks, self.knots)
        )
        return least.lerp(most, ((rank - low) / (high - low)).clamp(0, 1)).asinh().T
