"""The models of the DCIN article's table, in brief. All share the product's inputs, embeddings and tower.

Each differs only in how it turns a user's clicks into the interest U that the tower reads.
Shapes: L lines of W targets, H clicks in a history (newest first), K items on a page, D embedding width.
"""

from typing import NamedTuple

import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.nn.functional import embedding, pad

from slatewise.features.batch import Batch, pick
from slatewise.features.schema import Schema
from slatewise.model.dcin import IMM, masked_softmax
from slatewise.model.network import FieldEmbedding, Network, add_to_click
from slatewise.model.sizes import Sizes

SHORT = 10
attend = IMM()  # dot-product attention: (queries, values, present) -> (sums, weights)


class Past(NamedTuple):
    items: Tensor  # the embedding table that `pages` points into
    pages: Tensor  # [L, H, K] each click, then its context
    shown: Tensor  # [L, H, K] false for padding

    def clicks(self) -> tuple[Tensor, Tensor]:
        """[L, H, D], zero for padding, and which are present."""
        return pick(self.items, self.pages[..., 0]) * self.shown[..., :1], self.shown[..., 0]

    def short_pages(self) -> tuple[Tensor, Tensor, Tensor]:
        """The newest pages' embeddings, which of their items were shown, and which the user has clicked."""
        pages = self.pages[:, :SHORT]
        clicks = torch.zeros(len(pages), len(self.items)).scatter_add(
            1, self.pages[..., 0], self.shown[..., 0].float()
        )
        return (
            pick(self.items, pages),
            self.shown[:, :SHORT],
            clicks.gather(1, pages.flatten(1)).view_as(pages) > 0,
        )


class Rival(Network):
    short_path = False  # from the product of U and the target to the score, as the default model has

    def __init__(self, schema: Schema, sizes: Sizes) -> None:
        super().__init__(schema, replace(sizes, residual=self.short_path))
        del self.pcam, self.fcfm
        self.build(schema, sizes.width)

    def build(self, schema: Schema, width: int) -> None:
        raise NotImplementedError

    def summarize(self, targets: Tensor, past: Past) -> Tensor:
        """[L, W, D] -> U [L, W, D]."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        items = self.embed(batch.item, batch.tokens, batch.numbers)
        e_t, history = batch.displayed(items), batch.history_lines() + 1
        pages, positions = (
            pad(one, (0, 0, 1, 0))[history] for one in (batch.click_rows, batch.click_positions)
        )
        user = self.summarize(batch.on_grid(e_t), Past(items, pages, positions > 0))
        return self.score(batch, e_t, batch.off_grid(user))


class WideAndDeep(Rival):
    """The mean of the clicks, and a linear term for each of the item's values."""

    def build(self, schema: Schema, width: int) -> None:
        self.linear = FieldEmbedding(schema.item, 1)

    def summarize(self, targets: Tensor, past: Past) -> Tensor:
        clicks, present = past.clicks()
        return (clicks.sum(1) / present.sum(1, keepdim=True).clamp(min=1))[:, None].expand_as(targets)

    def score(self, batch: Batch, e_t: Tensor, user: Tensor) -> Tensor:
        linear = batch.displayed(self.linear(batch.tokens, batch.numbers))[:, 0]
        return add_to_click(super().score(batch, e_t, user), linear)


class DeepFM(WideAndDeep):
    """Adds the dot product of each pair among the item's id, its fields, the request and the clicks."""

    def score(self, batch: Batch, e_t: Tensor, user: Tensor) -> Tensor:
        fields = batch.displayed(self.item_fields(batch.tokens, batch.numbers))
        request = batch.listed(self.request_fields(batch.request_tokens, batch.request_numbers))
        pairs = (e_t - fields) * fields + e_t * (user + request) + user * request
        return add_to_click(super().score(batch, e_t, user), pairs.sum(-1))


class DIN(Rival):
    """Weighs each click by an MLP over the click, the target and their product."""

    def build(self, schema: Schema, width: int) -> None:
        self.click, self.target, self.product = (nn.Linear(width, width) for _ in range(3))
        self.weight = nn.Linear(width, 1)

    def weights(self, targets: Tensor, clicks: Tensor, present: Tensor) -> Tensor:
        """[L, W, H]. The MLP runs only where a click is present."""
        line = present.nonzero()[:, 0]
        e_c, e_t = clicks[present][:, None], targets.index_select(0, line)
        hidden = self.click(e_c) + self.target(targets).index_select(0, line) + self.product(e_t * e_c)
        scores = targets.new_zeros(*present.shape, targets.shape[1])
        scores[present] = self.weight(hidden.relu())[..., 0].float()
        return masked_softmax(scores.mT, present[:, None])

    def summarize(self, targets: Tensor, past: Past) -> Tensor:
        clicks, present = past.clicks()
        return self.weights(targets, clicks, present) @ clicks


class ShortPathDIN(DIN):
    short_path = True


