"""How fast DCIN with DCF trains, beside Torch-RecHub's DIN with the same tower, batch and history.

DIN reads no display contexts, and has its default attention unit, the lighter of the two that the library
shows. As in its own example, a click is an item and its category.
"""

import contextlib
import io
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from torch_rechub.basic.features import SequenceFeature, SparseFeature
from torch_rechub.models.ranking import DIN
from torch_rechub.trainers import CTRTrainer
from torch_rechub.utils.data import DataGenerator

from benchmarks.holdout import Holdout
from benchmarks.speed.bench import Bench, Row, in_turns
from slatewise.slate import CONTEXT_SIZE
from slatewise.state import MAX_CLICKS
from streaming.simulator import Scenario, simulate
from training.dataset import Dataset
from training.fit import Fit
from training.recipe import PRESETS
from training.survey import Part

WIDTH, TOWER, ATTENTION, BATCH = 16, [1024, 512, 128], [36], 3000
USERS, ITEMS = 100, 2500
VOCABULARIES = {"user": USERS, "item": ITEMS, "category": 20}
CLICKED = ("item", "category")


def training_rates(bench: Bench) -> Iterator[Row]:
    """Rows a second in fp32, data loading included. Each side's first epoch is not timed."""

    def rate(epoch: Callable[[], object]) -> float:
        started = time.perf_counter()
        epoch()
        return rows / (time.perf_counter() - started)

    dataset = _full_histories(bench)
    rows = dataset.count(Part.FIT)
    fit = Fit(dataset, replace(PRESETS["paper"], strength=0.05, bf16=False))
    theirs, ours = in_turns(rate, [_din_epoch(rows), partial(fit.epoch, Part.FIT)], turns=4)
    yield Row(
        f"Training on {rows:,} rows beside Torch-RecHub's DIN, rows a second", theirs[1:], ours[1:], "more"
    )


def _full_histories(bench: Bench) -> Dataset:
    """A data set whose FIT part is the lists with 50 earlier clicks, each with 20 neighbours."""
    users = max(25, bench.scaled(USERS))
    traffic = Scenario(lists=30 * users, list_size=1 + CONTEXT_SIZE, users=users, user_skew=0, items=ITEMS)
    holdout = Holdout(partial(simulate, replace(traffic, click_rate=0.2)), traffic.end)
    (folder := bench.scratch / "full-histories").mkdir()
    dataset = Dataset(holdout.prepared.dataset.schema, folder)
    for chunk in holdout.prepared.dataset.chunks():
        full = (chunk.examples.history >= 0).sum(1) == MAX_CLICKS
        dataset.add(chunk.examples, chunk.outcomes, np.where(full, Part.FIT, Part.GATE))
    return dataset


def _din_epoch(rows: int) -> Callable[[], None]:
    """On its own loader and trainer, with random ids: the time depends on the shapes alone."""
    user, *target = (SparseFeature(name, size, WIDTH) for name, size in VOCABULARIES.items())
    history = [
        SequenceFeature(f"clicked_{name}", VOCABULARIES[name], WIDTH, pooling="concat", shared_with=name)
        for name in CLICKED
    ]
    model = DIN([user], history, target, mlp_params={"dims": TOWER}, attention_mlp_params={"dims": ATTENTION})
    trainer, chance = CTRTrainer(model, optimizer_params={"lr": 1e-4}), np.random.default_rng(0)
    columns = {name: chance.integers(size, size=rows) for name, size in VOCABULARIES.items()}
    for name in CLICKED:
        columns[f"clicked_{name}"] = chance.integers(VOCABULARIES[name], size=(rows, MAX_CLICKS))
    loader, _, _ = DataGenerator(columns, chance.random(rows) < 0.2).generate_dataloader(batch_size=BATCH)

    def epoch() -> None:
        with contextlib.redirect_stderr(io.StringIO()):  # its progress bar cannot be turned off
            trainer.train_one_epoch(loader)

    return epoch
