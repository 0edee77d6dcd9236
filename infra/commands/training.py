"""`train` and `evaluate`."""

import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import msgspec

from infra.command import Commands, Result, objective, timestamp
from slatewise.settings import Settings


def declare(commands: Commands) -> None:
    parser = commands.add("train", _train)
    parser.add_argument("--until", type=timestamp, metavar="T", help="read only the events before T")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--no-promote", action="store_true", help="register the model without serving it")
    parser.add_argument("--accept-change", action="store_true", help="the newest day changed on purpose")

    parser = commands.add("evaluate", _evaluate)
    parser.add_argument("--since", type=timestamp, metavar="T", help="only the lists displayed from T on")
    parser.add_argument("--version", metavar="V", help="a model other than the serving one")
    parser.add_argument("--scores", type=Path, metavar="OUT.csv", help="write each displayed item's scores")
    parser.add_argument(
        "--objective", type=objective, metavar="X", help="a goal, revenue, or weights as JSON"
    )
    parser.add_argument("--unordered", action="store_true", help="hide the incoming rank from the model")


def figures_table(figures: dict[str, dict[str, Any]]) -> str:
    """A line for each named set of metrics."""
    columns = {
        "auc": "AUC",
        "ndcg": "NDCG@10",
        "log_loss": "Log loss",
        "predicted_over_actual": "Pred/actual",
    }
    lines = [" " * 12 + "".join(f"{title:>13}" for title in columns.values())]
    for name, row in figures.items():
        lines.append(f"{name:12}" + "".join(f"{_figure(row[key], '.4f'):>13}" for key in columns))
    return "\n".join(lines)


def lift_table(done: dict[str, Any]) -> str:
    if not done["calibrated"]:
        return (
            "It learned from actions, with too few displayed lists to judge it on. So its scores order items,"
            " and are not click probabilities.\nThese figures are of telling each action's item from others"
            " drawn at random:"
        )
    weights = done["objective"]
    ranked_for = min(weights) if list(weights.values()) == [1] else msgspec.json.encode(weights).decode()
    lines = [f"Ranked for {ranked_for}, against the order shown (95% interval):"]
    for goal, lift in done["lift"].items():
        if not math.isnan(lift["estimate"]):
            estimate, low, high = (_figure(lift[key], "+.1%") for key in ("estimate", "low", "high"))
            reach = "too few to bound" if low == "-" else f"{low} to {high}"
            lines.append(f"  {goal:12}{estimate:>8}  ({reach})  {lift['verdict']}")
    return "\n".join(lines)


def _figure(value: float, style: str) -> str:
    return "-" if math.isnan(value) else format(value, style)


def _train(settings: Settings, arguments: Namespace) -> Result | None:
    """Validate the log, fit a model, and promote it if it passes the gate."""
    from training.pipeline import train

    done = train(
        settings,
        until=arguments.until,
        seed=arguments.seed,
        promote=not arguments.no_promote,
        accept_change=arguments.accept_change,
    )
    if done is None:
        return None
    if done["model_version"] is None:
        return Result(done, done["reason"].capitalize())
    lines = [done["reason"]]
    if done["metrics"]["Candidate"]["clicks"]:
        lines += [lift_table(done), figures_table(done["metrics"] | done["goals"])]
    lines.append(f"Fields used: {', '.join(map(repr, done['fields_used'])) or 'none'}")
    lines += [f"Left out {name!r}: {reason}" for name, reason in done["fields_left_out"].items()]
    lines += [f"Left out the day {day[:10]}: it failed validation" for day in done["days_left_out"]]
    return Result(done, "\n".join([*lines, f"Report: {done['report']}"]))


def _evaluate(settings: Settings, arguments: Namespace) -> Result:
    """Backtest a model on the log, and estimate its lift over the order shown."""
    from training.evaluate import evaluate

    done = evaluate(
        settings,
        since=arguments.since,
        version=arguments.version,
        scores=arguments.scores,
        objective=arguments.objective,
        ordered=not arguments.unordered,
    )
    size = f"{done['lists']:,} lists, {done['rows']:,} displayed items, {done['clicks']:,} clicks"
    others = {"Order shown": done["order_shown"], "Click rate": done["baseline"]}
    if not done["calibrated"]:
        size, others = f"{done['lists']:,} actions", {"Popularity": done["baseline"]}
    figures = {f"Model {done['model_version']}": done} | others | done["goals"]
    lines = [size, lift_table(done), figures_table(figures)]
    if learned := done["rows_learned_from"]:
        lines.append(
            f"{learned:,} of the items are older than the model: for fair figures give a later --since."
        )
    return Result(done, "\n".join(lines))
