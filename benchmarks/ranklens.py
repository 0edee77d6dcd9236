"""The defaults on RankLens, through `import`, `train --until` and `evaluate --since`, beside LightGBM.

python -m benchmarks.ranklens [events.jsonl.gz]
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from benchmarks.boosting import LEAVES, boost
from benchmarks.holdout import COLUMNS, Holdout
from benchmarks.runs import CACHE, SEEDS, Runs, table
from benchmarks.tabular import SKIPS, handmade, same_inputs
from streaming.files import FileOptions, read_rows

EVENTS = Path("../shared/data/ranklens/events.jsonl.gz")
CUT = 1636994605000 * 1000  # the first 80% of the lists lie before it


def find_ranklens(description: str | None) -> Path:
    """The file named on the command line."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("events", nargs="?", type=Path, default=EVENTS)
    path: Path = parser.parse_args().events
    if not path.exists():
        parser.error(f"{path} is missing: give the path of RankLens's events (see docs/accuracy.md)")
    return path


def messages(path: Path) -> Iterator[dict[str, Any]]:
    return (json.loads(row.message or b"") for row in read_rows([path], FileOptions()))


def report(holdout: Holdout, runs: Runs, seeds: Sequence[int] = SEEDS) -> str:
    features = cache(partial(handmade, holdout))
    rivals = {
        "LightGBM, Metarank-style": lambda: features().drop(SKIPS),
        "LightGBM + skips": features,
        "LightGBM, same inputs": cache(partial(same_inputs, holdout)),
    }
    rows = {
        name: runs.tuned(name, lambda *trial, rows=rows: boost(rows(), holdout.cut, *trial), LEAVES, seeds)
        for name, rows in rivals.items()
    }
    rows["Slatewise"] = [
        runs.get(f"Slatewise seed {seed}", partial(holdout.product, seed, "--unordered")) for seed in seeds
    ]
    return table("Model", rows, list(COLUMNS))


if __name__ == "__main__":
    print(report(Holdout(partial(messages, find_ranklens(__doc__)), CUT), Runs(CACHE / "ranklens")))
