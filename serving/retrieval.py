"""The few hundred items of the catalogue that are worth scoring exactly.

The model leans on counters as much as on interest vectors, so the nearest neighbours of those vectors miss
much of what it would rank first. For one user, though, its logit is close to linear in an item's traits
(embedding, rates, numbers, what it earns) and in the user's history with the item and its attributes. So
a request scores some probes exactly, fits that line by least squares, and ranks the whole catalogue by it.

Shapes: N items, D traits, S token slots, T tokens, P probes.
"""

import copy
from itertools import chain

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from scipy.special import logit

from feature_repo.online import UserRow
from serving import source
from serving.catalog import CHUNK, Catalog
from serving.filter import Mask
from serving.scoring import Scored, Visit
from serving.selector import best_rows
from slatewise.events import CLICK, Answer
from slatewise.features.schema import Floats, Ints
from slatewise.model.predictor import Predictor
from slatewise.objective import REVENUE
from slatewise.state import UserState

SHORTLIST = 250
FAVOURITES, OTHERS, CLICKED, PASSED, TOUCHED = 32, 64, 24, 8, 24  # the probes


def shortlist_size(k: int) -> int:
    return SHORTLIST + 5 * k


class Retriever:
    def __init__(self, predictor: Predictor, catalog: Catalog, now: int) -> None:
        self._catalog, self._token_count = catalog, predictor.bundle.schema.item.token_count
        self._rates, self._small = predictor.rates, len(catalog.ids) <= SHORTLIST
        if self._small:
            return
        self._traits, self._tokens = _describe(predictor, catalog.ids, now)  # [D, N], [N, S]
        self._mean, self._spread = (
            self._traits.mean(1)[:, None],
            np.array([[one.std() + 1e-6] for one in self._traits]),
        )
        self._traits -= self._mean
        self._traits /= self._spread
        # The standing probes are among what a stranger would like, since the line must fit best at the top.
        random, everything = np.random.default_rng(0), np.ones(len(catalog.ids), bool)
        popular = best_rows(catalog.click_rate, everything, SHORTLIST)
        self._probes = np.union1d(popular, random.integers(len(catalog.ids), size=2 * SHORTLIST))
        stranger = Answer("", "", now, source.sample(catalog, everything), ordered=False, retrieved=True)
        estimate, _ = self._estimate(Visit(predictor, UserRow(), stranger, {CLICK: 1.0}))
        others = random.choice(best_rows(estimate, everything, len(catalog.ids) // 4), OTHERS)
        self._probes = np.union1d(best_rows(estimate, everything, FAVOURITES), others)

    def updated(self, predictor: Predictor, catalog: Catalog, now: int) -> "Retriever":
        """New counts change every item's traits, and a record only its own."""
        if predictor.rates is not self._rates:
            return Retriever(predictor, catalog, now)
        other, rows = copy.copy(self), catalog.changed_since(self._catalog)
        other._catalog, added = catalog, len(catalog.ids) - len(self._catalog.ids)
        if not self._small:
            traits, tokens = _describe(predictor, catalog.names(rows), now)
            other._traits = np.pad(self._traits, ((0, 0), (0, added)))
            other._tokens = np.pad(self._tokens, ((0, added), (0, 0)))
            other._traits[:, rows], other._tokens[rows] = (traits - self._mean) / self._spread, tokens
        return other

    def shortlist(self, visit: Visit, allowed: Mask, k: int) -> Ints:
        """Allowed rows of the catalogue, among which are most of the best `k`."""
        size = shortlist_size(k)
        if self._small or np.count_nonzero(allowed) <= size + FAVOURITES + OTHERS:
            return np.flatnonzero(allowed)
        estimate, best_probes = self._estimate(visit)
        estimate[best_probes[allowed[best_probes]][:k]] = np.inf
        return best_rows(estimate, allowed, size)

    def _estimate(self, visit: Visit) -> tuple[Floats, Ints]:
        """Each item's logit but for a constant [N], and the probes, best first."""
        shown, joined, clicked = _history(visit.state, self._catalog)
        affinities = _affinities(self._tokens, self._token_count, shown, joined, clicked)
        touched = _touched(visit.state, self._catalog)
        probes = np.unique(
            np.concatenate([self._probes, clicked[-CLICKED:], shown[-PASSED:], touched[-TOUCHED:]])
        )
        logits = _straightened(visit.score(self._catalog.names(probes)), visit.weights)

        own = [(probes[:, None] == rows).any(1) for rows in (shown, clicked, touched)]
        design = np.column_stack([self._traits[:, probes].T, affinities[self._tokens[probes]].sum(1), *own])
        design -= design.mean(0)
        ridge = design.T.astype(float) @ design + np.eye(design.shape[1])
        line = np.linalg.solve(ridge, design.T @ (logits - logits.mean())).astype(np.float32)

        estimate = line[: len(self._traits)] @ self._traits
        _add_tokens(estimate, self._tokens, affinities @ line[len(self._traits) : -3])
        for rows, weight in zip((shown, clicked, touched), line[-3:], strict=True):
            estimate[rows] += weight
        return estimate, probes[np.argsort(-logits)]


def _straightened(scored: Scored, weights: dict[str, float]) -> NDArray[np.float64]:
    """The scores in the same order, on the scale on which they are closest to linear: one goal's logit."""
    [(goal, weight), *others] = weights.items()
    if others or goal == REVENUE:
        return np.log(scored.scores) if scored.scores.min() > 0 else scored.scores
    logits: NDArray[np.float64] = logit(scored.expected[goal].astype(float).clip(1e-9, 1 - 1e-9))
    return logits if weight > 0 else -logits


@torch.inference_mode()
def _describe(predictor: Predictor, item_ids: list[str], now: int) -> tuple[Floats, Ints]:
    """The items' traits and their tokens."""
    schema, size = predictor.bundle.schema.item, len(item_ids)
    traits = np.empty(
        (predictor.bundle.sizes.width + predictor.rates.width + schema.number_width + 1, size), "f4"
    )
    tokens = np.empty((size, schema.bounds[-1]), np.uint32)
    for start in range(0, size, CHUNK):
        ids, part = item_ids[start : start + CHUNK], slice(start, start + CHUNK)
        rows, row_of = predictor.catalog.rows(ids, np.full(len(ids), now), ())
        network, tensors = predictor.bundle.network, list(map(torch.from_numpy, rows[:3]))
        embedded, value = network.embed(*tensors).numpy(), network.value(*tensors).log().numpy()
        rates = predictor.rates.features(rows, row_of)
        traits[:, part] = np.column_stack([embedded[row_of], rates, rows.numbers[row_of], value[row_of]]).T
        tokens[part] = rows.tokens[row_of]
    return traits, tokens


def _history(state: UserState, catalog: Catalog) -> tuple[Ints, Ints, Ints]:
    """The rows of what the user's lists showed, of what was clicked in them, and of their last clicks."""
    shown = catalog.rows([item for slate in state.lists for item in slate.items])
    joined = catalog.rows([item for slate in state.lists for item in slate.clicks])
    clicked = catalog.rows([click.item_id for click in state.clicks])
    return shown[shown >= 0], joined[joined >= 0], clicked[clicked >= 0]


def _touched(state: UserState, catalog: Catalog) -> Ints:
    """The rows of the items of the user's actions, oldest first."""
    rows = catalog.rows([action.item_id for action in sorted(chain(*state.actions.values()))])
    return rows[rows >= 0]


@njit(cache=True)
def _affinities(tokens: Ints, token_count: int, shown: Ints, joined: Ints, clicked: Ints) -> Floats:
    """[T, 3]: the lift of the user's click rate on each token, and how often they saw and clicked it."""
    counts = np.zeros((token_count, 3), np.float32)
    for column, rows in enumerate((joined, shown, clicked)):
        for row in rows:
            for token in tokens[row]:
                counts[token, column] += token > 0
    rate = (len(joined) + 1) / (len(shown) + 10)
    for token in range(token_count):
        hits, seen, liked = counts[token]
        if seen or liked:
            counts[token, 0] = np.log((hits + 1) / (seen * rate + 1))
            counts[token, 1], counts[token, 2] = np.log1p(seen), np.log1p(liked)
    return counts


@njit(cache=True)
def _add_tokens(estimate: Floats, tokens: Ints, weights: Floats) -> None:
    for row in range(len(tokens)):
        total = estimate[row]
        for slot in range(tokens.shape[1]):
            total += weights[tokens[row, slot]]
        estimate[row] = total
