"""The items that the ranker itself would probably put first, estimated from some that it has scored.

It leans on counters as much as on interest vectors, so the nearest neighbours of those vectors miss much of
what it would rank first. For one user, though, its logit is close to linear in an item's traits (embedding,
rates, numbers, what it earns) and in how often the user met the item's attributes. So least squares fits that
line to the scored items, and the line ranks the whole catalogue.

Shapes: N items, D traits, S token slots, T tokens, P scored items.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from serving.catalog import CHUNK, Catalog
from serving.filter import Mask
from serving.retrieval.scan import Vectors, with_room
from serving.selector import best_rows
from serving.visit import Scored
from slatewise.features.schema import Floats, Ints
from slatewise.model.predictor import Predictor
from slatewise.objective import REVENUE

SAMPLED = 2000  # of the most chosen items, and as many of all, give each trait's range
HEADROOM = 1.25  # for the values that lie outside that


class Line(NamedTuple):
    traits: Floats  # [D]
    tokens: Floats  # [T]


class Estimates:
    def __init__(self, predictor: Predictor, catalog: Catalog, now: int) -> None:
        rows, self._token_count = np.arange(len(catalog.ids)), predictor.bundle.schema.item.token_count
        sample = np.union1d(best_rows(catalog.chosen, rows >= 0, SAMPLED), rows[:: 1 + len(rows) // SAMPLED])
        traits, tokens = _describe(predictor, catalog.names(sample), now)
        self._middle = (traits.max(0) + traits.min(0)) / 2
        self._reach = HEADROOM * np.ptp(traits, axis=0) / 2 + 1e-6
        self._spread = (traits.std(0) / self._reach).clip(0.01)
        self._traits = Vectors(traits.shape[1], len(rows))  # [N, D]
        self._tokens = np.zeros((len(rows), tokens.shape[1]), np.uint32)  # [N, S]
        self.describe(predictor, catalog, rows, now)

    def describe(self, predictor: Predictor, catalog: Catalog, rows: Ints, now: int) -> None:
        """Take in these rows as they are now."""
        self._tokens = with_room(self._tokens, rows)
        for start in range(0, len(rows), CHUNK):
            some = rows[start : start + CHUNK]
            traits, self._tokens[some] = _describe(predictor, catalog.names(some), now)
            self._traits[some] = (traits - self._middle) / self._reach

    def fit(self, rows: Ints, logits: NDArray[np.float64], met: Sequence[Ints]) -> Line:
        """`met` has the rows that the user has met in each way, such as by a click."""
        counts = np.zeros((self._token_count, len(met)), np.float32)
        for way, own in enumerate(met):
            tokens, times = np.unique(self._tokens[own], return_counts=True)
            counts[tokens, way] = np.log1p(times) * (tokens > 0)
        itself = [(rows[:, None] == own).any(1) for own in met]
        design = np.column_stack(
            [self._traits[rows] / self._spread, counts[self._tokens[rows]].sum(1), *itself]
        )
        design -= design.mean(0)
        ridge = design.T.astype(float) @ design + np.eye(design.shape[1])
        line = np.linalg.solve(ridge, design.T @ (logits - logits.mean())).astype(np.float32)
        return Line(line[: len(self._spread)] / self._spread, counts @ line[len(self._spread) : -len(met)])

    def best(self, line: Line, allowed: Mask, count: int) -> Ints:
        return self._traits.best(line.traits, allowed, count, self._tokens, line.tokens)


def straightened(scored: Scored, weights: dict[str, float]) -> NDArray[np.float64]:
    """The scores in the same order, on the scale on which they are closest to linear: one goal's logit."""
    [(goal, weight), *others] = weights.items()
    if others or goal == REVENUE:
        return np.log(scored.scores) if scored.scores.min() > 0 else scored.scores
    logits: NDArray[np.float64] = logit(scored.expected[goal].astype(float).clip(1e-9, 1 - 1e-9))
    return logits if weight > 0 else -logits


def _describe(predictor: Predictor, item_ids: list[str], now: int) -> tuple[Floats, Ints]:
    """The items' traits and tokens."""
    rows, row_of = predictor.catalog.rows(item_ids, np.full(len(item_ids), now), ())
    embedded, value = predictor.describe(rows)
    numbers = rows.numbers[:, : predictor.bundle.schema.item.number_count]
    own = np.column_stack([embedded, numbers, value])[row_of]
    return np.hstack([own, predictor.rates.features(rows, row_of)]), rows.tokens[row_of]
