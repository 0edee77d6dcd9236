"""An experiment's result in words and rows, for `experiment report` and the console."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from slatewise import clock
from slatewise.objective import REVENUE
from slatewise.registry import INCOMING, Experiment
from slatewise.settings import Settings

if TYPE_CHECKING:
    from training.experiment import Comparison
    from training.sequential import Difference, Estimate


class Row(NamedTuple):
    name: str
    control: str
    challenger: str
    change: Difference | None = None


class Report(NamedTuple):
    verdict: str
    arms: tuple[str, str]
    rows: list[Row]
    notes: list[str]


def title(experiment: Experiment) -> str:
    new, old = _name(experiment.challenger), _name(experiment.control)
    return f"Experiment {experiment.id}: {new} for {experiment.share * 100:g}% of users, {old} for the rest."


def analyse(settings: Settings, experiment: Experiment) -> Comparison:
    """Reads every list since the experiment began."""
    from feature_repo.offline.log import Log
    from training.experiment import compare, credit_window

    until = experiment.stopped and experiment.stopped + credit_window(settings) + 1
    return compare(experiment, Log(settings).slates(since=experiment.started, until=until), settings)


def describe(found: Comparison) -> Report:
    old, new = found.control, found.challenger
    rows = [
        Row("users", f"{old.users:,}", f"{new.users:,}"),
        Row("impressions", f"{old.impressions:,}", f"{new.impressions:,}"),
    ]

    def add(name: str, before: Estimate, after: Estimate, change: Difference, style: str) -> None:
        rows.append(Row(name, _number(before.value, style), _number(after.value, style), change))

    for goal, change in found.goals.items():
        add(f"{goal} rate", old.goals[goal], new.goals[goal], change, ".3%")
    revenues = old.revenue_per_thousand, new.revenue_per_thousand, found.revenue_per_thousand
    add("revenue per 1,000", *revenues, ",.2f")
    objective = " ".join(f"{weight:+g} {goal}" for goal, weight in found.weights.items()).removeprefix("+1 ")
    if objective not in (*found.goals, REVENUE):
        add("objective", old.objective, new.objective, found.objective, ",.4f")
    arms = _name(old.model_version), _name(new.model_version)
    verdict = f"Verdict on {arms[1]}, by the objective ({objective}): {found.objective.verdict}."
    return Report(verdict, arms, rows, list(_notes(found)))


def _name(version: str) -> str:
    return "the incoming order" if version == INCOMING else f"model {version}"


def _notes(found: Comparison) -> Iterator[str]:
    if not math.isnan(found.split.observed):
        verdict = "within chance of the plan" if found.split.ok else "NOT as planned: check the logging first"
        yield f"The challenger has {found.split.observed:.1%} of the users, {verdict}."
    else:
        yield "No list of either arm has been logged yet."
    if found.impressions_left_out:
        yield f"{found.impressions_left_out:,} impressions lack their arm's model_version and are left out."
    if found.recommendations_left_out:
        yield f"{found.recommendations_left_out:,} lists from the catalogue are left out of both arms."
    if found.final_at and found.final_at > clock.now():
        day = clock.to_iso(found.final_at)[:10]
        yield f"Purchases and other actions on recent lists may still come, until {day}."


def _number(value: float, style: str) -> str:
    return "-" if math.isnan(value) else f"{value:{style}}"
