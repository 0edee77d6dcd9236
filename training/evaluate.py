"""`slatewise evaluate`: backtest a registered model on the log."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from feature_repo.log import Log
from feature_repo.materialize import materialize
from feature_repo.sources import Sources
from slatewise import clock
from slatewise.bundle import Bundle
from slatewise.errors import SlatewiseError, UsageError
from slatewise.events import CLICK
from slatewise.features.schema import Curve, Schema
from slatewise.objective import REVENUE, Objective, known, weights
from slatewise.predictor import Predictor
from slatewise.registry import Registry
from slatewise.settings import Settings
from slatewise.slate import Slate
from training.backtest import join, of_goal, predict_requests, scored_for
from training.curves import CurveTally
from training.dataset import logged_requests
from training.lift import lifts, moved, outcomes_in
from training.metrics import measure, measure_baseline, measure_shown


def evaluate(
    settings: Settings,
    *,
    since: int | None = None,
    version: str | None = None,
    scores: Path | None = None,
    objective: Objective | None = None,
    ordered: bool = True,
) -> dict[str, Any]:
    registry = Registry(settings)
    if not (version := version or registry.deployment().serving):
        raise SlatewiseError("no model is serving: run `slatewise train`, or name one with --version")
    learned_until = registry.facts(version)["learned_until"]
    materialize(settings, feast=False)
    predictor = load_predictor(settings, version, since or 0)
    wanted = weights(objective) if objective else known(weights(settings.objective), predictor.goals)
    if unknown := wanted.keys() - predictor.goals:
        raise UsageError(f"--objective: model {version} has no goal {min(unknown)!r}, only {predictor.goals}")
    window, end = predictor.bundle.window, Log(settings).last_timestamp() or 0
    tally, outcomes = CurveTally(window), list[pl.DataFrame]()

    def frames() -> Iterator[pl.DataFrame]:
        requests = logged_requests(settings, window, since, None, ordered=ordered)
        for number, (rows, lists) in enumerate(predict_requests(predictor, requests, end)):
            rows = scored_for(rows, wanted)
            if scores:  # opened only now, so that a failure leaves an earlier file as it was
                with scores.open("ab" if number else "wb") as out:
                    _scores_table(rows, lists, predictor.goals).write_csv(out, include_header=not number)
            for _, slate in lists:
                tally.add(slate)
            outcomes.append(moved(rows, outcomes_in(rows)))
            learned = pl.col("timestamp") <= learned_until
            yield rows.drop("user", "surface", "timestamp", "new_user", "new_item").with_columns(
                rows.select(learned=learned)
            )
        if not outcomes:
            raise SlatewiseError("no list was displayed in that period: give an earlier --since")

    rows = join(frames())
    curves = _curves(predictor.bundle.schema, tally)
    found = {
        "rows_learned_from": rows["learned"].sum(),
        "lists_without_record": rows.filter(~pl.col("recorded"))["list"].n_unique(),
        "baseline": measure_baseline(rows),
        "order_shown": measure_shown(rows),
        "goals": {goal: measure(of_goal(rows, goal)) for goal in predictor.goals if goal != CLICK},
        "objective": wanted,
        "lift": lifts(pl.concat(outcomes), outcomes_in(rows), wanted, list(curves.values())),
        "curves": curves,
    }
    return {"model_version": version, **msgspec.structs.asdict(measure(rows)), **msgspec.to_builtins(found)}


def load_predictor(settings: Settings, version: str, since: int) -> Predictor:
    """A registered model, ready to score lists from `since` on."""
    sources = Sources(settings)
    predictor = Predictor(Bundle.load(Registry(settings).folder(version)), version, sources.item_versions())
    since = max(0, since - clock.DAY)  # a list is scored as of its request, which came earlier
    predictor.count(sources.item_counts(since), sources.action_counts(since))
    return predictor


def _curves(schema: Schema, tally: CurveTally) -> dict[str, Curve]:
    """For each surface, the model's curve or that of these lists, whichever more swaps have measured."""
    fresh = tally.curves(schema.surfaces)
    return {
        name: max(fresh[name], schema.curves.get(name, fresh[name]), key=lambda c: c.swaps) for name in fresh
    }


def _scores_table(rows: pl.DataFrame, lists: list[tuple[str, Slate]], goals: list[str]) -> pl.DataFrame:
    ids = pl.DataFrame(
        {
            "impression_id": [slate.impression_id for _, slate in lists for _ in slate.items],
            "item_id": [item for _, slate in lists for item in slate.items],
        }
    )
    # A spreadsheet would run an id that starts like a formula. An apostrophe keeps it text.
    formula = pl.all().str.contains(r"^[=+\-@\t\r]") & ~pl.all().str.contains(r"^-\d+$")
    safe = ids.select(pl.when(formula).then("'" + pl.all()).otherwise(pl.all()).name.keep())
    chances = {f"p_{goal}": f"p.{goal}" for goal in goals if goal not in (CLICK, REVENUE)}
    return safe.hstack(rows.select("position", "clicked", "score", "ctr", **chances))
