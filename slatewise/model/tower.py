"""The tower: ReLU layers down to a logit for each head. Most of the model's arithmetic is here."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from slatewise.features.batch import is_tracing

_ROW_STEP = 8
# PyTorch hands fp32 products to MKL, which leaves AMD's AVX-512 unused and so runs at half oneDNN's speed.
# Without AVX-512 MKL is the faster, and oneDNN has no bf16.
ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512"


class Tower(nn.Module):
    def __init__(self, inputs: int, widths: Sequence[int], heads: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*sides) for sides in pairwise([inputs, *widths]))
        self.output = nn.Parameter(torch.randn(widths[-1], heads) / (3 * widths[-1]) ** 0.5)
        self.precision = torch.float32  # of the layers' products; the weights stay in fp32

    def forward(self, learned: Tensor, given: Tensor, spread: Tensor) -> Tensor:
        """[N, heads], from [learned ; given / spread]. Only the first kind needs a gradient."""
        (first, bias), *others = (layer.parameters() for layer in self.layers)
        # There are far fewer weights than inputs, so the weights are cut and divided instead.
        weight, of_given = first[:, : -len(spread)], first[:, -len(spread) :] / spread
        if is_tracing():
            hidden = (linear(learned, weight, bias) + linear(given, of_given)).relu()
            for layer in others:
                hidden = linear(hidden, *layer).relu()
            return hidden @ self.output
        hidden, rows = learned, len(learned)
        if hidden.is_cpu and ONEDNN:
            # oneDNN compiles a kernel for each shape, so sizes are rounded up to a few per doubling.
            spare = -rows % max(_ROW_STEP, 2 ** rows.bit_length() // 64)
            hidden, given = (pad(one, (0, 0, 0, spare)) for one in (hidden, given))
        for parts in (weight, bias, given, of_given), *others:
            hidden = _Layer.apply(*(part.to(self.precision).contiguous() for part in (hidden, *parts)))
        return hidden[:rows].float() @ self.output


class _Layer(torch.autograd.Function):
    """relu(x Wᵀ + b), where the sum may also take `beside`: an input that needs no gradient, and its W."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, *beside: Tensor) -> Tensor:
        y = _product(x, weight, bias)
        y = (_add_product(y, *beside) if beside else y).relu_()
        context.save_for_backward(y, weight, x, *beside[:1])
        return y

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        y, weight, *inputs = context.saved_tensors
        gradient = gradients[0].contiguous()  # nothing else reads it, so it can be changed in place
        torch.ops.aten.threshold_backward.grad_input(gradient, y, 0, grad_input=gradient)
        of_weight, *of_other = (_product(gradient.T, one.T) for one in inputs)
        return _product(gradient, weight.T), of_weight, gradient.sum(0), None, *of_other


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.is_cpu and ONEDNN:
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
        return y
    return linear(x, weight, bias)


def _add_product(y: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    return y.add_(_product(x, weight)) if x.is_cpu and ONEDNN else y.addmm_(x, weight.T)
