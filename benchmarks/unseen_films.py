"""AUC on a fifth of RankLens's films that training never saw, with only titles and tags as text.

python -m benchmarks.unseen_films [events.jsonl.gz]
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.holdout import Holdout
from benchmarks.ranklens import CUT, find_ranklens, messages
from benchmarks.runs import CACHE, SEEDS, Figures, Runs, table
from slatewise import clock
from training.accuracy import measure
from training.learn import learn
from training.recipe import Recipe
from training.survey import unit_hash

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
COLUMNS = ["Unseen films", "Their first displays", "Other films"]
FIRST_DISPLAYS = 5


def is_unseen(film: object) -> bool:
    return unit_hash(str(film)) < 0.2


def log(path: Path, cut: int, end: float, text: bool, hidden: bool) -> Iterator[dict[str, Any]]:
    """If `hidden`, no list before the cut shows the films, and their records come at the cut."""
    for one in messages(path):
        timestamp = clock.parse_time(one["timestamp"])
        if one["type"] == "item":
            fields = {"title": one["fields"].get("title"), "tags": ", ".join(one["fields"].get("tags", []))}
            late = {"timestamp": cut - 1} if hidden and is_unseen(one["item_id"]) else {}
            yield one | {"fields": fields if text else {}} | late
        elif timestamp >= end:
            continue
        elif not hidden or timestamp >= cut:
            yield one
        elif one["type"] == "impression":
            films = [item["item_id"] if isinstance(item, dict) else item for item in one["items"]]
            yield one | {"items": [film for film in films if not is_unseen(film)]}
        elif not is_unseen(one.get("item_id")):
            yield one


def figures(holdout: Holdout, seed: int) -> Figures:
    """Counts go on during the test, so a film is wholly new only in its first displays."""
    rows = holdout.predictions(learn(holdout.prepared.dataset, Recipe(seed=seed), search=False).network)
    shown = [(film, slate.timestamp) for _, slate in holdout.later.lists for film in slate.items]
    rows = rows.with_columns(*pl.DataFrame(shown, ["film", "time"], orient="row"))
    unseen = pl.col("film").is_in([film for film in rows["film"].unique() if is_unseen(film)])
    first = pl.col("time").rank("ordinal").over("film") <= FIRST_DISPLAYS
    parts = unseen, unseen & first, ~unseen
    return {title: measure(rows.filter(part)).auc for title, part in zip(COLUMNS, parts, strict=True)}


def report(
    path: Path, runs: Runs, seeds: Sequence[int] = SEEDS, cut: int = CUT, end: float = float("inf")
) -> str:
    arms = {
        "No text": (False, True, None),
        "Titles and tags": (True, True, None),
        "The same, with the encoder": (True, True, ENCODER),
        "No text, and the films seen in training": (False, False, None),
    }
    rows = {}
    for name, (text, hidden, encoder) in arms.items():
        holdout = Holdout(partial(log, path, cut, end, text, hidden), cut, text_encoder=encoder)
        rows[name] = [runs.get(f"{name} seed {seed}", partial(figures, holdout, seed)) for seed in seeds]
    return table("AUC", rows, COLUMNS)


if __name__ == "__main__":
    print(report(find_ranklens(__doc__), Runs(CACHE / "unseen_films")))
