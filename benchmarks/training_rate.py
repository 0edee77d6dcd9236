"""How fast DCIN with DCF trains at the `paper` sizes, and how long RankLens takes from file to model."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import ranklens
from benchmarks import stream_rig as rig
from benchmarks.boosting import LEAVES, boost
from benchmarks.holdout import Holdout
from benchmarks.tabular import handmade
from slatewise.settings import Settings
from slatewise.slate import CONTEXT_SIZE
from slatewise.state import MAX_CLICKS
from streaming.simulator import Scenario, simulate
from training.dataset import Dataset
from training.fit import Fit
from training.recipe import PRESETS
from training.survey import Part

# As many items as the peer has, and users with clicks enough to fill their histories.
TRAFFIC = Scenario(lists=8000, list_size=1 + CONTEXT_SIZE, users=250, user_skew=0, items=2500, click_rate=0.2)


def full_histories(folder: Path) -> Dataset:
    """A data set whose FIT part is the lists with 50 earlier clicks, each with 20 neighbours."""
    holdout = Holdout(partial(simulate, TRAFFIC), TRAFFIC.end)
    dataset = Dataset(holdout.prepared.dataset.schema, folder)
    for chunk in holdout.prepared.dataset.chunks():
        full = (chunk.examples.history >= 0).sum(1) == MAX_CLICKS
        dataset.add(chunk.examples, chunk.outcomes, np.where(full, Part.FIT, Part.GATE))
    return dataset


def training_rate(dataset: Dataset, precision: str) -> float:
    """Rows per second of the second epoch, in which DCF drops and flips. It reads its chunks from disk."""
    fit = Fit(dataset, replace(PRESETS["paper"], strength=0.05, bf16=precision == "bf16"))
    fit.epoch(Part.FIT)
    started = time.perf_counter()
    fit.epoch(Part.FIT)
    return dataset.count(Part.FIT) / (time.perf_counter() - started)


def file_to_model(events: Path, home: Path) -> tuple[float, int]:
    """The seconds of `import` and `train`, each a new process, and the rows trained on."""
    settings, started = Settings(home=home), time.perf_counter()
    rig.slatewise(settings, "import", events)
    trained = rig.slatewise(settings, "train")
    assert trained["promoted"], trained["reason"]
    return time.perf_counter() - started, trained["rows"]


def boosting_seconds(events: Path, repeats: int) -> list[float]:
    """LightGBM's features, early stopping and refit, from an imported log and with no tuning."""
    holdout, seconds = Holdout(partial(ranklens.messages, events), ranklens.CUT), []
    _ = holdout.settings
    for seed in range(repeats):
        started = time.perf_counter()
        boost(handmade(holdout), holdout.cut, LEAVES[1], seed)
        seconds.append(time.perf_counter() - started)
    return seconds
