"""Platt scaling: the slope and intercept that turn a head's logits into probabilities."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

# Worth about this many outcomes, towards no change: a handful of held-out lists cannot upset a model.
_TRUST_IN_SLOPE = 50.0


def fit_calibration(
    logits: NDArray[np.floating],
    labels: NDArray[np.integer],
    observed: NDArray[np.floating],
    slope: float | None = None,
    trust: float = 10,
) -> tuple[float, float, float]:
    """The slope (unless it is given), the intercept, and the summed log loss with them.

    A label is 1 with the probability `observed · sigmoid(slope · logit + intercept)`. The logits' own level
    counts as `trust` outcomes.
    """
    if not np.isfinite(logits).all():
        return 1.0, 0.0, np.inf
    if not len(logits):
        return 1.0, 0.0, 0.0
    logits = logits.astype(np.float64)
    middle = np.average(logits, weights=expit(logits) + 1e-12)
    inputs = np.column_stack([logits - middle, np.ones(len(logits))])
    start = np.array([1.0 if slope is None else slope, middle])
    prior = np.array([_TRUST_IN_SLOPE if slope is None else 1e12, trust])
    weights = start.copy()
    for _ in range(50):  # Fisher scoring, in steps short enough to be safe
        chance = expit(inputs @ weights).clip(1e-12, 1 - 1e-9)
        predicted = observed * chance
        share = (1 - chance) / (1 - predicted)
        gradient = inputs.T @ ((predicted - labels) * share) + prior * (weights - start)
        step = np.linalg.solve(
            inputs.T * (predicted * (1 - chance) * share) @ inputs + np.diag(prior), gradient
        )
        weights -= step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-5:
            break
    loss = -np.log(np.where(labels, predicted, 1 - predicted).clip(1e-12)).sum()
    return float(weights[0]), float(weights[1] - weights[0] * middle), float(loss)
