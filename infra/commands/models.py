"""The registry's commands: models, promote, rollback and experiment."""

import math
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from infra.command import Commands, Result
from slatewise import clock
from slatewise.errors import SlatewiseError
from slatewise.objective import REVENUE
from slatewise.settings import Settings

if TYPE_CHECKING:
    from slatewise.registry import Deployment, Experiment, Registry
    from training.experiment import Comparison
    from training.sequential import Difference, Estimate


def declare(commands: Commands) -> None:
    commands.add("models", models)
    commands.add("promote", promote).add_argument("version", metavar="V")
    commands.add("rollback", rollback)
    experiment = commands.group("experiment", "Test a model, or your own order, against the serving one.")
    starting = experiment.add("start", start)
    starting.add_argument("version", metavar="V", help="a model, or `incoming` for the order of the request")
    starting.add_argument("--share", type=float, default=0.1, help="share of the users who get V (0.1)")
    experiment.add("report", report)
    experiment.add("stop", stop)


def models(settings: Settings, _: Namespace) -> Result:
    """List the registered models."""
    registry = _registry(settings)
    deployment = registry.deployment()
    roles = {
        registry.rollback_target(): "rollback target",
        deployment.challenger: "challenger",
        deployment.serving: "serving",
    }
    listed, rows = [], [["version", "created", "gate", "AUC", "log loss", "role"]]
    for model in registry.models():
        facts, created, role = model.facts, clock.to_iso(model.created), roles.get(model.version)
        times = {
            name: clock.to_iso(facts[name]) for name in ("learned_until", "accepted_day") if facts.get(name)
        }
        listed.append({"model_version": model.version, "created": created, "role": role} | facts | times)
        figures = [facts.get("metrics", {}).get(name) for name in ("auc", "log_loss")]
        shown = ["-" if figure is None else f"{figure:.4f}" for figure in figures]
        gate = "passed" if facts.get("passed") else "refused"
        rows.append([model.version, created[:19] + "Z", gate, *shown, role or ""])
    text = _aligned(rows) if listed else "No models yet: run `slatewise train`."
    return Result(
        {"serving": deployment.serving, "challenger": deployment.challenger, "models": listed}, text
    )


def promote(settings: Settings, arguments: Namespace) -> Result:
    """Serve a model, whatever the gate said of it. Ends any experiment."""
    registry = _registry(settings)
    before = registry.deployment()
    registry.promote(arguments.version, end_experiment=True)
    return _changed(before, arguments.version)


def rollback(settings: Settings, _: Namespace) -> Result:
    """Serve the model that was serving before. Ends any experiment."""
    registry = _registry(settings)
    before = registry.deployment()
    return _changed(before, registry.rollback())


def start(settings: Settings, arguments: Namespace) -> Result:
    """Give a share of the users to a model. Nightly promotions wait until the experiment ends."""
    started = _registry(settings).start_experiment(arguments.version, arguments.share)
    return Result(_described(started), f"{_title(started)} Nightly promotions wait until it ends.")


def stop(settings: Settings, _: Namespace) -> Result:
    """Return every user to the serving model."""
    stopped = _registry(settings).stop_experiment()
    return Result(_described(stopped), f"Experiment {stopped.id} ended. Model {stopped.control} is serving.")


def report(settings: Settings, _: Namespace) -> Result:
    """Compare each goal and revenue in the newest experiment, running or ended."""
    if not (experiment := _registry(settings).experiment()):
        raise SlatewiseError("there has been no experiment: see `slatewise experiment start`")
    from feature_repo.offline.log import Log
    from training.experiment import compare, credit_window

    until = experiment.stopped and experiment.stopped + credit_window(settings) + 1
    found = compare(experiment, Log(settings).slates(since=experiment.started, until=until), settings)
    data = {"experiment": _described(experiment)} | msgspec.structs.asdict(found)
    data["final_at"] = found.final_at and clock.to_iso(found.final_at)
    return Result(data, f"{_title(experiment)}\n\n{_comparison(found)}")


def _registry(settings: Settings) -> "Registry":
    from slatewise.registry import Registry

    return Registry(settings)


def _changed(before: "Deployment", version: str) -> Result:
    ended = f" Experiment {before.experiment.id} ended." if before.experiment else ""
    data = {"model_version": version, "previous": before.serving, "experiment_ended": bool(ended)}
    return Result(data, f"Model {version} is serving.{ended}")


def _described(experiment: "Experiment") -> dict[str, Any]:
    return msgspec.structs.asdict(experiment) | {
        "id": str(experiment.id),
        "started": clock.to_iso(experiment.started),
        "stopped": experiment.stopped and clock.to_iso(experiment.stopped),
    }


def _title(experiment: "Experiment") -> str:
    new, old = _name(experiment.challenger), _name(experiment.control)
    return f"Experiment {experiment.id}: {new} for {experiment.share * 100:g}% of users, {old} for the rest."


def _name(version: str) -> str:
    from slatewise.registry import INCOMING

    return "the incoming order" if version == INCOMING else f"model {version}"


def _comparison(found: "Comparison") -> str:
    old, new = found.control, found.challenger
    rows = [
        ["", _name(old.model_version), _name(new.model_version), "change (95%)", "verdict"],
        ["users", f"{old.users:,}", f"{new.users:,}", "", ""],
        ["impressions", f"{old.impressions:,}", f"{new.impressions:,}", "", ""],
    ]

    def add(name: str, before: "Estimate", after: "Estimate", change: "Difference", style: str) -> None:
        values = _number(before.value, style), _number(after.value, style)
        rows.append([name, *values, _interval(change.lift, "+.1%"), change.verdict])

    for goal, change in found.goals.items():
        add(f"{goal} rate", old.goals[goal], new.goals[goal], change, ".3%")
    revenues = old.revenue_per_thousand, new.revenue_per_thousand, found.revenue_per_thousand
    add("revenue per 1,000", *revenues, ",.2f")
    objective = " ".join(f"{weight:+g} {goal}" for goal, weight in found.weights.items()).removeprefix("+1 ")
    if objective not in (*found.goals, REVENUE):
        add("objective", old.objective, new.objective, found.objective, ",.4f")
    verdict = (
        f"Verdict on {_name(new.model_version)}, by the objective ({objective}): {found.objective.verdict}."
    )
    return "\n".join([verdict, "", _aligned(rows), "", *_notes(found)]).rstrip()


def _notes(found: "Comparison") -> Iterator[str]:
    if not math.isnan(found.split.observed):
        verdict = "as planned" if found.split.ok else "NOT as planned: check the logging before trusting this"
        yield f"The challenger has {found.split.observed:.1%} of the users, {verdict}."
    if found.impressions_left_out:
        yield f"{found.impressions_left_out:,} impressions lack their arm's model_version and are left out."
    if found.recommendations_left_out:
        yield f"{found.recommendations_left_out:,} lists from the catalogue are left out of both arms."
    if found.final_at and found.final_at > clock.now():
        day = clock.to_iso(found.final_at)[:10]
        yield f"Purchases and other actions on recent lists may still come, until {day}."


def _number(value: float, style: str) -> str:
    return "-" if math.isnan(value) else f"{value:{style}}"


def _interval(estimate: "Estimate", style: str) -> str:
    reach = f"{estimate.low:{style}} to {estimate.high:{style}}"
    return f"{_number(estimate.value, style)} ({'too little data' if math.isnan(estimate.low) else reach})"


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
