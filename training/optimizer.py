"""AdamW, through PyTorch's function. Its classes import the compiler, which takes seconds."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class Group(NamedTuple):
    weights: list[Tensor]
    rate: float
    decay: float


class AdamW:
    def __init__(self, *groups: Group) -> None:
        self._groups = [group for group in groups if group.weights]
        # Each weight's two moments, and its count of steps.
        self._states = [
            [(torch.zeros_like(one), torch.zeros_like(one), one.new_zeros(())) for one in group.weights]
            for group in self._groups
        ]

    def step(self, gradients: Mapping[Tensor, Tensor]) -> None:
        """Takes each weight's gradient."""
        for group, states in zip(self._groups, self._states, strict=True):
            means, squares, steps = map(list, zip(*states, strict=True))
            adamw(
                *(group.weights, [gradients[one] for one in group.weights], means, squares, [], steps),
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=group.rate,
                weight_decay=group.decay,
                eps=1e-8,
                maximize=False,
            )
