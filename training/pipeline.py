"""`slatewise train`: validate, fit, calibrate, gate, register, promote and report."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from feature_repo.log import Log
from feature_repo.materialize import materialize
from slatewise import clock
from slatewise.bundle import Bundle
from slatewise.disk import locked
from slatewise.errors import SlatewiseError
from slatewise.events import CLICK
from slatewise.registry import Registry
from slatewise.settings import Settings
from training import processes
from training.backtest import predict_parts
from training.learn import Learned, learn
from training.prepare import Prepared, prepare
from training.recipe import Recipe, recipe_for
from training.report import RunReport, write_report
from training.report.compile import compile_report
from training.survey import Part
from training.verdict import judge_candidate

REPORTS_KEPT = 60
_SHAPING = (
    "ignore_fields",
    "training_days",
    "max_training_rows",
    "denoise_strength",
    "attribution_seconds",
    "gate_margin",
    "goal_days",
    "objective",
    "goals",
)


def train(
    settings: Settings,
    *,
    until: int | None = None,
    seed: int = 0,
    promote: bool = True,
    accept_change: bool = False,
) -> dict[str, Any] | None:
    """Under `torchrun` the first process does all but the fitting alone, and the others return None."""
    recipe, search = recipe_for(settings, seed), settings.denoise_strength is None
    with processes.process_group():
        if processes.rank():
            if job := processes.from_first(None):
                learn(*job, search=search)
            return None
        run = _Run(settings, recipe, until, promote)
        with _workspace(settings) as folder:
            prepared = None
            try:
                prepared = run.prepare(folder, accept_change)
            finally:
                processes.from_first(prepared and (prepared.dataset, recipe))
            if prepared is None:
                return {"model_version": None, "promoted": False, "reason": run.nothing_new}
            return run.conclude(prepared, learn(prepared.dataset, recipe, search=search))


class _Run:
    def __init__(self, settings: Settings, recipe: Recipe, until: int | None, promote: bool) -> None:
        self._settings, self._recipe, self._registry = settings, recipe, Registry(settings)
        self._started, self._asked_until, self._promote = clock.now(), until, promote
        self._until = self._started if until is None else until
        self._facts: dict[str, Any] = {}
        self.nothing_new = ""

    def prepare(self, folder: Path, accept_change: bool) -> Prepared | None:
        """None if a registered model was made of the same data in the same way."""
        settings, models = self._settings, self._registry.models()
        materialize(settings, feast=False)
        shaping = [getattr(settings, name) for name in _SHAPING]
        how = repr([self._recipe, self._asked_until, self._promote, *shaping])
        self._facts = {"fingerprint": Log(settings).fingerprint(self._until), "recipe": how}
        for model in models:
            if self._facts.items() <= model.facts.items() and model.facts["complete"] and not accept_change:
                self.nothing_new = (
                    f"there is no new data since model {model.version} (see `slatewise models`)"
                )
                return None
        accepted = models[-1].facts.get("accepted_day") if models else None
        found = prepare(settings, folder, self._until, accept_change=accept_change, accepted_day=accepted)
        if isinstance(found, Prepared):
            return found
        path = self._write(RunReport(self._started, "Validation stopped the run", found))
        acceptable = all(check.passed for check in found.checks if check.date is None)
        advice = " If the change is deliberate, run `slatewise train --accept-change`" * acceptable
        raise SlatewiseError(f"validation failed: {'; '.join(found.failures)}. See {path}.{advice}")

    def conclude(self, prepared: Prepared, learned: Learned) -> dict[str, Any]:
        settings, dataset = self._settings, prepared.dataset
        rows = predict_parts(learned.network, dataset, Part.GATE)
        judged = judge_candidate(settings, prepared, self._until, rows)
        verdict = judged.verdict
        bundle = Bundle(dataset.schema, self._recipe.sizes, settings.window, learned.network)
        facts = self._facts | {
            "learned_until": dataset.newest[Part.VALIDATION],
            # Lists that were too recent to use are new data for the next run.
            "complete": self._asked_until is not None or prepared.newest < prepared.split.until,
            "accepted_day": prepared.validation.accepted_day,
            "passed": verdict.passed,
            "reasons": verdict.reasons,
            "metrics": judged.metrics["Candidate"],
            "goals": learned.network.goals,
            "lift": judged.lift,
        }
        version = self._registry.register(bundle.save, facts)
        promoted = verdict.passed and self._promote and self._registry.promote(version)
        self._registry.prune()
        if promoted:
            outcome = f"Model {version} was promoted"
        elif not verdict.passed:
            outcome = f"The gate refused model {version}: {'; '.join(verdict.reasons)}"
            if not self._registry.deployment().serving:
                outcome += ". Until one passes, candidates keep their incoming order"
        else:
            outcome = f"Model {version} passed, and waits for `slatewise promote {version}`"
            outcome += " because an experiment is running" * self._promote

        report = RunReport(self._started, outcome.partition(":")[0], prepared.validation, verdict)
        compile_report(report, settings, prepared, bundle, judged, rows)
        report.facts["Seed"], report.epochs, report.denoising = (
            self._recipe.seed,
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
            "rows": dataset.count(*Part),
            **msgspec.to_builtins(figures),
            "fields_used": report.fields_used,
            "fields_left_out": prepared.fields_left_out,
            "denoise_strength": learned.denoising.strength,
            "days_left_out": [clock.to_iso(day) for day in prepared.validation.bad_days],
            "report": str(self._write(report)),
        }

    def _write(self, report: RunReport) -> Path:
        folder = self._settings.home / "reports"
        path = folder / f"{clock.to_datetime(self._started):%Y-%m-%dT%H%M%S.%f}.html"
        write_report(path, report)
        for old in sorted(folder.glob("*.html"))[:-REPORTS_KEPT]:
            old.unlink()
        return path


@contextmanager
def _workspace(settings: Settings) -> Iterator[Path]:
    """An empty folder, for one run at a time; a second waits. What a killed run left there is deleted."""
    folder = settings.home / "training"
    settings.home.mkdir(parents=True, exist_ok=True)
    with locked(settings.home / ".training.lock"):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
