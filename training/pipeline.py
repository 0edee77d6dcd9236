"""`slatewise train`: validate, fit, calibrate, gate, register, promote and report."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from feature_repo.items.counts import capped_users
from feature_repo.materialize import materialize
from feature_repo.offline.log import Log
from slatewise import clock, progress
from slatewise.errors import SlatewiseError, UsageError
from slatewise.events import CLICK
from slatewise.locks import lock
from slatewise.model.bundle import Bundle
from slatewise.registry import Registry
from slatewise.settings import Settings
from slatewise.storage import Storage, StorageError
from training import processes
from training.backtest import predict_parts
from training.dataset import FOLDER
from training.learn import Learned, learn
from training.prepare import Prepared, prepare
from training.ray_fit import learn_on_ray
from training.recipe import Recipe, recipe_for
from training.report import RunReport, render
from training.report.compile import compile_report
from training.survey import Part
from training.verdict import judge_candidate

REPORTS_KEPT = 60
_SHAPING = (
    "ignore_fields",
    "text_encoder",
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
    """Under `torchrun` the first process does all but the fitting by itself, and the others return None."""
    if not 0 <= seed < 2**32:
        raise UsageError("--seed must be from 0 to 4294967295")
    with processes.process_group(settings):
        recipe, search = recipe_for(settings, seed), settings.denoise_strength is None
        if settings.ray_address and processes.count() > 1:
            raise UsageError("with ray_address, Ray Train starts the processes: run it without torchrun")
        if processes.rank():
            if job := processes.from_first(None):
                learn(*job, search=search)
            return None
        run = _Run(settings, recipe, until, promote)
        with lock(settings, "training") as held, _workspace(settings) as folder:
            prepared = None
            try:
                prepared = run.prepare(folder, accept_change)
            finally:
                processes.from_first(prepared and (prepared.dataset, recipe))
            if prepared is None:
                return {"model_version": None, "promoted": False, "reason": run.nothing_new}
            progress.note(f"fitting on {prepared.dataset.count(Part.FIT):,} displayed items")
            if settings.ray_address:
                learned = learn_on_ray(settings, prepared.dataset, seed, search)
            else:
                learned = learn(prepared.dataset, recipe, search=search)
            held.check()
            progress.note("judging the model and writing the report")
            return run.conclude(prepared, learned)


class _Run:
    def __init__(self, settings: Settings, recipe: Recipe, until: int | None, promote: bool) -> None:
        self._settings, self._recipe, self._registry = settings, recipe, Registry(settings)
        self._started, self._asked_until, self._promote = clock.now(), until, promote
        self._until = self._started if until is None else until
        self._facts: dict[str, Any] = {}
        self._report = f"reports/{clock.to_datetime(self._started):%Y-%m-%dT%H%M%S.%f}.html"
        self.nothing_new = ""

    def prepare(self, folder: Path, accept_change: bool) -> Prepared | None:
        """None if a registered model was made of the same data in the same way."""
        settings, models = self._settings, self._registry.models()
        progress.note("reading and validating the log")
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
        advice = " If the change is deliberate, run `slatewise train --accept-change`" * found.acceptable
        raise SlatewiseError(f"validation failed: {'; '.join(found.failures)}. See {path}.{advice}")

    def conclude(self, prepared: Prepared, learned: Learned) -> dict[str, Any]:
        settings, dataset = self._settings, prepared.dataset
        rows = predict_parts(learned.network, dataset, Part.GATE)
        judged = judge_candidate(settings, prepared, self._until, rows)
        verdict = judged.verdict
        bundle = Bundle.of(
            dataset.schema, self._recipe.sizes, settings.window, learned.network, prepared.related
        )
        facts = self._facts | {
            "learned_until": dataset.newest[Part.VALIDATION],
            # Lists that were too recent to use are new data for the next run.
            "complete": self._asked_until is not None or prepared.newest < prepared.split.until,
            "accepted_day": prepared.validation.accepted_day,
            "passed": verdict.passed,
            "reasons": verdict.reasons,
            "metrics": judged.metrics["Candidate"],
            "calibrated": dataset.schema.calibrated,
            "goals": learned.network.goals,
            "lift": judged.lift,
            "report": self._report,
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
            "calibrated": dataset.schema.calibrated,
            "actions_learned": dataset.schema.sampled,
            "rows": dataset.count(*Part),
            **msgspec.to_builtins(figures),
            "fields_used": report.fields_used,
            "fields_left_out": prepared.fields_left_out,
            "denoise_strength": learned.denoising.strength,
            "days_left_out": [clock.to_iso(day) for day in prepared.validation.bad_days],
            "report": self._write(report),
        }

    def _write(self, report: RunReport) -> str:
        storage, checked = Storage(self._settings), report.validation.checks
        first = min((check.measure.day for check in checked if check.measure.day), default=self._until)
        report.capped_users = capped_users(self._settings, first, self._until)
        storage.put(self._report, render(report).encode())
        pages = [entry.path for entry in storage.list("reports") if entry.path.endswith(".html")]
        storage.delete(*pages[:-REPORTS_KEPT])
        return storage.uri(self._report)


@contextmanager
def _workspace(settings: Settings) -> Iterator[Path]:
    """An empty folder for the chunks. What a killed run left there, or in the storage, is deleted."""
    folder, storage = settings.home / FOLDER, Storage(settings)

    def clear() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        storage.delete(*(entry.path for entry in storage.list(FOLDER)))

    clear()
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        with suppress(StorageError):
            clear()
