"""The defaults on KuaiRand's clicks, long views and likes, beside a LightGBM for each.

python -m benchmarks.kuairand [FOLDER] [--seeds N]
"""

import argparse
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.boosting import boost
from benchmarks.holdout import slatewise
from benchmarks.runs import CACHE, Figures, Runs, table
from benchmarks.tabular import smoothed, so_far
from training.accuracy import measure

FOLDER = Path("../shared/data/kuairand")
CUT = 1651756382036 * 1000  # the last fifth of the rows lies from it on
TABLES = ("impressions", "actions", "items", "users")
GOALS = {"click": "ctr", "long_view": "p_long_view", "like": "p_like"}  # and their columns of scores
KEYS = (
    ["item_id"],
    ["author_id"],
    ["tag"],
    ["user_id"],
    ["user_id", "surface"],
    ["user_id", "tag"],
    ["user_id", "length"],
)
LENGTHS = [10, 20, 45, 90, 180]  # seconds
LEAVES = 31


def outcomes(folder: Path) -> pl.DataFrame:
    """A row for each video shown, with a column for each goal that has its time, or null."""
    rows = pl.read_parquet(folder / "impressions.parquet").rename(
        {"timestamp": "time", "clicked_at": "click"}
    )
    actions = pl.read_parquet(folder / "actions.parquet")
    for goal in list(GOALS)[1:]:
        times = actions.filter(action=goal).group_by("impression_id").agg(pl.min("timestamp").alias(goal))
        rows = rows.join(times, on="impression_id", how="left", maintain_order="left")
    return rows.drop("clicked").with_columns(pl.col("time", *GOALS).dt.epoch("us"))


def product(folder: Path, seed: int) -> Figures:
    with TemporaryDirectory(prefix="slatewise-benchmark-") as name:
        home, out = ("--home", name), Path(name) / "scores.csv"
        slatewise("import", *(folder / f"{one}.parquet" for one in TABLES), *home)
        version = slatewise("train", "--until", CUT, "--seed", seed, "--no-promote", *home)["model_version"]
        slatewise("evaluate", "--since", CUT, "--version", version, "--scores", out, *home)
        scores = pl.read_csv(out, schema_overrides={"impression_id": pl.String, "item_id": pl.String})
    rows = outcomes(folder).filter(pl.col("time") >= CUT).join(scores, on="impression_id", how="left")
    if missing := rows["ctr"].null_count():
        raise ValueError(f"{missing} test rows have no score")
    return {
        goal: measure(
            rows.select(list="impression_id", clicked=pl.col(goal).is_not_null(), score=column, ctr=column)
        ).auc
        for goal, column in GOALS.items()
    }


def features(folder: Path) -> pl.DataFrame:
    """The outcomes, a few attributes, and each goal's rate so far under each of KEYS."""
    items, users = (pl.read_parquet(folder / f"{name}.parquet") for name in ("items", "users"))
    rows = outcomes(folder).join(items, on="item_id", how="left").join(users, on="user_id", how="left")
    length = pl.col("seconds").cut(LENGTHS).cast(pl.String)
    rows = rows.sort("time", "impression_id").with_row_index("list")
    rows = rows.with_columns(tag=pl.col("tags").list.first(), length=length)
    keyed = rows.with_columns(pl.col(*{key for keys in KEYS for key in keys}).fill_null("").rank("dense"))
    for goal in GOALS:
        prior = float(rows.filter(pl.col("time") < CUT)[goal].is_not_null().to_numpy().mean())
        for keys in KEYS:
            counts = so_far(keyed.select("list", "time", *keys, clicked_at=goal), *keys).sort("list")
            name = "+".join(keys)
            rows = rows.with_columns(
                counts.select(smoothed(prior).alias(f"{name}.{goal}"), pl.col("shown").alias(f"{name}.shown"))
            )
    return rows.drop("impression_id", "user_id", "item_id", "author_id", "tags", "length")


def boosted(rows: pl.DataFrame, seed: int) -> Figures:
    def labelled(goal: str) -> pl.DataFrame:
        known = (pl.col(goal) < CUT) | (pl.col("time") >= CUT)  # training sees no outcome after the cut
        return rows.with_columns(clicked=(pl.col(goal).is_not_null() & known).cast(int)).drop(*GOALS)

    return {goal: boost(labelled(goal), CUT, LEAVES, seed)["AUC"] for goal in GOALS}


def report(folder: Path, runs: Runs, seeds: Sequence[int]) -> str:
    rows = cache(partial(features, folder))
    models = {
        "LightGBM for each goal": lambda seed: boosted(rows(), seed),
        "Slatewise": partial(product, folder),
    }
    found = {
        name: [runs.get(f"{name} seed {seed}", partial(run, seed)) for seed in seeds]
        for name, run in models.items()
    }
    return table("AUC", found, list(GOALS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=FOLDER)
    parser.add_argument("--seeds", type=int, default=1)
    given = parser.parse_args()
    if not given.folder.is_dir():
        parser.error(
            f"{given.folder} is missing: give the folder of KuaiRand's tables (see docs/accuracy.md)"
        )
    print(report(given.folder, Runs(CACHE / "kuairand"), range(given.seeds)))
