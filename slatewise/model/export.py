"""Traces the network into ONNX graphs, so that the model is written once and runs without PyTorch.

A trace freezes any size that passes through Python, as by `len`. The graphs hold no weights: they name them.
They take items as `sums` of their tokens' embeddings, which predictor.py makes.
"""

import io
import threading
import warnings
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.onnx import register_custom_op_symbolic  # type: ignore[attr-defined]

from slatewise.features import kernel
from slatewise.features.batch import Batch
from slatewise.features.schema import Floats, Schema
from slatewise.model.network import Network
from slatewise.slate import CONTEXT_SIZE

OPSET = 18
_OF_ITEMS = "item", "sums", "numbers", "tokens", "ranks", "features"
_SCORED = *_OF_ITEMS, "surfaces", "request_sums", "request_numbers", "clicks", "vectors"
_exporting = threading.Lock()  # the exporter keeps its state in globals


class _Graph(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    @torch.inference_mode()
    def run(self, **arrays: Any) -> list[Floats]:
        """In PyTorch."""
        return [one.numpy() for one in self(**{name: torch.tensor(own) for name, own in arrays.items()})]


class Encode(_Graph):
    def forward(
        self, item: Tensor, sums: Tensor, numbers: Tensor, rows: Tensor, positions: Tensor
    ) -> list[Tensor]:
        """The clicks' interest vectors."""
        return [self.network.encode(self.network.embed(item, sums, numbers), rows, positions)]


class Describe(_Graph):
    def forward(self, item: Tensor, sums: Tensor, numbers: Tensor, tokens: Tensor) -> list[Tensor]:
        """The items' embeddings, and the logarithms of what they earn."""
        return [self.network.embed(item, sums, numbers), self.network.value(item, tokens, numbers).log()]


class _OneList(Batch):
    """A list with a row for each display, on a grid of one line. What is of the list broadcasts.

    It has all the clicks, or else a row of zeros. So its `history` is only their number.
    """

    def displayed(self, of_items: Tensor) -> Tensor:
        return of_items

    def listed(self, of_lists: Tensor) -> Tensor:
        return of_lists

    def on_grid(self, of_displays: Tensor) -> Tensor:
        return of_displays[None]

    def off_grid(self, of_cells: Tensor) -> Tensor:
        return of_cells.squeeze(0)

    def clicked(self, of_clicks: Tensor) -> tuple[Tensor, None]:
        return of_clicks[None], None

    def click_counts(self) -> Tensor:
        return self.history


class Score(_Graph):
    def forward(self, *tensors: Tensor, **named: Tensor) -> list[Tensor]:
        """IMM's weights, then what to expect of each goal."""
        given = dict(zip(_SCORED, tensors, strict=False)) | named
        given |= {"request_tokens": given["request_sums"], "history": given["clicks"]}
        batch = _OneList._make(map(given.get, Batch._fields))
        items = self.network.embed(batch.item, given["sums"], batch.numbers)
        logits, weights = self.network.match(batch, items, given["vectors"])
        return [weights, *self.network.expected(batch, logits).values()]


def export(network: Network, schema: Schema) -> dict[str, bytes]:
    """Each graph by its name."""
    width, (tokens, numbers) = network.ids.shape[1], map(torch.tensor, schema.item.encode([{}] * 3))
    items = {"item": torch.zeros(3).long(), "sums": torch.zeros(3, width), "numbers": numbers}
    clicks = {name: torch.ones(2, 1 + CONTEXT_SIZE).int() for name in ("rows", "positions")}
    with torch.no_grad():
        [vectors] = Encode(network)(**items, **clicks)
    of_items = *items.values(), tokens, torch.ones(3).int(), torch.zeros(3, len(kernel.features(schema)))
    of_list = torch.zeros(1).int(), torch.zeros(1, width), torch.zeros(1, schema.request.number_width)
    scored = dict(zip(_SCORED, [*of_items, *of_list, torch.tensor([2.0]), vectors], strict=True))
    return {
        "encode": _trace(Encode(network), items | clicks),
        "describe": _trace(Describe(network), items | {"tokens": tokens}),
        "score": _trace(Score(network), scored),
    }


def _trace(graph: _Graph, example: dict[str, Tensor]) -> bytes:
    """By the TorchScript exporter. It takes a third of a second, and needs no other package."""
    free = {name: {0: "items"} for name in _OF_ITEMS}
    free |= {name: {0: "clicks"} for name in ("rows", "positions", "vectors")}
    file = io.BytesIO()
    with _exporting, warnings.catch_warnings(action="ignore"), torch.no_grad():
        register_custom_op_symbolic("aten::searchsorted", _searchsorted, OPSET)
        register_custom_op_symbolic("aten::asinh", lambda g, x: g.op("Asinh", x), OPSET)
        torch.onnx.export(
            graph.eval(),
            tuple(example.values()),
            file,  # type: ignore[arg-type]
            input_names=list(example),
            dynamic_axes={name: axes for name, axes in free.items() if name in example},
            opset_version=OPSET,
            dynamo=False,
            export_params=False,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
        )
    return _with_named_weights(onnx.load_from_string(file.getvalue()), graph)


def _with_named_weights(model: onnx.ModelProto, graph: _Graph) -> bytes:
    """Turns the weights from inputs into constants, whose values the runtime is given when it starts."""
    inputs = model.graph.input
    for at in reversed(range(len(inputs))):
        if inputs[at].name.startswith("network."):
            del inputs[at]
    for name, weight in graph.network.state_dict().items():
        constant = model.graph.initializer.add(name=f"network.{name}", dims=weight.shape)
        constant.data_type, constant.data_location = onnx.TensorProto.FLOAT, onnx.TensorProto.EXTERNAL
        constant.external_data.add(key="location", value=name)
    return bytes(model.SerializeToString())


def _searchsorted(g: Any, table: Any, values: Any, *_: Any) -> Any:
    """ONNX has no such operator, so count the entries that lie below each value: [K, Q], [K, R] -> [K, R]."""
    middle, last = (g.op("Constant", value_t=torch.tensor([axis])) for axis in (1, 2))
    below = g.op("Less", g.op("Unsqueeze", table, middle), g.op("Unsqueeze", values, last))
    return g.op("ReduceSum", g.op("Cast", below, to_i=onnx.TensorProto.INT64), last, keepdims_i=0)
