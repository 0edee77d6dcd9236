"""`slatewise train`: validate, fit, calibrate, gate, register, promote and report.

PyTorch takes seconds to import, so that waits until other processes are building the training set.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from feature_repo.materialize import materialize
from slatewise import progress
from slatewise.errors import SlatewiseError, UsageError
from slatewise.locks import lock
from slatewise.settings import Settings
from slatewise.storage import Storage, StorageError
from training.dataset import FOLDER, Dataset
from training.prepare import Prepared, prepare
from training.report import RunReport
from training.runs import Run
from training.survey import Part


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
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return _lead(Run(settings, seed, until, promote), accept_change, lambda _: None)
    from training import candidate, processes

    with processes.process_group(settings):
        if settings.ray_address and processes.count() > 1:
            raise UsageError("with ray_address, Ray Train starts the processes: run it without torchrun")
        if not processes.rank():
            return _lead(Run(settings, seed, until, promote), accept_change, processes.from_first)
        if dataset := processes.from_first(None):
            candidate.fit(settings, dataset, seed)
        return None


def _lead(run: Run, accept_change: bool, share: Callable[[Dataset | None], object]) -> dict[str, Any]:
    """`share` gives the other processes the data set, or tells them that there is none."""
    settings, dataset = run.settings, None
    with lock(settings, "training") as held, _workspace(settings) as folder:
        try:
            progress.note("reading and validating the log")
            materialize(settings, feast=False)
            if (same := run.model_with(run.facts)) and not accept_change:
                reason = f"there is no new data since model {same} (see `slatewise models`)"
                return {"model_version": None, "promoted": False, "reason": reason}
            prepared = _prepare(run, folder, accept_change)
            dataset = prepared.dataset
        finally:
            share(dataset)
        from training import candidate

        progress.note(f"fitting on {dataset.count(Part.FIT):,} displayed items")
        learned = candidate.fit(settings, dataset, run.seed)
        held.check()
        progress.note("judging the model and writing the report")
        return candidate.conclude(run, prepared, learned)


def _prepare(run: Run, folder: Path, accept_change: bool) -> Prepared:
    models = run.registry.models()
    accepted = models[-1].facts.get("accepted_day") if models else None
    found = prepare(run.settings, folder, run.until, accept_change=accept_change, accepted_day=accepted)
    if isinstance(found, Prepared):
        return found
    path = run.write(RunReport(run.started, "Validation stopped the run", found))
    advice = " If the change is deliberate, run `slatewise train --accept-change`" * found.acceptable
    raise SlatewiseError(f"validation failed: {'; '.join(found.failures)}. See {path}.{advice}")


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
