"""`similar_to`: items like some others, by what users chose along with them and by what their records say.

Each of those seeds shares out a weight of 1. The more users have chosen it, the more of that goes by their
behaviour, and the rest goes by content. Both lean on the ranker's score, which brings in the user's taste.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from serving.catalog import Catalog
from serving.filter import Mask
from serving.retrieval.near import NearIndex
from serving.retrieval.related import RelatedIndex
from serving.selector import best_rows
from serving.visit import Scored
from slatewise.api import request_ids
from slatewise.features.schema import Ints

SHORTLIST = 100  # by behaviour, and as many by content
FEW_USERS = 5  # with so many, behaviour has half of its full weight
MOST_BEHAVIOUR = 0.85  # the rest lets in a new item that is much like the seed
NEARNESS = 15  # the logarithm of an item's weight rises by this times its cosine
LEAST_TASTE = 0.001  # as a share of the highest score
POPULARITY, TASTE = 0.5, (0.5, 0.3)  # exponents: of its count, and of its score by behaviour and by content


def seeds_of(similar_to: list[str | int] | str | int) -> list[str]:
    return [
        *dict.fromkeys(
            request_ids(similar_to if isinstance(similar_to, list) else [similar_to], "similar_to")
        )
    ]


class Similar:
    """Takes the place of the ranker's `score` and of the retriever's `shortlist` in one request."""

    def __init__(
        self,
        seeds: list[str],
        catalog: Catalog,
        near: NearIndex,
        related: RelatedIndex | None,  # None before any model
        score: Callable[[list[str]], Scored],
    ) -> None:
        self._catalog, self._near, self._related, self._score = catalog, near, related, score
        self._seeds, self._vectors = seeds, near.vectors(catalog.rows(seeds))
        users = related.users(related.places(seeds)) if related else np.zeros(len(seeds))
        behaviour = np.where(self._vectors.any(1), MOST_BEHAVIOUR * users / (users + FEW_USERS), 1)
        self._shares = np.array([behaviour, 1 - behaviour]) / len(seeds)
        # Both come from the first items that are scored, so that later ones are on the same scale.
        self._floor: float | None = None
        self._totals: NDArray[np.float64] | None = None

    def shortlist(self, allowed: Mask, k: int) -> Ints:
        size, related = SHORTLIST + k, self._related
        rows = self._near.nearest(self._vectors.sum(0), allowed, size)
        if related:
            rows = np.union1d(rows, related.going_with(related.places(self._seeds), allowed, size))
        return rows if len(rows) >= size else np.union1d(rows, best_rows(self._catalog.chosen, allowed, size))

    def score(self, item_ids: list[str]) -> Scored:
        scored, rows = self._score(item_ids), self._catalog.rows(item_ids)
        if self._floor is None:  # an objective may be negative, and a new item's score is next to nothing
            self._floor = min(0, 1.1 * scored.scores.min()) - LEAST_TASTE * abs(scored.scores).max()
        taste = np.log((scored.scores - self._floor).clip(1e-30))
        behaviour = np.tile(POPULARITY * np.log1p(self._catalog.chosen[rows]), (len(self._seeds), 1))
        if related := self._related:
            behaviour += related.affinity(related.places(self._seeds), related.places(item_ids))
        content = NEARNESS * self._vectors @ self._near.vectors(rows).T
        weights = np.exp([behaviour + TASTE[0] * taste, content + TASTE[1] * taste])  # [2, seeds, items]
        if self._totals is None:
            self._totals = weights.sum(2)
        return scored._replace(scores=np.tensordot(self._shares / self._totals, weights))
