"""How much more the model's order would have earned than the order shown.

Each outcome is weighted by how much more or less its item would have been seen in the slot that the model
gives it. The interval covers chance, with the user as the unit, under every plausible position curve.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl
from msgspec import Struct

from slatewise.features.schema import Curve
from slatewise.objective import REVENUE, boosted, worth

FEWEST_USERS = 10  # with the outcome
_Z = 1.96
_ALONG = 0.0, 0.25, 0.5, 0.75, 1.0  # from each surface's flattest curve to its steepest


class Lift(Struct, frozen=True):
    """A relative change with its 95% interval: 0.05 is 5% more. NaN stands for what the data cannot tell."""

    estimate: float
    low: float
    high: float
    verdict: str


def with_revenue(goals: Iterable[str]) -> list[str]:
    """What has a lift: a model's goals, and revenue even if the model does not predict it."""
    return [*(goal for goal in goals if goal != REVENUE), REVENUE]


def moved(rows: pl.DataFrame, goals: Sequence[str]) -> pl.DataFrame:
    """The rows with an outcome, each with the `slot` that its `score` earns among its list's positions.

    The rules that steered a list would steer the model's order too: a pinned item stays, and a boost counts.
    """
    pinned = pl.col("boost") == 0
    counts_for = pl.when(pinned).then(0.0).otherwise(boosted(pl.col("score"), pl.col("boost")))
    by_score = rows.sort("list", pinned, -counts_for, "position")
    placed = by_score.with_columns(slot=rows.sort("list", pinned, "position")["position"])
    outcomes = [pl.col(f"got.{goal}") for goal in goals]
    return placed.filter(pl.any_horizontal(one != 0 for one in outcomes)).select(
        "user", "surface", "position", "slot", *outcomes
    )


class LiftTally:
    """Sums over users, for a weighted sum of goals."""

    def __init__(self, weights: Mapping[str, float], curves: Sequence[Curve]) -> None:
        self._weights, self._curves = weights, np.array([(curve.low, curve.high) for curve in curves])
        self._users = 0
        # Of what users got and would gain along the curves, and of the products of those.
        self._sums, self._products = np.zeros(1 + len(_ALONG)), np.zeros((1 + len(_ALONG),) * 2)

    def add(self, outcomes: pl.DataFrame) -> LiftTally:
        """`outcomes` come from `moved`, and have all those of each of their users."""
        weights = self._weights
        got = worth({goal: outcomes[f"got.{goal}"].to_numpy().astype(float) for goal in weights}, weights)
        _, user = np.unique(outcomes["user"].to_numpy(), return_inverse=True)
        flattest, steepest = self._curves[outcomes["surface"].to_numpy()].T
        step = outcomes["position"].to_numpy() / outcomes["slot"].to_numpy()
        gains = [got * (step ** (flattest + along * (steepest - flattest)) - 1) for along in _ALONG]
        by_user = np.array([np.bincount(user, column) for column in (got, *gains)])
        self._users += int(np.count_nonzero(by_user[0]))
        self._sums += by_user.sum(1)
        self._products += by_user @ by_user.T
        return self

    def lift(self, wanted: int = 1) -> Lift:
        """`wanted` is -1 if less is better."""
        before, gains, products = self._sums[0], self._sums[1:], self._products
        if not before:
            return Lift(math.nan, math.nan, math.nan, "cannot tell yet")
        ratios, estimates = gains / before, gains / abs(before)
        squares = products.diagonal()[1:] - 2 * ratios * products[0, 1:] + ratios**2 * products[0, 0]
        reach = _Z * np.sqrt(squares.clip(0)) / abs(before)
        low, high = float((estimates - reach).min()), float((estimates + reach).max())
        if self._users < FEWEST_USERS:
            low = high = math.nan
        sign = wanted * ((low > 0) - (high < 0))
        return Lift(
            float(estimates[len(_ALONG) // 2]), low, high, ("cannot tell yet", "better", "worse")[sign]
        )


def lifts(
    shards: Iterable[pl.DataFrame],
    goals: Sequence[str],
    objective: Mapping[str, float],
    curves: Sequence[Curve],
) -> dict[str, Lift]:
    """For each goal, and under `objective` for that, unless it is just more of one goal."""
    tallies = {goal: LiftTally({goal: 1}, curves) for goal in goals}
    if len(objective) > 1 or min(objective.values()) <= 0:
        tallies["objective"] = LiftTally(objective, curves)
    for outcomes in shards:
        for tally in tallies.values():
            tally.add(outcomes)
    return {name: tally.lift(-1 if objective.get(name, 0) < 0 else 1) for name, tally in tallies.items()}
