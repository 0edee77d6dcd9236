"""Fills in the report of a run that made a candidate."""

import polars as pl

from feature_repo.items.counts import timeline
from feature_repo.items.versions import Versions
from slatewise import clock
from slatewise.model.bundle import Bundle
from slatewise.model.predictor import Predictor
from slatewise.settings import Settings
from training.accuracy import measure
from training.prepare import Prepared
from training.report.derive import cut_backtest, weigh_clicks, weigh_factors
from training.report.run import RunReport
from training.sampling import NEGATIVES
from training.survey import Part
from training.verdict import Judged


def compile_report(
    report: RunReport,
    settings: Settings,
    prepared: Prepared,
    bundle: Bundle,
    judged: Judged,
    rows: pl.DataFrame,
) -> None:
    """`rows` are the candidate's predictions for the GATE part."""
    dataset, schema = prepared.dataset, bundle.schema
    recorded = rows.unique("list")["recorded"]
    report.facts = {
        "Lists from": clock.to_iso(prepared.split.since),
        "Lists until": clock.to_iso(dataset.newest[Part.GATE] // clock.SECOND * clock.SECOND),
        "Displayed items": dataset.count(*Part),
        "Held-out lists": len(recorded),
        "Without a record of the answer": f"{1 - recorded.sum() / len(recorded):.0%}",
        "Preset": settings.preset,
    }
    if not schema.calibrated:
        report.facts = {
            "Scores": "order items, and are not click probabilities",
            "Each list here": f"is an action's item, as its click, among {NEGATIVES} drawn at random",
            "Actions from": report.facts["Lists from"],
            "Actions until": report.facts["Lists until"],
            "Held-out actions": len(recorded),
            "Preset": settings.preset,
        }
    report.metrics, report.goals = judged.metrics, judged.goals
    report.objective, report.lift = judged.objective, judged.lift
    report.curves = {
        schema.surfaces[at]: schema.curves[schema.surfaces[at]] for at in rows["surface"].unique().sort()
    }
    report.fields_used = list(schema.names)
    report.fields_left_out = prepared.fields_left_out
    if rows["ctr"].is_finite().all():
        predictor, since = Predictor(bundle, "", Versions(settings).history()), prepared.split.gate_from[0]
        predictor.count(timeline(settings, since))
        report.backtest = cut_backtest(rows, measure)
        report.factors = weigh_factors(bundle, dataset, judged.objective)
        report.examples = weigh_clicks(predictor, prepared.examples)
