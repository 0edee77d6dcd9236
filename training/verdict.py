"""Puts a candidate before the gate: measures it, the click rate and the serving model on the same lists."""

import logging
from dataclasses import dataclass
from functools import partial
from itertools import chain

import polars as pl

from slatewise.errors import SlatewiseError
from slatewise.events import CLICK
from slatewise.objective import known, weights
from slatewise.registry import Registry
from slatewise.settings import Settings
from slatewise.shards import Shard, map_shards
from training import gate
from training.accuracy import Metrics, as_baseline, as_shown, measure, order_only
from training.backtest import Registered, join, of_goal, predict_requests, scored_for
from training.dataset import split_requests
from training.gate import Verdict, judge, likeness
from training.lift import Lift, lifts, moved, with_revenue
from training.prepare import Prepared
from training.survey import Part, Split

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Judged:
    verdict: Verdict
    metrics: dict[str, Metrics]  # of clicks, by model
    goals: dict[str, Metrics]  # the candidate's, by goal
    objective: dict[str, float]
    lift: dict[str, Lift]


def judge_candidate(settings: Settings, prepared: Prepared, until: int, rows: pl.DataFrame) -> Judged:
    """`rows` are the candidate's predictions for the GATE part. Those past a user's cap have no say."""
    schema, counted = prepared.dataset.schema, rows["counted"] | (not rows["counted"].any())
    rows = rows.filter(counted)
    learned = [CLICK, *(goal.name for goal in schema.goals)]
    objective, outcomes = known(weights(settings.objective), learned), with_revenue(learned)
    curves = [schema.curves[surface] for surface in schema.surfaces]
    own = {goal: measure(of_goal(rows, goal)) for goal in learned}
    metrics, lift, baseline = {"Candidate": own[CLICK]}, {}, "popularity"
    if schema.calibrated:
        lift = lifts([moved(scored_for(rows, objective), outcomes)], outcomes, objective, curves)
        metrics["Order shown"], baseline = order_only(measure(as_shown(rows))), "the click rate"
    metrics[baseline.removeprefix("the ").capitalize()] = measure(as_baseline(rows))

    if not (verdict := gate.enough_to_judge(own[CLICK])).passed:
        return Judged(verdict, metrics, own, objective, lift)
    goals = [goal for goal in learned if goal == CLICK or goal in settings.goals]
    verdicts = [
        gate.about(
            goal,
            judge(own[goal], measure(as_baseline(of_goal(rows, goal))), baseline, settings.gate_margin),
        )
        for goal in goals
    ]
    verdicts += [gate.unjudged(goal, own.get(goal)) for goal in settings.goals]
    if serving := Registry(settings).deployment().serving:
        against, theirs = _against(settings, serving, prepared, until, rows, counted, goals)
        verdicts, metrics = verdicts + against, {"Candidate": own[CLICK]} | theirs | metrics
    elif lift:  # the order shown is then what the candidate would replace
        verdicts.append(gate.keeps_up(lift.get("objective") or lift[min(objective)], settings.gate_margin))
    return Judged(gate.together(verdicts), metrics, own, objective, lift)


def _against(
    settings: Settings,
    serving: str,
    prepared: Prepared,
    until: int,
    rows: pl.DataFrame,
    counted: pl.Series,
    goals: list[str],
) -> tuple[list[Verdict], dict[str, Metrics]]:
    """The verdicts against the serving model, and its figures for clicks."""
    if (rows["timestamp"] <= Registry(settings).facts(serving)["learned_until"]).all():
        reason = f"model {serving} has learned from all these lists; `slatewise promote` replaces it anyway"
        return [Verdict(False, [reason])], {}
    try:
        rival = Registered(settings, serving, prepared.split.gate_from[0])
    except SlatewiseError as error:  # a damaged model must not block its own replacement
        logger.warning("the candidate faces only the click rate: %s", error)
        return [], {}
    work = partial(_predict_shard, rival, prepared.split, until, prepared.end)
    their_rows = join(chain.from_iterable(map_shards(settings, work, prepared.split.shards, "Backtesting")))
    their_rows = their_rows.filter(counted)
    their_goals = [CLICK, *rival.bundle.network.goals]
    verdicts = [
        Verdict(
            False,
            [f"model {serving} predicts `{goal}`, which the objective needs and this log no longer has"],
        )
        for goal in settings.goals
        if goal in their_goals and goal not in goals
    ]
    for goal in (goal for goal in goals if goal in their_goals):
        own, theirs = of_goal(rows, goal), of_goal(their_rows, goal)
        alike = likeness(own["ctr"], theirs["ctr"])
        verdict = judge(measure(own), measure(theirs), f"model {serving}", settings.gate_margin, alike)
        verdicts.append(gate.about(goal, verdict))
    return verdicts, {f"Model {serving}": measure(their_rows)}


def _predict_shard(rival: Registered, split: Split, until: int, end: int, shard: Shard) -> list[pl.DataFrame]:
    requests = split_requests(rival.log, rival.bundle.window, split, until, shard, Part.GATE)
    return [frame for frame, _ in predict_requests(rival.predictor, requests, end)]
