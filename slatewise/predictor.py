"""A bundle bound to the catalogue: encodes clicks for the stream and scores lists for requests."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
import torch

from slatewise.bundle import Bundle
from slatewise.features.batch import make_batch
from slatewise.features.catalog import Catalog
from slatewise.features.examples import Collector, click_table
from slatewise.features.rates import Rates
from slatewise.features.schema import Floats
from slatewise.slate import ClickContext, Slate
from slatewise.state import UserState

_CLICKS_AT_ONCE = 2048


class Scores(NamedTuple):
    expected: dict[str, Floats]  # in the top slot: each goal's probability, and revenue if it was learned
    attention: Floats  # IMM's weights: a row per item, a column per click of the state


class Predictor:
    def __init__(self, bundle: Bundle, version: str, versions: pl.DataFrame) -> None:
        self.bundle, self.version = bundle, version
        self.catalog = Catalog(bundle.schema, versions)
        self.rates: Rates

    def count(self, increments: Iterable[pl.DataFrame]) -> None:
        """Take new click counts. Scoring needs them; encoding does not."""
        self.rates = Rates(self.catalog, increments)

    def set_precision(self, precision: Literal["fp32", "bf16"]) -> None:
        """Of the tower's products. Encoding stays in fp32, so stored vectors suit either."""
        self.bundle.network.tower.precision = torch.bfloat16 if precision == "bf16" else torch.float32

    @torch.inference_mode()
    def encode(self, clicks: Sequence[ClickContext]) -> Floats:
        """An interest vector for each click: PCAM, then FCFM."""
        network = self.bundle.network
        vectors = np.empty((len(clicks), 2 * self.bundle.sizes.width), np.float32)
        for start in range(0, len(clicks), _CLICKS_AT_ONCE):
            part = slice(start, start + _CLICKS_AT_ONCE)
            items, rows, positions = click_table(self.catalog, clicks[part])
            embedded = network.embed(*map(torch.from_numpy, items))
            vectors[part] = network.encode(embedded, torch.from_numpy(rows), torch.from_numpy(positions))
        return vectors

    @torch.inference_mode()
    def score(self, state: UserState, vectors: Floats, slate: Slate) -> Scores:
        """IMM and the tower for one item or more, given this model's vectors of `state.clicks`."""
        network = self.bundle.network
        collector = Collector(self.catalog, self.bundle.window, contexts=False)
        collector.add(state, slate)
        batch = make_batch(collector.finish(self.rates), np.zeros(1, np.int64))
        items = network.embed(batch.item, batch.tokens, batch.numbers)
        logits, weights = network.match(batch, items, torch.tensor(vectors))
        attention = weights[0, :, : len(vectors)].float().numpy()[:, ::-1]
        return Scores({"click": network.probability(logits).numpy()}, attention)
