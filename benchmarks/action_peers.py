"""Recommenders that learn from actions alone, each with the settings that are tried on validation."""

from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender
from scipy import sparse
from scipy.linalg import inv

from benchmarks.action_logs import Case, K, Period
from slatewise.clock import DAY

# Takes a time and a history, oldest first, and scores every item.
Peer = Callable[[int, list[int]], np.ndarray]
PeerSettings = tuple[object, ...]

HISTORIES = 1, 3, 10, 30, 10_000  # how many of a user's newest items a peer is given


def trending(period: Period, half_life_days: float) -> Peer:
    """Goes on counting through the period, as Slatewise's counts do."""
    times, items = period.actions["timestamp"].to_numpy(), period.actions["item"].to_numpy()
    weights = 2.0 ** ((times - period.cut) / (half_life_days * DAY)).clip(-1000)

    @cache
    def counts(now: int) -> np.ndarray:
        end = times.searchsorted(now)
        return np.bincount(items[:end], weights[:end], len(period.known))

    return lambda now, _: counts(now)


def item_to_item(period: Period, weighting: str, neighbours: int) -> Peer:
    model = {"cosine": CosineRecommender, "bm25": BM25Recommender}[weighting](K=neighbours, num_threads=1)
    model.fit(_matrix(period).astype(float), show_progress=False)
    similarity = model.similarity.astype(np.float32).toarray()
    return lambda _, history: similarity[history].sum(0)


def ease(period: Period, penalty: float) -> Peer:
    matrix = _matrix(period)
    gram = (matrix.T @ matrix).toarray()
    gram[np.diag_indices_from(gram)] += penalty
    precision = inv(gram, overwrite_a=True, assume_a="pos")
    weights = np.ascontiguousarray(precision / -precision.diagonal())
    return lambda _, history: weights[history].sum(0)


def als(period: Period, factors: int, penalty: float, confidence: float) -> Peer:
    """A history is folded in by least squares, as `recalculate_user` does."""
    model = AlternatingLeastSquares(factors, penalty, confidence, random_state=0, num_threads=1)
    model.fit(_matrix(period), show_progress=False)
    items = model.item_factors
    gram = items.T @ items + penalty * np.eye(factors, dtype=np.float32)

    def scores(_: int, history: list[int]) -> np.ndarray:
        own = items[history]
        return items @ np.linalg.solve(gram + (confidence - 1) * own.T @ own, confidence * own.sum(0))

    return scores


PEERS: dict[str, tuple[Callable[..., Peer], list[PeerSettings]]] = {
    "Trending": (trending, [(days,) for days in (0.1, 0.25, 0.5, 1, 3, 10, 30, 300)]),
    "Item-to-item": (item_to_item, list(product(("cosine", "bm25"), (20, 100, 500, 2000)))),
    "ALS": (als, [*product((4, 16, 64), (1, 30), (2, 10)), (2, 1, 10), (4, 1, 40), (128, 100, 10)]),
    "EASE": (ease, [(penalty,) for penalty in (30, 100, 300, 1000, 3000, 10_000, 100_000)]),
}


def recommender(period: Period, peer: Peer, newest: int) -> Callable[[Case], list[int]]:
    def recommend(case: Case) -> list[int]:
        scores = np.where(period.known, peer(case.timestamp, case.history[-newest:]), -np.inf)
        scores[case.history] = -np.inf
        best = np.argpartition(-scores, K)[:K]
        return best[np.argsort(-scores[best])].tolist()

    return recommend


def _matrix(period: Period) -> sparse.csr_matrix:
    pairs = period.earlier.select("user", "item").unique()
    shape = period.actions["user"].max() + 1, len(period.known)
    return sparse.csr_matrix((np.ones(len(pairs), np.float32), pairs.to_numpy().T), shape)
