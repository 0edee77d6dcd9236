"""Sums of embeddings, with their gradient."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from slatewise.features.schema import Ints
from slatewise.model.token_sums import add_rows


def bag_sums(table: Tensor, tokens: Tensor) -> Tensor:
    """[T, D], [R, slots] -> [R, D]. Token 0 marks an empty slot. A graph is given the sums as its tokens."""
    if tokens.is_floating_point():
        return tokens
    if not table.is_cpu:
        return embedding(tokens.T, pad(table[1:], (0, 0, 1, 0))).sum(0)
    sums: Tensor = _BagSums.apply(table, tokens.numpy())
    return sums


class _BagSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, tokens: Ints) -> Tensor:
        context.tokens, context.shape = tokens, table.shape
        sums = table.new_zeros(len(tokens), table.shape[1])
        add_rows(tokens, table.detach().numpy(), sums.numpy(), False)
        return sums

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        table = gradients[0].new_zeros(context.shape)
        add_rows(context.tokens, table.numpy(), gradients[0].contiguous().numpy(), True)
        return table, None