class DIEN(Rival):
    """A GRU over the clicks, then one whose update gate is scaled by attention. No auxiliary loss."""

    def build(self, schema: Schema, width: int) -> None:
        # Without biases its state stays zero through the padding, which comes first.
        self.extractor = nn.GRU(width, width, bias=False, batch_first=True)
        self.query = nn.Linear(width, width, bias=False)
        self.from_input, self.from_state = nn.Linear(width, 3 * width), nn.Linear(width, 3 * width)

    def summarize(self, targets: Tensor, past: Past) -> Tensor:
        clicks, present = (one.flip(1) for one in past.clicks())
        interests, _ = self.extractor(clicks)
        _, weights = attend(self.query(targets), interests, present)
        state = torch.zeros_like(targets)
        steps = self.from_input(interests)[:, :, None].unbind(1)
        for given, weight in zip(steps, weights[..., None].unbind(2), strict=True):
            kept, width = self.from_state(state), state.shape[-1]
            (given_gates, given_new), (kept_gates, kept_new) = (
                given.split(2 * width, -1),
                kept.split(2 * width, -1),
            )
            reset, update = (given_gates + kept_gates).sigmoid().chunk(2, -1)
            state = state.lerp(given_new.addcmul(reset, kept_new).tanh(), weight * update)
        return state


class DFN(Rival):
    """Attends to the clicks and, apart, to the skipped items: once from the target, once from the clicks."""

    def build(self, schema: Schema, width: int) -> None:
        self.queries = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.merge = nn.Linear(3 * width, width)

    def summarize(self, targets: Tensor, past: Past) -> Tensor:
        pages, shown, clicked = (one.flatten(1, 2) for one in past.short_pages())
        liked, _ = attend(self.queries[0](targets), *past.clicks())
        skipped, _ = attend(self.queries[1](targets), pages, shown & ~clicked)
        distilled, _ = attend(self.queries[2](liked), pages, shown & ~clicked)
        interest: Tensor = liked + self.merge(torch.cat([liked, skipped, distilled], -1))
        return interest


class RACP(Rival):
    """Attends within each of ten pages, marked with their feedback, while a GRU carries the query back."""

    def build(self, schema: Schema, width: int) -> None:
        self.feedback = nn.Parameter(torch.stack([-torch.ones(width), torch.ones(width)]))
        self.salience = nn.Parameter(torch.tensor(2.0))
        self.backtrack, self.page_weight = nn.GRUCell(width, width), nn.Linear(2 * width, 1)

    def summarize(self, targets: Tensor, past: Past) -> Tensor:
        pages, shown, clicked = past.short_pages()
        marked, query, summaries = pages * embedding(clicked.long(), self.feedback), targets, []
        for page, present, hit in zip(marked.unbind(1), shown.unbind(1), clicked.unbind(1), strict=True):
            scores = query @ page.mT + self.salience * hit[:, None]
            summaries.append(masked_softmax(scores, present[:, None]) @ page)
            query = self.backtrack(summaries[-1].flatten(0, 1), query.flatten(0, 1)).view_as(targets)
        stacked = torch.stack(summaries, 2)
        scores = self.page_weight(torch.cat([stacked, stacked * targets[:, :, None]], -1))[..., 0]
        return (masked_softmax(scores, shown[:, None, :, 0])[..., None] * stacked).sum(2)


class DCIN(Network):
    """As the article has it."""

    def __init__(self, schema: Schema, sizes: Sizes) -> None:
        super().__init__(schema, replace(sizes, residual=False))


class Short(DCIN):
    """On the newest ten clicks."""

    def forward(self, batch: Batch) -> Tensor:
        return super().forward(batch._replace(history=batch.history[:, :SHORT]))


class ShortWithoutPositions(Short):
    def encode(self, items: Tensor, rows: Tensor, positions: Tensor) -> Tensor:
        return super().encode(items, rows, positions.clamp(max=1))


class ShortWithoutFCFM(Short):
    """I = v, with W_V projecting to the width of an interest vector."""

    def __init__(self, schema: Schema, sizes: Sizes) -> None:
        super().__init__(schema, sizes)
        self.pcam.value = nn.Linear(sizes.width, sizes.width, bias=False)
        del self.fcfm
        self.fcfm = lambda x_c, v: v


class WithoutNeighbours(Network):
    def encode(self, items: Tensor, rows: Tensor, positions: Tensor) -> Tensor:
        return super().encode(items, rows[:, :1], positions[:, :1])


MODELS: dict[str, type[Network]] = {
    "Wide&Deep": WideAndDeep,
    "DeepFM": DeepFM,
    "DIN": DIN,
    "DIEN": DIEN,
    "DFN": DFN,
    "RACP": RACP,
    "DCIN (short)": Short,
    "DCIN": DCIN,
    "DCIN (short), no positions": ShortWithoutPositions,
    "DCIN (short), no FCFM": ShortWithoutFCFM,
    "DIN with the short path": ShortPathDIN,
    "Our DCIN without neighbours": WithoutNeighbours,
    "Our DCIN": Network,
}
