"""Whether a candidate may replace its rival: measurable, not worse, calibrated and finite.

A difference counts only beyond what chance explains on a slice of that size. The margin decides on large
slices, and the noise on small ones.
"""

import math
from collections.abc import Sequence

import polars as pl
from msgspec import Struct

from slatewise.events import CLICK
from training.accuracy import Metrics
from training.lift import Lift

STANDARD_ERRORS = 2.5
CALIBRATION_FACTOR = 1.2
FEWEST_CLICKS = 30
# Two models with a likeness of 0.5 differ by about this much in a row's logit.
LOGIT_SPREAD = 0.7

_Finding = tuple[bool, str]


class Verdict(Struct, frozen=True):
    """`reasons` are the tests that failed or, if none did, those that were passed."""

    passed: bool
    reasons: list[str]


def judge(
    candidate: Metrics, rival: Metrics, rival_name: str, margin: float, likeness: float = 0.5
) -> Verdict:
    """Both were measured on the same slice. `margin` is in points of AUC, and a share of the log loss.

    `likeness` is the rank correlation of their predictions: the higher, the less they differ by chance.
    """
    if fault := _unusable(candidate):
        return Verdict(False, [fault])
    findings, errors = [], STANDARD_ERRORS * math.sqrt(2 - 2 * min(max(0.5, likeness), 0.97))
    if not _unusable(rival):
        allowed = max(margin * rival.log_loss, errors * _log_loss_error(rival))
        behind = candidate.log_loss - rival.log_loss
        findings.append(_compare("log loss", candidate.log_loss, rival.log_loss, rival_name, behind, allowed))
        if _has_both_labels(rival):
            allowed, behind = max(margin, errors * _auc_error(rival)), rival.auc - candidate.auc
            findings.append(_compare("AUC", candidate.auc, rival.auc, rival_name, behind, allowed))
    # Where the rival is off in the same direction, it is the slice's click rate that moved.
    return _verdict([*findings, _calibration(candidate, shift=_miscalibration(rival))])


def likeness(own: pl.Series, other: pl.Series) -> float:
    """For `judge`, from two models' predictions of the same rows in the same order."""
    return (
        float(pl.select(pl.corr(own, other, method="spearman")).item()) if len(own) == len(other) > 1 else 0
    )


def enough_to_judge(metrics: Metrics) -> Verdict:
    """On a slice where chance could make a random order look as good, no comparison means anything."""
    if (fewer := min(metrics.clicks, metrics.rows - metrics.clicks)) < FEWEST_CLICKS:
        kind = "clicks" if fewer == metrics.clicks else "items without a click"
        return Verdict(
            False,
            [f"too little data: the held-out lists have {fewer} {kind}, and {FEWEST_CLICKS} are needed"],
        )
    if fault := _unusable(metrics):
        return Verdict(False, [fault])
    lead = (metrics.auc - 0.5) / _auc_error(metrics)
    if lead < -STANDARD_ERRORS:
        return Verdict(False, [f"AUC {metrics.auc:.4f} is worse than a random order"])
    if lead < STANDARD_ERRORS:
        return Verdict(
            False,
            [f"too little data to tell AUC {metrics.auc:.4f} on {metrics.clicks:,} clicks from chance"],
        )
    return Verdict(True, [])


def unjudged(goal: str, metrics: Metrics | None) -> Verdict:
    """Says so if a goal of the objective is too rare. The rest may still be worth serving."""
    if metrics is None:
        return Verdict(True, [f"`{goal}` was not learned: it is credited to no list, so rankings ignore it"])
    few = f"too little data to judge `{goal}` closely: the held-out lists have {metrics.clicks}"
    return Verdict(True, [few] * (metrics.clicks < FEWEST_CLICKS))


def keeps_up(lift: Lift, margin: float) -> Verdict:
    """Fails if the objective would fall under every plausible position curve."""
    if lift.high < -margin:
        return Verdict(
            False, [f"it would earn {-lift.high:.1%} to {-lift.low:.1%} less than the order shown"]
        )
    return Verdict(True, [])


def about(goal: str, verdict: Verdict) -> Verdict:
    return (
        verdict if goal == CLICK else Verdict(verdict.passed, [f"`{goal}`: {one}" for one in verdict.reasons])
    )


def together(verdicts: Sequence[Verdict]) -> Verdict:
    passed = all(verdict.passed for verdict in verdicts)
    reasons = [reason for verdict in verdicts if verdict.passed == passed for reason in verdict.reasons]
    return Verdict(passed, list(dict.fromkeys(reasons)))


def _unusable(metrics: Metrics) -> str | None:
    if not metrics.rows:
        return "there are no held-out lists to measure it on"
    needed = [metrics.log_loss]
    if _has_both_labels(metrics):
        needed += [metrics.auc, metrics.predicted_over_actual]
    return None if all(map(math.isfinite, needed)) else "its predictions are not finite"


def _compare(what: str, own: float, other: float, rival: str, behind: float, allowed: float) -> _Finding:
    figures = f"{what} {own:.4f} against {other:.4f} for {rival}"
    if behind <= 0:
        return True, f"{figures}: no worse"
    side = "within" if behind <= allowed else "beyond"
    return behind <= allowed, f"{figures}: worse by {behind:.4f}, {side} the {allowed:.4f} allowed"


def _calibration(metrics: Metrics, shift: float) -> _Finding:
    if not metrics.clicks:
        return True, "the slice has none to check the calibration on"
    # The clicks that it was calibrated on were as noisy as those that check it.
    allowed = max(math.log(CALIBRATION_FACTOR), STANDARD_ERRORS * math.sqrt(2 / metrics.clicks))
    low, high = math.exp(min(-allowed, shift - allowed / 2)), math.exp(max(allowed, shift + allowed / 2))
    passed = low <= metrics.predicted_over_actual <= high
    return passed, (
        f"{'calibrated' if passed else 'miscalibrated'}: it predicts {metrics.predicted_over_actual:.2f}"
        f" times the actual number, and {low:.2f} to {high:.2f} is allowed"
    )


def _miscalibration(metrics: Metrics) -> float:
    return math.log(metrics.predicted_over_actual) if 0 < metrics.predicted_over_actual < math.inf else 0


def _has_both_labels(metrics: Metrics) -> bool:
    return 0 < metrics.clicks < metrics.rows


def _log_loss_error(metrics: Metrics) -> float:
    """A row's loss differs between two models by (label - prediction) times the difference in logit."""
    return LOGIT_SPREAD * math.sqrt(metrics.clicks * (1 - metrics.clicks / metrics.rows) + 1) / metrics.rows


def _auc_error(metrics: Metrics) -> float:
    """The standard error of a random order's AUC. So is that of a difference at a likeness of 0.5."""
    return math.sqrt((1 / metrics.clicks + 1 / (metrics.rows - metrics.clicks)) / 12)


def _verdict(findings: list[_Finding]) -> Verdict:
    failed = [reason for passed, reason in findings if not passed]
    return Verdict(not failed, failed or [reason for _, reason in findings])
