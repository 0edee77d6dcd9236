"""Intervals that hold however often someone looks: asymptotic confidence sequences with a normal mixture.

An estimate with variance `v` is set against effects drawn from N(0, t²). With r = t² / v, the likelihood
ratio at `z` standard errors is exp(z² r / (2 + 2r)) / √(1 + r), and with no effect it ever passes 1 / α with
a chance of at most α. The variance, not the number of users, is the clock, since users who return add to
the evidence too.
"""

import math
from typing import NamedTuple

from msgspec import Struct
from scipy.special import betaln, xlogy  # scipy.stats would cost the console a second and 50 MB

ALPHA = 0.05
FEWEST_USERS = 30
PLAUSIBLE = 0.25  # t as a share of the figure. Any value is valid; this one is tightest at errors near 9%
SPLIT_PRIOR_USERS = 100


class Estimate(Struct, frozen=True):
    """A value with its interval. NaN stands for what the data cannot tell."""

    value: float
    low: float
    high: float


class Difference(Estimate, frozen=True):
    """The challenger's figure less the control's. `lift` is the relative change: 0.05 is 5% more."""

    p_value: float
    significant: bool
    lift: Estimate
    verdict: str


class Ratio(NamedTuple):
    """A figure Σx / Σy, as sums over users."""

    users: float
    x: float
    y: float
    xx: float
    xy: float
    yy: float
    magnitude: float  # Σ|x|

    @property
    def value(self) -> float:
        return self.x / self.y if self.users else math.nan

    @property
    def size(self) -> float:
        """The value, were there no gains and losses that cancel."""
        return self.magnitude / self.y

    @property
    def spread(self) -> float:
        """By the delta method, the value's variance is this over the number of users."""
        if self.users < FEWEST_USERS:
            return math.nan
        residuals = self.xx - 2 * self.value * self.xy + self.value**2 * self.yy
        return max(residuals, 0) / (self.users - 1) * (self.users / self.y) ** 2

    def information(self, variance: float) -> float:
        """r, for an estimate of this figure or of a change in it."""
        return (PLAUSIBLE * self.size) ** 2 / variance


def estimate(arm: Ratio, other: Ratio) -> Estimate:
    """The interval reaches further up: data that lacks the big spenders understates its error as well."""
    both = _pooled(arm, other)
    if not arm.spread + both.spread > 0:
        return Estimate(arm.value, math.nan, math.nan)
    variance = _variance(arm, both)
    reach = math.sqrt(_bound(both.information(variance)) * variance)
    return Estimate(arm.value, arm.value - reach, arm.value + reach * (1 + 2 * reach / both.size))


def difference(old: Ratio, new: Ratio, *, more_is_better: bool = True) -> Difference:
    value, both = new.value - old.value, _pooled(old, new)
    variances, reach, bound, p_value = [math.nan, math.nan], math.nan, math.nan, math.nan
    if old.spread + new.spread > 0:
        variances = [_variance(old, both), _variance(new, both)]
        r = both.information(variance := sum(variances))
        bound = _bound(r)
        reach = math.sqrt(bound * variance)
        p_value = math.exp(min(0, (math.log1p(r) - value**2 / variance * r / (1 + r)) / 2))
    significant = p_value < ALPHA
    verdict = "cannot tell yet" if not significant else "better" if (value > 0) == more_is_better else "worse"
    lift = _lift(old.value, new.value, bound * variances[0], bound * variances[1])
    return Difference(value, value - reach, value + reach, p_value, significant, lift, verdict)


def share_p_value(count: int, users: int, share: float) -> float:
    """Against `share` as each user's chance to be counted, by a beta mixture."""
    inside, outside = SPLIT_PRIOR_USERS * share, SPLIT_PRIOR_USERS * (1 - share)
    mixed = betaln(inside + count, outside + users - count) - betaln(inside, outside)
    return math.exp(min(0, xlogy(count, share) + xlogy(users - count, 1 - share) - mixed))


def _pooled(one: Ratio, other: Ratio) -> Ratio:
    return Ratio(*(a + b for a, b in zip(one, other, strict=True)))


def _variance(arm: Ratio, both: Ratio) -> float:
    """A small arm that happens to miss the rare big spenders looks both worse and more certain than it is."""
    return max(arm.spread, both.spread) / arm.users


def _bound(r: float) -> float:
    """The z² at which the likelihood ratio is 1 / ALPHA."""
    return (1 + r) / r * (math.log1p(r) - 2 * math.log(ALPHA))


def _lift(old: float, new: float, old_reach_squared: float, new_reach_squared: float) -> Estimate:
    """Fieller's interval, which holds 0 exactly when that of the difference does."""
    value, clear = new / old - 1 if old > 0 else math.nan, old**2 - old_reach_squared
    if not (old > 0 and clear > 0):
        return Estimate(value, math.nan, math.nan)
    middle = old * new / clear - 1
    reach = math.sqrt(new**2 * old_reach_squared + clear * new_reach_squared) / clear
    return Estimate(value, middle - reach, middle + reach)
