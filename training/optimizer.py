"""AdamW, through PyTorch's function. Its classes import the compiler, which takes seconds."""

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
        self._groups = groups
        # Each weight's two moments, and its count of steps.
        self._states = [
            [(torch.zeros_like(one), torch.zeros_like(one), one.new_zeros(())) for one in group.weights]
            for group in groups
        ]

    def step(self) -> None:
        """Applies the gradients, and clears them."""
        for group, states in zip(self._groups, self._states, strict=True):
            pairs = zip(group.weights, states, strict=True)
            if moved := [(one, one.grad, *state) for one, state in pairs if one.grad is not None]:
                weights, gradients, means, squares, steps = map(list, zip(*moved, strict=True))
                adamw(
                    *(weights, gradients, means, squares, [], steps),
                    fused=True,
                    amsgrad=False,
                    beta1=0.9,
                    beta2=0.999,
                    lr=group.rate,
                    weight_decay=group.decay,
                    eps=1e-8,
                    maximize=False,
                )
                for one in weights:
                    one.grad = None
