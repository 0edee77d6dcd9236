"""The tower: ReLU layers down to a logit for each head. Most of the model's arithmetic is here."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

_ROW_STEP = 8
# PyTorch hands fp32 products to MKL, which leaves AMD's AVX-512 unused and so runs at half oneDNN's speed.
# Without AVX-512 MKL is the faster, and oneDNN has no bf16.
ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512"


def is_tracing() -> bool:
    """Whether export.py is the caller. It needs plain operators, and no size that passes through Python."""
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


class Tower(nn.Module):
    def __init__(self, inputs: int, widths: Sequence[int], heads: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*sides) for sides in pairwise([inputs, *widths]))
        self.output = nn.Parameter(torch.randn(widths[-1], heads) / (3 * widths[-1]) ** 0.5)
        self.precision = torch.float32  # of the layers' products; the weights stay in fp32

    def forward(self, inputs: Tensor) -> Tensor:
        """[N, inputs] -> [N, heads]."""
        if is_tracing():
            for layer in self.layers:
                inputs = layer(inputs).relu()
            return inputs @ self.output
        # oneDNN compiles a kernel for each shape, so sizes are rounded up to a few per doubling.
        step = max(_ROW_STEP, 2 ** len(inputs).bit_length() // 64)
        hidden = pad(inputs.to(self.precision), (0, 0, 0, -len(inputs) % step))
        for layer in self.layers:
            weight, bias = (part.to(self.precision) for part in layer.parameters())
            if hidden.is_cpu and ONEDNN:
                hidden = _OneDnnLayer.apply(hidden, weight, bias)
            else:
                hidden = linear(hidden, weight, bias).relu_()
        return hidden[: len(inputs)].float() @ self.output


class _OneDnnLayer(torch.autograd.Function):
    """relu(x Wᵀ + b)."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        y = _product(x, weight, bias, "relu")
        context.save_for_backward(x, weight, y)
        return y

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight, y = context.saved_tensors
        gradient = torch.ops.aten.threshold_backward(gradients[0], y, 0)
        return _product(gradient, weight.T), _product(gradient.T, x.T), gradient.sum(0)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, then, [], "")
    return y
