"""The model: DCIN's modules between the item embeddings and the tower, and a head for each goal.

A goal has two heads, for an item that is clicked and for one that is not, so a rare goal shares what the
clicks teach: P(goal) = P(click) · P(goal | click) + P(no click) · P(goal | no click). The two differ only in
their base rate and calibration.

Shapes: R distinct items, C clicks, N displays, D the embedding width, G goals, H = 1 + 2G heads.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear, pad

from slatewise.events import CLICK
from slatewise.features import kernel
from slatewise.features.arrays import CHOSEN
from slatewise.features.batch import Batch, pick
from slatewise.features.schema import Columns, Schema
from slatewise.model.bags import bag_sums
from slatewise.model.dcin import FCFM, IMM, PCAM, weighted_sum
from slatewise.model.position import Position
from slatewise.model.sizes import Sizes
from slatewise.model.tower import Tower
from slatewise.model.value import Value
from slatewise.objective import REVENUE

FUSION = 0.1  # FCFM's weight beside the residual path
MATCH = 2.0  # the weight of the item's product with the user's interest


class FieldEmbedding(nn.Module):
    """The sum of the tokens' embeddings and a linear map of the numbers and vectors."""

    def __init__(self, columns: Columns, width: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(torch.randn(columns.token_count, width) * 0.01)
        self.numbers = nn.Parameter(torch.randn(columns.number_width, width) * 0.05)

    def forward(self, tokens: Tensor, numbers: Tensor) -> Tensor:
        return numbers @ self.numbers + bag_sums(self.tokens, tokens)


class Network(nn.Module):
    """`forward` gives the logits in the top slot, and `expected` what they promise once calibrated."""

    limits: Tensor
    center: Tensor
    spread: Tensor
    calibration: Tensor

    def __init__(self, schema: Schema, sizes: Sizes) -> None:
        super().__init__()
        width, self.residual = sizes.width, sizes.residual
        self.goals = [goal.name for goal in schema.goals]
        self.popularity = kernel.features(schema).index(CHOSEN) if schema.sampled else 0  # its column
        self.ids = nn.Parameter(torch.randn(len(schema.item_ids), width) * 0.01)
        self.item_fields = FieldEmbedding(schema.item, width)
        self.request_fields = FieldEmbedding(schema.request, width)
        self.pcam, self.fcfm, self.imm = PCAM(width), FCFM(width, width), IMM()
        if self.residual:
            nn.init.zeros_(self.pcam.query.weight)  # attention starts even
        rates = [schema.click_rate, *(goal.rates[side] for side in (0, 1) for goal in schema.goals)]
        dense, outputs = len(kernel.features(schema)) + schema.item.number_count, 1 + len(self.goals)
        self.tower = Tower(5 * width + dense, sizes.tower, outputs)
        # A straight path from the features, which starts as the smoothed click rate and carries a small log.
        self.wide = nn.Parameter(torch.eye(dense, outputs) * torch.eye(1, outputs))
        self.base = nn.Parameter(torch.tensor(rates).logit(1e-6))
        self.position, self.value = Position(schema), Value(schema)
        self.register_buffer("limits", torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, dense))
        self.register_buffer("center", torch.zeros(dense))
        self.register_buffer("spread", torch.ones(dense))
        self.register_buffer("calibration", torch.tensor([[1.0], [0.0]]).repeat(1, len(rates)))

    def forward(self, batch: Batch) -> Tensor:
        """[N, H]."""
        items = self.embed(batch.item, batch.tokens, batch.numbers)
        return self.match(batch, items, self.encode(items, batch.click_rows, batch.click_positions))[0]

    def embed(self, item: Tensor, tokens: Tensor, numbers: Tensor) -> Tensor:
        """[R, D]. An item without an id embedding of its own shares row 0."""
        fields: Tensor = self.item_fields(tokens, numbers)
        return embedding(item * (item < len(self.ids)), self.ids) + fields

    def encode(self, items: Tensor, rows: Tensor, positions: Tensor) -> Tensor:
        """The interest vectors [C, D] of clicks. They do not depend on the target, so they can be stored."""
        e_c, e_d, positions = pick(items, rows[:, 0]), pick(items, rows[:, 1:]), positions.long()
        scale = pick(_inverse_size(items), rows)  # one for each item, not for each of its displays
        x_c, v, alpha = self.pcam(e_c * scale[:, 0], positions[:, 0], e_d * scale[:, 1:], positions[:, 1:])
        return self.interest(self.fcfm(x_c, v), e_c, e_d, alpha)

    def interest(self, fused: Tensor, e_c: Tensor, e_d: Tensor, alpha: Tensor) -> Tensor:
        """The residual is the clicked item less the neighbours that PCAM says it was chosen over."""
        return e_c - weighted_sum(alpha, e_d) + FUSION * fused if self.residual else fused

    def match(self, batch: Batch, items: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The logits [N, H], and IMM's weights on the grid. A request needs no more than this."""
        e_t, (interests, present) = batch.displayed(items), batch.clicked(vectors)
        targets = batch.on_grid(e_t)  # sharper attention would bias the short path towards the target
        matched, weights = self.imm(targets if self.residual else unit(targets), interests, present)
        return self.score(batch, e_t, batch.off_grid(matched)), weights

    def score(self, batch: Batch, e_t: Tensor, user: Tensor) -> Tensor:
        """The tower, given each display's embedding and the user's interest in it: [N, D] twice -> [N, H]."""
        request = batch.listed(self.request_fields(batch.request_tokens, batch.request_numbers))
        dense, fit = self.dense(batch).sub_(self.center), user * e_t
        learned = torch.cat([e_t, user, fit, request.expand_as(e_t), request * e_t], -1)
        # With the weights laid out this way, their gradient takes a quarter of the time.
        outputs = self.tower(learned, dense, self.spread) + linear(dense, self.wide.T.contiguous())
        logits = (torch.cat([outputs, outputs[:, 1:]], 1) if self.goals else outputs) + self.base
        click = self.position.merit(batch.listed(batch.surfaces), batch.ranks)
        if self.residual:
            # IMM averages, so it cannot tell one click from fifty alike. This factor grows with the evidence.
            clicks = batch.click_counts()
            click = click + MATCH * fit.sum(-1) * batch.listed(clicks * (clicks + 3).rsqrt())
        return add_to_click(logits, click)

    def dense(self, batch: Batch) -> Tensor:
        numbers = batch.numbers[:, : len(self.center) - int(batch.features.shape[1])]  # without the vectors
        return torch.cat([batch.features, batch.displayed(numbers)], -1).clamp_(*self.limits)

    def placed(self, batch: Batch, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The logits [N, H] in the slots shown, and the chance [N] that each slot was seen."""
        surfaces = batch.listed(batch.surfaces)
        bias = self.position.bias(surfaces, batch.positions) * (batch.ranks == 0)
        return add_to_click(logits, bias), self.position.seen(surfaces, batch.positions)

    def chances(self, logits: Tensor, seen: Tensor | float = 1.0) -> dict[str, Tensor]:
        """Each goal's calibrated probability."""
        # ONNX Runtime's own sigmoid moves in steps of 3e-8, which would tie the small scores of a catalogue.
        heads = (1 / (1 + (logits * -self.calibration[0] - self.calibration[1]).exp())).T
        click, count = heads[0] * seen, len(self.goals)
        goals = click * heads[1 : 1 + count] + (1 - click) * seen * heads[1 + count :] if count else ()
        return dict(zip([CLICK, *self.goals], [click, *goals], strict=True))

    def expected(self, batch: Batch, logits: Tensor) -> dict[str, Tensor]:
        """As `chances` in the top slot, but `revenue` is the amount to expect."""
        expected = self.chances(logits)
        if REVENUE in expected:
            amounts = batch.displayed(self.value(batch.item, batch.tokens, batch.numbers))
            expected[REVENUE] = expected[REVENUE] * amounts
        return expected


def add_to_click(logits: Tensor, term: Tensor) -> Tensor:
    others = int(logits.shape[1]) - 1  # a constant in a trace
    return logits + (pad(term[:, None], (0, others)) if others else term[:, None])


def unit(embeddings: Tensor) -> Tensor:
    """Scaled to a mean square of 1. Decayed embeddings are so small that attention over them is flat."""
    return embeddings * _inverse_size(embeddings)


def _inverse_size(embeddings: Tensor) -> Tensor:
    return (embeddings.square().mean(-1, keepdim=True) + 1e-4).rsqrt()
