"""`slatewise evaluate`: backtest a registered model on the log, a shard at a time."""

import pickle
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import msgspec
import polars as pl

from feature_repo.materialize import materialize
from feature_repo.offline.log import Log
from slatewise import clock
from slatewise.errors import SlatewiseError, UsageError
from slatewise.events import CLICK
from slatewise.features.schema import Curve, Schema
from slatewise.objective import REVENUE, Objective, known, weights
from slatewise.outputs import replacing, write_csv
from slatewise.registry import Registry
from slatewise.settings import Settings
from slatewise.shards import Shard, map_shards, shards_for
from slatewise.slate import Sampled, Slate
from training.accuracy import MetricTally, as_baseline, as_shown, order_only
from training.backtest import Registered, of_goal, predict_requests, scored_for
from training.curves import CurveTally
from training.dataset import logged_requests
from training.lift import lifts, moved, with_revenue
from training.sampling import Sampler, sampler_for


@dataclass
class _Sums:
    """Of bounded size."""

    curves: CurveTally
    goals: defaultdict[str, MetricTally] = field(default_factory=lambda: defaultdict(MetricTally))
    baseline: MetricTally = field(default_factory=MetricTally)
    shown: MetricTally = field(default_factory=MetricTally)
    learned_rows: int = 0
    unrecorded_lists: int = 0

    def merge(self, other: _Sums) -> None:
        self.curves.merge(other.curves)
        for goal, tally in other.goals.items():
            self.goals[goal].merge(tally)
        self.baseline.merge(other.baseline)
        self.shown.merge(other.shown)
        self.learned_rows += other.learned_rows
        self.unrecorded_lists += other.unrecorded_lists


@dataclass(frozen=True)
class _Backtest:
    since: int | None
    end: int  # the time up to which the log is known
    learned_until: int
    objective: dict[str, float]
    ordered: bool
    scores: bool
    sampler: Sampler | None  # if the model is judged on actions, as it was at the gate


def evaluate(
    settings: Settings,
    *,
    since: int | None = None,
    version: str | None = None,
    scores: Path | None = None,
    objective: Objective | None = None,
    ordered: bool = True,
) -> dict[str, Any]:
    registry, log = Registry(settings), Log(settings)
    if not (version := version or registry.deployment().serving):
        raise SlatewiseError("no model is serving: run `slatewise train`, or name one with --version")
    learned_until = registry.facts(version)["learned_until"]
    materialize(settings, feast=False)
    # A list is scored as of its request, which may have come before `since`.
    model = Registered(settings, version, max(0, (since or 0) - clock.DAY))
    goals = [CLICK, *model.bundle.network.goals]
    wanted = weights(objective) if objective else known(weights(settings.objective), goals)
    if unknown := wanted.keys() - goals:
        raise UsageError(f"--objective: model {version} has no goal {min(unknown)!r}, only {goals}")
    end, calibrated = log.last_timestamp() or 0, model.bundle.schema.calibrated
    sampler = None if calibrated else sampler_for(settings, since or 0, end + 1)
    backtest = _Backtest(since, end, learned_until, wanted, ordered, bool(scores), sampler)
    shards = shards_for(sampler.rows if sampler else log.displayed(since, None))
    sums = _Sums(CurveTally(model.bundle.window))

    with ExitStack() as files:
        # The lift needs the curves of all the shards, so their outcomes wait on disk.
        outcomes, out = (
            files.enter_context(TemporaryFile()),
            scores and files.enter_context(replacing(scores)),
        )
        for own, frames, tables in map_shards(settings, partial(_shard, model, backtest), shards, "Scoring"):
            if out and tables:
                write_csv(pl.concat(tables), out, header=not sums.goals)
            if frames:
                pickle.dump(pl.concat(frames), outcomes)
            sums.merge(own)
        if not sums.goals:
            missing = "no list was displayed" if calibrated else "there is no action on a known item"
            raise SlatewiseError(f"{missing} in that period: give an earlier --since")
        curves = _curves(model.bundle.schema, sums.curves)
        lift = lifts(_read_back(outcomes), with_revenue(goals), wanted, list(curves.values()))
    found = {
        "rows_learned_from": sums.learned_rows,
        "lists_without_record": sums.unrecorded_lists,
        "baseline": sums.baseline.metrics(),
        "order_shown": order_only(sums.shown.metrics()),
        "goals": {goal: sums.goals[goal].metrics() for goal in goals if goal != CLICK},
        "objective": wanted,
        "lift": lift,
        "curves": curves,
    }
    if not calibrated:  # nothing was shown
        found |= {"order_shown": None, "lift": {}, "curves": {}}
    clicks = msgspec.structs.asdict(sums.goals[CLICK].metrics())
    return {"model_version": version, "calibrated": calibrated, **clicks, **msgspec.to_builtins(found)}


def _shard(
    model: Registered, backtest: _Backtest, shard: Shard
) -> tuple[_Sums, list[pl.DataFrame], list[pl.DataFrame]]:
    """The shard's sums, its rows with an outcome, and its scores if they are wanted."""
    predictor, window = model.predictor, model.bundle.window
    sums, outcomes, tables = _Sums(CurveTally(window)), [], []
    requests = logged_requests(
        model.log,
        window,
        backtest.since,
        None,
        shard=shard,
        ordered=backtest.ordered,
        sample=backtest.sampler,
    )
    if backtest.sampler:
        requests = (request for request in requests if type(request.slate) is Sampled)
    for rows, lists in predict_requests(predictor, requests, backtest.end):
        rows = scored_for(rows, backtest.objective)
        for _, slate in lists:
            sums.curves.add(slate)
        for goal in predictor.goals:
            sums.goals[goal].add(of_goal(rows, goal))
        sums.baseline.add(as_baseline(rows))
        sums.shown.add(as_shown(rows))
        sums.learned_rows += int((rows["timestamp"] <= backtest.learned_until).sum())
        sums.unrecorded_lists += sum(slate.answer is None for _, slate in lists)
        outcomes.append(moved(rows, with_revenue(predictor.goals)))
        if backtest.scores:
            tables.append(_scores_table(rows, lists, predictor.goals))
    return sums, outcomes, tables


def _read_back(file: IO[bytes]) -> Iterator[pl.DataFrame]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)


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
    chances = {f"p_{goal}": f"p.{goal}" for goal in goals if goal not in (CLICK, REVENUE)}
    return ids.hstack(rows.select("position", "clicked", "score", "ctr", **chances))
