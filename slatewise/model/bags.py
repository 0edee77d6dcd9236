"""Sums of embeddings. On a CPU PyTorch's own take several times as long, mostly in the backward pass."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.nn.functional import embedding, pad

from slatewise.features.batch import is_tracing
from slatewise.features.schema import Floats, Ints


def bag_sums(table: Tensor, tokens: Tensor) -> Tensor:
    """[T, D], [R, slots] -> [R, D]. Token 0 marks an empty slot."""
    if is_tracing() or not table.is_cpu:
        return embedding(tokens.T, pad(table[1:], (0, 0, 1, 0))).sum(0)
    sums: Tensor = _BagSums.apply(table, tokens.numpy())
    return sums


class _BagSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, tokens: Ints) -> Tensor:
        context.tokens, context.shape = tokens, table.shape
        sums = table.new_zeros(len(tokens), table.shape[1])
        _add(tokens, table.detach().numpy(), sums.numpy(), False)
        return sums

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        table = gradients[0].new_zeros(context.shape)
        _add(context.tokens, table.numpy(), gradients[0].contiguous().numpy(), True)
        return table, None


@njit(cache=True, nogil=True)
def _add(tokens: Ints, table: Floats, rows: Floats, to_table: bool) -> None:
    for row in range(len(tokens)):
        for slot in range(tokens.shape[1]):
            token = np.uint32(tokens[row, slot])
            if token > 0:
                source, target = (rows[row], table[token]) if to_table else (table[token], rows[row])
                for column in range(len(source)):
                    target[column] += source[column]
