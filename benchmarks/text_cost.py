"""What reading titles and descriptions does to accuracy and training time, within RankLens's first 80%.

python -m benchmarks.text_cost [events.jsonl.gz]
"""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.holdout import Holdout
from benchmarks.ranklens import CUT, find_ranklens, messages
from benchmarks.runs import CACHE, SEEDS, Figures, Runs, table
from slatewise import clock
from training.learn import learn
from training.prepare import prepare
from training.recipe import Recipe

VALIDATION = 1636994419000 * 1000  # the first 64% of the lists lie before it
ARMS = {"Ignored": ("title", "description"), "Read": ()}
COLUMNS = ["AUC", "NDCG@10", "Log loss", "Preparing, s", "An epoch, s", "Epochs"]


def log(path: Path) -> Iterator[dict[str, Any]]:
    return (one for one in messages(path) if clock.parse_time(one["timestamp"]) < CUT)


def figures(holdout: Holdout, seed: int) -> Figures:
    """Times are the CPU's. The first preparation compiles, so it is another that is timed."""
    dataset, started = holdout.prepared.dataset, time.process_time()
    learned = learn(dataset, Recipe(seed=seed), search=False)
    epochs, fitted = len(learned.epochs), time.process_time()
    with TemporaryDirectory() as folder:
        prepare(holdout.settings, Path(folder), holdout.cut)
    times = {"Preparing, s": time.process_time() - fitted, "An epoch, s": (fitted - started) / epochs}
    return holdout.test(learned.network) | times | {"Epochs": epochs}


def report(path: Path, runs: Runs) -> str:
    rows = {}
    for name, ignored in ARMS.items():
        holdout = Holdout(partial(log, path), VALIDATION, ignore_fields=ignored)
        rows[name] = [runs.get(f"{name} seed {seed}", partial(figures, holdout, seed)) for seed in SEEDS]
    return table("Titles and descriptions", rows, COLUMNS)


if __name__ == "__main__":
    print(report(find_ranklens(__doc__), Runs(CACHE / "text_cost")))
