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

    def forward(self, learned: Tensor, given: Tensor) -> Tensor:
        """[N, heads], from inputs of which only the first kind needs a gradient."""
        if is_tracing():
            hidden = torch.cat([learned, given], -1)
            for layer in self.layers:
                hidden = layer(hidden).relu()
            return hidden @ self.output
        hidden, beside, rows = learned.to(self.precision), [given.to(self.precision)], len(learned)
        if hidden.is_cpu and ONEDNN:
            # oneDNN compiles a kernel for each shape, so sizes are rounded up to a few per doubling.
            spare = -rows % max(_ROW_STEP, 2 ** rows.bit_length() // 64)
            hidden, *beside = (pad(one, (0, 0, 0, spare)) for one in (hidden, *beside))
        for layer in self.layers:
            weight, bias = (part.to(self.precision) for part in layer.parameters())
            hidden, beside = _Layer.apply(weight, bias, hidden, *beside), []
        return hidden[:rows].float() @ self.output


class _Layer(torch.autograd.Function):
    """relu([x ; given] Wᵀ + b). Autograd would also work out a gradient for what is given."""

    @staticmethod
    def forward(context: Any, weight: Tensor, bias: Tensor, x: Tensor, *given: Tensor) -> Tensor:
        whole = torch.cat([x, *given], 1) if given else x
        y = _product(whole, weight, bias, "relu")
        context.save_for_backward(whole, weight[:, : x.shape[1]], y)
        return y

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        whole, of_x, y = context.saved_tensors
        gradient = torch.ops.aten.threshold_backward(gradients[0], y, 0)
        return _product(gradient.T, whole.T), gradient.sum(0), _product(gradient, of_x.contiguous().T), None


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    if x.is_cpu and ONEDNN:
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, then, [], "")
        return y
    return linear(x, weight, bias).relu_() if then == "relu" else linear(x, weight, bias)
