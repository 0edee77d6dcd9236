"""The registry's commands: models, promote, rollback, reencode and experiment."""

import math
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from infra.command import Commands, Result
from slatewise import clock
from slatewise.errors import SlatewiseError
from slatewise.settings import Settings

if TYPE_CHECKING:
    from slatewise.registry import Deployment, Experiment, Registry
    from training.sequential import Estimate


def declare(commands: Commands) -> None:
    commands.add("models", models)
    commands.add("promote", promote).add_argument("version", metavar="V")
    commands.add("rollback", rollback)
    commands.add("reencode", reencode)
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
    roles = registry.roles()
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


def reencode(settings: Settings, _: Namespace) -> Result:
    """Encode the users' stored clicks for the models that now serve."""
    from feature_repo.users.ingest import Ingest

    return Result({"users": Ingest(settings).reencode()})


def start(settings: Settings, arguments: Namespace) -> Result:
    """Give a share of the users to a model. Nightly promotions wait until the experiment ends."""
    from infra.experiment_report import title

    started = _registry(settings).start_experiment(arguments.version, arguments.share)
    return Result(_described(started), f"{title(started)} Nightly promotions wait until it ends.")


def stop(settings: Settings, _: Namespace) -> Result:
    """Return every user to the serving model."""
    stopped = _registry(settings).stop_experiment()
    return Result(_described(stopped), f"Experiment {stopped.id} ended. Model {stopped.control} is serving.")


def report(settings: Settings, _: Namespace) -> Result:
    """Compare each goal and revenue in the newest experiment, running or ended."""
    if not (experiment := _registry(settings).experiment()):
        raise SlatewiseError("there has been no experiment: see `slatewise experiment start`")
    from infra.experiment_report import analyse, describe, title

    found = analyse(settings, experiment)
    data = {"experiment": _described(experiment)} | msgspec.structs.asdict(found)
    data["final_at"] = found.final_at and clock.to_iso(found.final_at)
    told = describe(found)
    rows = [["", *told.arms, "change (95%)", "verdict"]]
    for name, old, new, change in told.rows:
        rows.append([name, old, new, *((_interval(change.lift), change.verdict) if change else ("", ""))])
    parts = title(experiment), told.verdict, _aligned(rows), "\n".join(told.notes)
    return Result(data, "\n\n".join(parts).rstrip())


def _registry(settings: Settings) -> Registry:
    from slatewise.registry import Registry

    return Registry(settings)


def _changed(before: Deployment, version: str) -> Result:
    ended = f" Experiment {before.experiment.id} ended." if before.experiment else ""
    data = {"model_version": version, "previous": before.serving, "experiment_ended": bool(ended)}
    return Result(data, f"Model {version} is serving.{ended}")


def _described(experiment: Experiment) -> dict[str, Any]:
    return msgspec.structs.asdict(experiment) | {
        "id": str(experiment.id),
        "started": clock.to_iso(experiment.started),
        "stopped": experiment.stopped and clock.to_iso(experiment.stopped),
    }


def _interval(estimate: Estimate) -> str:
    value = "-" if math.isnan(estimate.value) else f"{estimate.value:+.1%}"
    reach = "too little data" if math.isnan(estimate.low) else f"{estimate.low:+.1%} to {estimate.high:+.1%}"
    return f"{value} ({reach})"


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows)
