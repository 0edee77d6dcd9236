"""A trained model on disk, with no pickle: JSON for its schema, safetensors for its weights, and ONNX graphs.

PyTorch takes seconds and hundreds of megabytes to import, so only what needs the `network` itself loads it.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from safetensors.numpy import load_file, save

from slatewise.errors import check_format
from slatewise.features.related import NO_TABLES
from slatewise.features.schema import Floats, Schema
from slatewise.features.tape import Table
from slatewise.model.sizes import Sizes

if TYPE_CHECKING:
    from slatewise.model.network import Network

FORMAT = 3  # 2 differs only in its graphs, which are traced again from the weights


class _Format(msgspec.Struct):
    format: int


class _Description(_Format):
    schema: Schema
    sizes: Sizes
    window: int


@dataclass
class Bundle:
    schema: Schema
    sizes: Sizes
    window: int  # the attribution window that its features were built with
    weights: dict[str, Floats]  # the network and the graphs share this memory
    related: Table  # the tables of related items

    @classmethod
    def of(
        cls, schema: Schema, sizes: Sizes, window: int, network: Network, related: Table = NO_TABLES
    ) -> Bundle:
        weights = {name: one.contiguous().numpy() for name, one in network.cpu().state_dict().items()}
        bundle = cls(schema, sizes, window, weights, related)
        bundle.network = network
        return bundle

    @cached_property
    def network(self) -> Network:
        import torch

        from slatewise.model.network import Network

        network = Network(self.schema, self.sizes)
        state = {name: torch.from_numpy(one) for name, one in self.weights.items()}
        network.load_state_dict(state, assign=True)
        return network.eval()

    @cached_property
    def graphs(self) -> dict[str, bytes]:
        from slatewise.model.export import export

        return export(self.network, self.schema)

    def save(self, folder: Path) -> None:
        description = _Description(FORMAT, self.schema, self.sizes, self.window)
        (folder / "model.json").write_bytes(msgspec.json.encode(description))
        (folder / "weights.safetensors").write_bytes(save(self.weights))
        np.save(folder / "related.npy", self.related, allow_pickle=False)
        for name, graph in self.graphs.items():
            (folder / f"{name}.onnx").write_bytes(graph)

    @classmethod
    def load(cls, folder: Path) -> Bundle:
        text = (folder / "model.json").read_bytes()
        version = msgspec.json.decode(text, type=_Format).format
        check_format(f"the model in {folder}", version, FORMAT)
        weights = load_file(folder / "weights.safetensors")
        if version == 1:
            from slatewise.model import format_1

            return cls.of(*format_1.migrate(text, weights))
        found = msgspec.json.decode(text, type=_Description)
        related = np.load(folder / "related.npy", "r") if found.schema.related_ids else NO_TABLES
        bundle = cls(found.schema, found.sizes, found.window, weights, related)
        if version == FORMAT:
            bundle.graphs = {path.stem: path.read_bytes() for path in folder.glob("*.onnx")}
        return bundle
