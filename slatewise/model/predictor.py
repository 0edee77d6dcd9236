"""A bundle bound to the catalogue: encodes clicks for the stream and scores lists for requests."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
import torch

from slatewise.events import CLICK
from slatewise.features.batch import Batch, make_batch
from slatewise.features.catalog import Catalog
from slatewise.features.examples import Collector, click_table
from slatewise.features.rates import Rates, Timeline
from slatewise.features.schema import Floats
from slatewise.model.bundle import Bundle
from slatewise.model.factors import Blinds
from slatewise.objective import worth
from slatewise.slate import ClickContext, Slate
from slatewise.state import UserState

FACTORS = 5
_CLICKS_AT_ONCE = 2048


class Scores(NamedTuple):
    expected: dict[str, Floats]  # in the top slot: each goal's probability, and revenue if it was learned
    attention: Floats  # IMM's weights: a row per item, a column per click of the state


class Predictor:
    def __init__(self, bundle: Bundle, version: str, history: Iterable[pl.DataFrame]) -> None:
        self.bundle, self.version = bundle, version
        self.catalog = Catalog(bundle.schema, history, bundle.related)
        self.goals = [CLICK, *bundle.network.goals]
        self.rates: Rates
        self._no_vectors = self._encode([])  # every new user's

    def count(self, timeline: Timeline) -> None:
        """Take new counts. Scoring needs them; encoding does not."""
        self.rates = Rates(self.catalog, timeline)

    def set_precision(self, precision: Literal["fp32", "bf16"]) -> None:
        """Of the tower's products. Encoding stays in fp32, so stored vectors suit either."""
        self.bundle.network.tower.precision = torch.bfloat16 if precision == "bf16" else torch.float32

    def encode(self, clicks: Sequence[ClickContext]) -> Floats:
        """An interest vector for each click: PCAM, then FCFM."""
        return self._encode(clicks) if clicks else self._no_vectors

    @torch.inference_mode()
    def _encode(self, clicks: Sequence[ClickContext]) -> Floats:
        network = self.bundle.network
        parts = []
        for start in range(0, len(clicks) or 1, _CLICKS_AT_ONCE):
            items, rows, positions = click_table(self.catalog, clicks[start : start + _CLICKS_AT_ONCE])
            embedded = network.embed(*map(torch.from_numpy, (items.item, items.tokens, items.numbers)))
            parts.append(network.encode(embedded, torch.from_numpy(rows), torch.from_numpy(positions)))
        return torch.cat(parts).numpy()

    def score(self, state: UserState, vectors: Floats, slate: Slate) -> Scores:
        """IMM and the tower for one item or more, given this model's vectors of `state.clicks`."""
        return self._score(self._batch(state, slate), vectors)

    def factors(
        self, state: UserState, vectors: Floats, slate: Slate, weights: Mapping[str, float]
    ) -> list[list[tuple[str, str, float]]]:
        """For each item, the kind and name of what moved its objective most, and by how much."""
        batch, blinds = self._batch(state, slate), Blinds(self.bundle.schema)
        whole = worth(self._score(batch, vectors).expected, weights)
        effects = [
            whole - worth(self._score(less, vectors).expected, weights) for _, less in blinds.each(batch)
        ]
        kinds, names = zip(*blinds.factors, strict=True)
        return [
            [(kinds[at], names[at], float(own[at])) for at in np.argsort(-abs(own))[:FACTORS] if own[at]]
            for own in np.column_stack(effects)
        ]

    def _batch(self, state: UserState, slate: Slate) -> Batch:
        collector = Collector(self.catalog, self.bundle.window, contexts=False)
        collector.add(state, slate)
        return make_batch(collector.finish(self.rates), np.zeros(1, np.int64))

    @torch.inference_mode()
    def _score(self, batch: Batch, vectors: Floats) -> Scores:
        network = self.bundle.network
        items = network.embed(batch.item, batch.tokens, batch.numbers)
        logits, weights = network.match(batch, items, torch.tensor(vectors))
        attention = weights[0, :, : len(vectors)].float().numpy()[:, ::-1]
        return Scores({goal: one.numpy() for goal, one in network.expected(batch, logits).items()}, attention)
