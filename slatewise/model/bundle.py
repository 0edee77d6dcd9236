"""A trained model on disk: JSON for its schema and sizes, safetensors for its weights, and no pickle."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
from safetensors.torch import load_file, save

from slatewise.errors import check_format
from slatewise.features.related import NO_TABLES
from slatewise.features.schema import Schema
from slatewise.features.tape import Table
from slatewise.model import format_1
from slatewise.model.network import Network, Sizes

FORMAT = 2


class _Format(msgspec.Struct):
    format: int


class _Description(_Format):
    schema: Schema
    sizes: Sizes
    window: int


@dataclass(frozen=True)
class Bundle:
    schema: Schema
    sizes: Sizes
    window: int  # the attribution window that its features were built with
    network: Network
    related: Table = field(default_factory=NO_TABLES.copy)  # the tables of related items

    def save(self, folder: Path) -> None:
        description = _Description(FORMAT, self.schema, self.sizes, self.window)
        (folder / "model.json").write_bytes(msgspec.json.encode(description))
        (folder / "weights.safetensors").write_bytes(save(self.network.state_dict()))
        np.save(folder / "related.npy", self.related, allow_pickle=False)

    @classmethod
    def load(cls, folder: Path) -> Bundle:
        text = (folder / "model.json").read_bytes()
        version = msgspec.json.decode(text, type=_Format).format
        check_format(f"the model in {folder}", version, FORMAT)
        weights = load_file(folder / "weights.safetensors")
        if version == 1:
            return cls(*format_1.migrate(text, weights))
        found = msgspec.json.decode(text, type=_Description)
        network = Network(found.schema, found.sizes)
        network.load_state_dict(weights)
        related = np.load(folder / "related.npy", "r") if found.schema.related_ids else NO_TABLES
        return cls(found.schema, found.sizes, found.window, network.eval(), related)
