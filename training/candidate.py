"""The part of a run that needs PyTorch: fit a candidate, judge it, register it and report on it."""

from typing import Any

import msgspec

from slatewise import clock
from slatewise.events import CLICK
from slatewise.model.bundle import Bundle
from slatewise.settings import Settings
from training import processes
from training.backtest import predict_parts
from training.dataset import Dataset
from training.learn import Learned, learn
from training.prepare import Prepared
from training.ray_fit import learn_on_ray
from training.recipe import PRESETS, recipe_for
from training.report import RunReport
from training.report.compile import compile_report
from training.runs import Run
from training.survey import Part
from training.verdict import judge_candidate


def fit(settings: Settings, dataset: Dataset, seed: int) -> Learned:
    search = settings.denoise_strength is None
    if settings.ray_address:
        return learn_on_ray(settings, dataset, seed, search)
    processes.choose_device(settings)
    return learn(dataset, recipe_for(settings, seed), search=search)


def conclude(run: Run, prepared: Prepared, learned: Learned) -> dict[str, Any]:
    settings, dataset = run.settings, prepared.dataset
    rows = predict_parts(learned.network, dataset, Part.GATE)
    judged = judge_candidate(settings, prepared, run.until, rows)
    verdict = judged.verdict
    bundle = Bundle.of(
        dataset.schema, PRESETS[settings.preset].sizes, settings.window, learned.network, prepared.related
    )
    facts = run.facts | {
        "learned_until": dataset.newest[Part.VALIDATION],
        # Lists that were too recent to use are new data for the next run.
        "complete": run.asked_until is not None or prepared.newest < prepared.split.until,
        "accepted_day": prepared.validation.accepted_day,
        "passed": verdict.passed,
        "reasons": verdict.reasons,
        "metrics": judged.metrics["Candidate"],
        "calibrated": dataset.schema.calibrated,
        "goals": learned.network.goals,
        "lift": judged.lift,
        "report": run.report_path,
    }
    version = run.registry.register(bundle.save, facts)
    promoted = verdict.passed and run.promote and run.registry.promote(version)
    run.registry.prune()
    if promoted:
        outcome = f"Model {version} was promoted"
    elif not verdict.passed:
        outcome = f"The gate refused model {version}: {'; '.join(verdict.reasons)}"
        if not run.registry.deployment().serving:
            outcome += ". Until one passes, candidates keep their incoming order"
    else:
        outcome = f"Model {version} passed, and waits for `slatewise promote {version}`"
        outcome += " because an experiment is running" * run.promote

    report = RunReport(run.started, outcome.partition(":")[0], prepared.validation, verdict)
    compile_report(report, settings, prepared, bundle, judged, rows)
    report.facts["Seed"], report.epochs, report.denoising = (
        run.seed,
        learned.epochs,
        learned.denoising,
    )
    figures = {
        "metrics": judged.metrics,
        "goals": {goal: one for goal, one in judged.goals.items() if goal != CLICK},
        "objective": judged.objective,
        "lift": judged.lift,
        "curves": dataset.schema.curves,
    }
    return {
        "model_version": version,
        "promoted": promoted,
        "reason": outcome,
        "calibrated": dataset.schema.calibrated,
        "actions_learned": dataset.schema.sampled,
        "rows": dataset.count(*Part),
        **msgspec.to_builtins(figures),
        "fields_used": report.fields_used,
        "fields_left_out": prepared.fields_left_out,
        "denoise_strength": learned.denoising.strength,
        "days_left_out": [clock.to_iso(day) for day in prepared.validation.bad_days],
        "report": run.write(report),
    }
