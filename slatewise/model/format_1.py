"""Opens a bundle of format 1, so that it gives the scores that it gave then."""

import msgspec
import torch
from msgspec import Struct
from msgspec.structs import replace
from torch import Tensor

from slatewise.features import kernel
from slatewise.features.batch import Batch, pick
from slatewise.features.schema import Columns, Field, Floats, Schema
from slatewise.model.network import Network, add_to_click
from slatewise.model.sizes import Sizes
from slatewise.names import normal_name, normal_value


class _Sizes(Struct):
    width: int
    tower: tuple[int, ...]
    contrast: float


class _Description(Struct):
    schema: Schema
    sizes: _Sizes
    window: int


class _Network(Network):
    """The article's form, and one more term from each clicked item less its neighbours' mean."""

    contrast: float

    def encode(self, items: Tensor, rows: Tensor, positions: Tensor) -> Tensor:
        present = positions[:, 1:, None] > 0
        mean = (pick(items, rows[:, 1:]) * present).sum(1) / present.sum(1).clamp(min=1)
        return torch.cat([super().encode(items, rows, positions), pick(items, rows[:, 0]) - mean], -1)

    def match(self, batch: Batch, items: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        interests, contrasts = vectors.chunk(2, -1)
        logits, weights = super().match(batch, items, interests)
        taste = batch.clicked(contrasts)[0].sum(1, keepdim=True)
        term = batch.off_grid((batch.on_grid(batch.displayed(items)) * taste).sum(-1))
        term = term * batch.listed((batch.click_counts() + 3).rsqrt())
        return add_to_click(logits, self.contrast * term), weights


def migrate(text: bytes, weights: dict[str, Floats]) -> tuple[Schema, Sizes, int, Network]:
    found = msgspec.json.decode(text, type=_Description)
    schema = kernel.with_blocks(_respelt(found.schema), ["habits"])
    sizes = Sizes(found.sizes.width, found.sizes.tower, residual=False)
    network = _Network(schema, sizes)
    network.contrast = found.sizes.contrast
    renamed = {
        name.replace("position_bias.", "position."): torch.tensor(one) for name, one in weights.items()
    }
    one_head = {name: renamed[name][..., None] for name in ("tower.output", "wide", "base", "calibration")}
    network.load_state_dict(network.state_dict() | renamed | one_head)
    return schema, sizes, found.window, network.eval()


def _respelt(schema: Schema) -> Schema:
    """Format 1 kept names and text as they were sent. Fields that now share a name read the same value."""

    def of_request(field: Field) -> Field:
        if field.name == "surface":
            return replace(field, values=list(map(normal_name, field.values)))
        scope, name = field.name.split(".", 1)
        return replace(field, name=f"{scope}.{normal_name(name)}", values=normal_value(field.values))

    item = [
        replace(one, name=normal_name(one.name), values=normal_value(one.values))
        for one in schema.item.fields
    ]
    return replace(
        schema,
        item=Columns(item),
        request=Columns(list(map(of_request, schema.request.fields))),
        surfaces=list(map(normal_name, schema.surfaces)),
        per_display=list(map(normal_name, schema.per_display)),
    )
