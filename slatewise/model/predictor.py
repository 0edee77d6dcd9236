"""A bundle bound to the catalogue: encodes clicks for the stream and scores lists for requests."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from slatewise.events import CLICK
from slatewise.features.catalog import Catalog, Rows
from slatewise.features.examples import Collector, click_table
from slatewise.features.rates import Rates
from slatewise.features.schema import Floats
from slatewise.features.terms import Texts
from slatewise.features.timeline import Timeline
from slatewise.model.bundle import Bundle
from slatewise.model.factors import Blinds
from slatewise.model.inputs import Inputs
from slatewise.model.runtime import Graphs
from slatewise.model.token_sums import token_sums
from slatewise.objective import worth
from slatewise.slate import ClickContext, Slate
from slatewise.state import UserState

FACTORS = 5
_CLICKS_AT_ONCE = 2048
_ITEMS_AT_ONCE = 512  # so that what the graph makes of them stays in the cache
_AS_COLLECTED = attrgetter(*Inputs._fields[3:])


class Scores(NamedTuple):
    expected: dict[str, Floats]  # in the top slot: each goal's probability, and revenue if it was learned
    attention: Floats  # IMM's weights: a row per item, a column per click of the state


class Predictor:
    def __init__(
        self, bundle: Bundle, version: str, history: Iterable[pl.DataFrame], *, scores: bool = True
    ) -> None:
        """Without `scores` it only encodes clicks, and is spared splitting every item's texts into words."""
        self.bundle, self.version, schema = bundle, version, bundle.schema
        if not scores:
            schema = replace(schema, item=replace(schema.item, texts=Texts()))
        self.catalog = Catalog(schema, history, bundle.related)
        self.goals = [CLICK, *(goal.name for goal in bundle.schema.goals)]
        self.rates: Rates
        self._graphs = Graphs(bundle)  # copies of this predictor share them

    def count(self, timeline: Timeline) -> None:
        """Take new counts. Scoring needs them; encoding does not."""
        self.rates = Rates(self.catalog, timeline)

    def start_serving(self, precision: Literal["fp32", "bf16"]) -> None:
        """Readies the graphs. Only the tower takes `precision`, so stored vectors suit either."""
        self._graphs.start(precision)

    def encode(self, clicks: Sequence[ClickContext]) -> Floats:
        """An interest vector for each click: PCAM, then FCFM."""
        parts = [self._graphs.no_vectors]
        for start in range(0, len(clicks), _CLICKS_AT_ONCE):
            items, rows, positions = click_table(self.catalog, clicks[start : start + _CLICKS_AT_ONCE])
            parts += self._graphs.encode.run(**self._summed(items), rows=rows, positions=positions)
        return np.concatenate(parts)

    def describe(self, items: Rows) -> list[Floats]:
        """The items' embeddings, and the logarithms of what they earn."""
        return self._graphs.describe.run(**self._summed(items))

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

    def _batch(self, state: UserState, slate: Slate) -> Inputs:
        collector = Collector(self.catalog, self.bundle.window, contexts=False)
        collector.add(state, slate)
        found = collector.finish(self.rates)
        item, tokens, numbers, rows = found.item, found.tokens, found.numbers, found.rows
        return Inputs(item[rows], tokens.take(rows, 0), numbers.take(rows, 0), *_AS_COLLECTED(found))

    def _score(self, batch: Inputs, vectors: Floats) -> Scores:
        if len(batch.item) > _ITEMS_AT_ONCE:
            parts = [self._score(some, vectors) for some in batch.in_parts(_ITEMS_AT_ONCE)]
            joined = {goal: np.concatenate([part.expected[goal] for part in parts]) for goal in self.goals}
            return Scores(joined, np.concatenate([part.attention for part in parts]))
        clicks = len(vectors) if batch.history[0, 0] >= 0 else 0
        weights, *expected = self._graphs.score.run(
            **self._summed(batch),
            request_sums=token_sums(self.bundle.weights["request_fields.tokens"], batch.request_tokens),
            clicks=np.array([clicks], np.float32),
            vectors=vectors if clicks else np.zeros((1, vectors.shape[1]), np.float32),
        )
        return Scores(dict(zip(self.goals, expected, strict=True)), weights[0, :, :clicks])

    def _summed(self, items: Rows | Inputs) -> dict[str, Any]:
        sums = token_sums(self.bundle.weights["item_fields.tokens"], items.tokens)
        return dict(zip(items._fields, items, strict=True), sums=sums)
