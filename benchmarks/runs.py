"""What the accuracy benchmarks share: finished runs kept on disk, and tables of their mean and spread."""

import hashlib
import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

PACKAGES = ("benchmarks", "feature_repo", "infra", "serving", "slatewise", "streaming", "training")


def source_hash(root: Path) -> str:
    files = sorted(file for package in PACKAGES for file in (root / package).rglob("*.py"))
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()[:12]


CACHE = Path(".benchmarks") / source_hash(Path(__file__).parents[1])  # a change of code starts afresh
SEEDS = (0, 1, 2)

Figures = dict[str, float]


class Runs:
    """A folder of finished runs, so that an interrupted benchmark resumes. Delete it to start again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def get(self, name: str, run: Callable[[], Figures]) -> Figures:
        """The figures of the run called `name`, from disk if it has finished before."""
        path = self.folder / (re.sub(r"[^\w.+]+", "-", name) + ".json")
        if not path.exists():
            started = time.process_time()
            figures = run() | {"CPU s": time.process_time() - started}
            partial = path.with_suffix(".tmp")
            partial.write_text(json.dumps(figures))
            partial.replace(path)
            print(name, {key: round(value, 4) for key, value in figures.items()}, file=sys.stderr)
        return dict(json.loads(path.read_text()))

    def tuned(
        self, name: str, run: Callable[[float, int], Figures], trials: Sequence[float], seeds: Sequence[int]
    ) -> list[Figures]:
        """`run(trial, seed)` for each seed, at the trial with the best "validation" figure on the first."""

        def figures(trial: float, seed: int) -> Figures:
            return self.get(f"{name} {trial} seed {seed}", lambda: run(trial, seed)) | {"trial": trial}

        best = max(trials, key=lambda trial: figures(trial, seeds[0])["validation"])
        return [figures(best, seed) for seed in seeds]


def mean(runs: Sequence[Figures], column: str) -> float:
    return statistics.fmean(run[column] for run in runs if column in run)


def spread(runs: Sequence[Figures], column: str) -> str:
    """Mean ± standard deviation over the runs; the value alone where they agree, a dash if absent."""
    values = [run[column] for run in runs if column in run]
    if len(set(values)) <= 1:
        return f"{round(values[0], 4):g}" if values else "–"
    return f"{statistics.fmean(values):.4f} ± {statistics.stdev(values):.4f}"


def table(title: str, rows: Mapping[str, Sequence[Figures]], columns: Sequence[str]) -> str:
    """A Markdown table with a row for each named group of runs."""
    lines = [[title, *columns], ["---"] * (len(columns) + 1)]
    lines += [[name, *(spread(runs, column) for column in columns)] for name, runs in rows.items()]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
