"""How much each recurring word of the queries matters, by a logistic regression of the clicks.

Rarity alone cannot tell that a result for `cheap sofa` must be a sofa, and need not say `cheap`.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, repeat

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import optimize, sparse
from scipy.special import expit

from slatewise.features.examples import query_of
from slatewise.features.matches import QUERY_SLOTS
from slatewise.features.terms import Texts
from slatewise.features.text import words
from slatewise.slate import Slate
from training.privacy import widely_held

MAX_WORDS = 5000
PENALTY = 2.0
POSITIONS = 30


def weigh_query_words(
    texts: Texts, lists: Sequence[tuple[str, Slate]], records: pl.DataFrame, window: int
) -> dict[str, list[float]]:
    """What `Texts.worth` holds, from some users' lists and the items' `records`."""
    queries = [list(dict.fromkeys(words(query_of(slate))))[:QUERY_SLOTS] for _, slate in lists]
    shared = widely_held((user, query) for (user, _), query in zip(lists, queries, strict=True))
    counts = Counter(filter(shared.__contains__, chain.from_iterable(queries)))
    width = 2 + len(texts.fields)
    # The columns: the positions, what holds for all words alike, then each word's own.
    first = {word: POSITIONS + width * at for at, (word, _) in enumerate(counts.most_common(MAX_WORDS), 1)}

    searches = [(slate, query) for (_, slate), query in zip(lists, queries, strict=True) if query]
    shown_with = {
        item: own
        for slate, _ in searches
        for item, own in zip(slate.items, slate.item_fields or repeat({}), strict=False)
    }
    listed = dict(records.filter(pl.col("item_id").is_in(list(shown_with)))["item_id", "fields"].rows())

    @lru_cache(20_000)
    def places(item: str) -> dict[str, list[int]]:
        """For each word of the item, the places in a word's columns that count."""
        found, fields = dict[str, list[int]](), msgspec.json.decode(listed.get(item, "{}")) | shown_with[item]
        for at, field in enumerate(texts.fields, 2):
            for word in set(words(fields.get(field.name))):
                found.setdefault(word, [0, 1]).append(at)
        return found

    rows, clicked = [], []
    for slate, query in searches:
        joined = slate.joined(window)
        for item, position in zip(slate.items, slate.positions, strict=True):
            found = [(word, at) for word in query for at in places(item).get(word, (0,))]
            own = [first[word] + at for word, at in found if word in first]
            rows.append([min(position, POSITIONS) - 1, *(POSITIONS + at for _, at in found), *own])
            clicked.append(item in joined)
    weights = _regress(rows, np.array(clicked), POSITIONS + width * (1 + len(first))).round(3)
    return {word: weights[start : start + width].tolist() for word, start in first.items()}


def _regress(rows: list[list[int]], clicked: NDArray[np.bool_], size: int) -> NDArray[np.float64]:
    """Each row lists the columns that it counts in."""
    columns, starts = np.fromiter(chain.from_iterable(rows), np.int32), np.cumsum([0, *map(len, rows)])
    design = sparse.csr_array((np.ones(len(columns)), columns, starts), (len(rows), size))

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = design @ weights
        total = (np.logaddexp(0, logits) - clicked * logits).sum() + PENALTY * weights @ weights / 2
        return total, design.T @ (expit(logits) - clicked) + PENALTY * weights

    return np.asarray(optimize.minimize(loss, np.zeros(size), jac=True, method="L-BFGS-B", tol=1e-6).x)
