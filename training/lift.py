"""How much more the model's order would have earned than the order shown.

Each outcome is weighted by how much more or less its item would have been seen in the slot that the model
gives it. The interval covers chance, with the user as the unit, under every plausible position curve.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from msgspec import Struct

from slatewise.features.schema import Curve
from slatewise.objective import REVENUE, worth

FEWEST_USERS = 10  # with the outcome
_Z = 1.96
_ALONG = 0.0, 0.25, 0.5, 0.75, 1.0  # from each surface's flattest curve to its steepest


class Lift(Struct, frozen=True):
    """A relative change with its 95% interval: 0.05 is 5% more. NaN stands for what the data cannot tell."""

    estimate: float
    low: float
    high: float
    verdict: str


def outcomes_in(rows: pl.DataFrame) -> list[str]:
    """The goals of a backtest's rows, and revenue even if the model does not predict it."""
    goals = [name.removeprefix("top.") for name in rows.columns if name.startswith("top.")]
    return [*(goal for goal in goals if goal != REVENUE), REVENUE]


def moved(rows: pl.DataFrame, goals: Sequence[str]) -> pl.DataFrame:
    """The rows with an outcome, each with the `slot` that its `score` earns among its list's positions."""
    by_score = rows.sort("list", "score", "position", descending=[False, True, False])
    placed = by_score.with_columns(slot=rows.sort("list", "position")["position"])
    outcomes = [pl.col(f"got.{goal}") for goal in goals]
    return placed.filter(pl.any_horizontal(one != 0 for one in outcomes)).select(
        "user", "surface", "position", "slot", *outcomes
    )


def lift(
    outcomes: pl.DataFrame, weights: Mapping[str, float], curves: Sequence[Curve], wanted: int = 1
) -> Lift:
    """Of a weighted sum of the goals in `outcomes`, which `moved` gives. `wanted` is -1 if less is better."""
    got = worth({goal: outcomes[f"got.{goal}"].to_numpy().astype(float) for goal in weights}, weights)
    _, user = np.unique(outcomes["user"].to_numpy(), return_inverse=True)
    before = np.bincount(user, got)
    if not (total := abs(before.sum())):
        return Lift(math.nan, math.nan, math.nan, "cannot tell yet")
    flattest, steepest = np.array([(c.low, c.high) for c in curves])[outcomes["surface"].to_numpy()].T
    step = outcomes["position"].to_numpy() / outcomes["slot"].to_numpy()
    found = []
    for along in _ALONG:
        gain = np.bincount(user, got * (step ** (flattest + along * (steepest - flattest)) - 1))
        estimate = gain.sum() / total
        reach = _Z * math.sqrt(np.square(gain - gain.sum() / before.sum() * before).sum()) / total
        found.append((float(estimate), float(estimate - reach), float(estimate + reach)))
    estimates, lows, highs = zip(*found, strict=True)
    low, high = (min(lows), max(highs)) if np.count_nonzero(before) >= FEWEST_USERS else (math.nan, math.nan)
    sign = wanted * ((low > 0) - (high < 0))
    return Lift(estimates[len(_ALONG) // 2], low, high, ("cannot tell yet", "better", "worse")[sign])


def lifts(
    outcomes: pl.DataFrame, goals: Sequence[str], objective: Mapping[str, float], curves: Sequence[Curve]
) -> dict[str, Lift]:
    """For each goal, and under `objective` for that, unless it is just more of one goal."""
    found = {
        goal: lift(outcomes, {goal: 1}, curves, -1 if objective.get(goal, 0) < 0 else 1) for goal in goals
    }
    if len(objective) > 1 or min(objective.values()) <= 0:
        found["objective"] = lift(outcomes, objective, curves)
    return found
