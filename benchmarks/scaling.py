"""How time and memory follow the size of the log, and what a second core gains. Needs Linux.

python -m benchmarks.scaling [--rows 5000000 50000000] [--skip-cores]
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks import stream_rig as rig
from benchmarks.command_time import print_table, timed
from feature_repo.users.ingest import Ingest
from slatewise import clock
from slatewise.events import Impression
from slatewise.garbage import collect_rarely
from slatewise.settings import Settings
from training.prepare import Prepared, prepare

LIST_SIZE, LISTS_PER_USER, ITEMS, DAYS = 20, 25, 10_000, 30
LISTS_AT_ONCE, NEW_LISTS = 100_000, 100
START = clock.parse_time("2026-01-01")
END = START + DAYS * clock.DAY


def lists(numbers: range, users: int, start: int, step: int) -> pl.DataFrame:
    """A row for each list. Some items are more appealing, and lower slots are clicked less."""
    random, count = np.random.default_rng(numbers.start), len(numbers)
    gaps = random.integers(1, ITEMS // LIST_SIZE, (count, LIST_SIZE))
    items = (random.integers(ITEMS, size=(count, 1)) + gaps.cumsum(1)) % ITEMS
    chance = (0.02 + 0.02 * (items % 10)) / np.sqrt(np.arange(1, LIST_SIZE + 1))
    rows = pl.DataFrame(
        {
            "impression_id": np.repeat(numbers, LIST_SIZE),
            "item": items.ravel(),
            "hit": (random.random(items.shape) < chance).ravel(),
        }
    ).with_columns(item=pl.format("i{}", "item"))
    number = pl.col("impression_id")
    return (
        rows.group_by("impression_id", maintain_order=True)
        .agg(items="item", clicked=pl.col("item").filter("hit"))
        .with_columns(
            user_id=pl.format("u{}", number.hash() % users),
            timestamp=(start + (number - numbers.start) * step).cast(pl.Datetime("us", "UTC")),
        )
    )


def write_log(folder: Path, count: int, users: int) -> Path:
    folder.mkdir()
    item, step = pl.int_range(ITEMS), (END - START) // count
    catalogue = pl.select(
        item_id=pl.format("i{}", item), category=pl.format("c{}", item % 50), price=item / 7
    )
    catalogue.write_parquet(folder / "items.parquet")
    for first in range(0, count, LISTS_AT_ONCE):
        some = lists(range(first, min(first + LISTS_AT_ONCE, count)), users, START + first * step, step)
        some.write_parquet(folder / f"impressions-{first}.parquet")
    return folder


def build_seconds(settings: Settings, cores: int) -> float:
    """Of the survey, the validation, the schema and the chunks, in a new process held to so many cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_build, settings).result()
    finally:
        os.sched_setaffinity(0, allowed)


def _build(settings: Settings) -> float:
    collect_rarely()  # as the command does
    with TemporaryDirectory(dir=settings.home) as folder:
        started = time.perf_counter()
        assert isinstance(prepare(settings, Path(folder), END), Prepared)
        return time.perf_counter() - started


def measure(folder: Path, rows: int, cores: bool) -> Iterator[tuple[str, str]]:
    count = rows // LIST_SIZE
    users = max(1, count // LISTS_PER_USER)
    settings = Settings(home=folder / "home", epochs=1, denoise_strength=0.02)
    yield "`import`", timed(settings, "import", write_log(folder / "log", count, users))

    news = lists(range(count, count + NEW_LISTS), users, END - clock.HOUR, clock.SECOND)
    news.write_parquet(small := folder / "impressions.parquet")
    yield f"`import` of {NEW_LISTS} more lists", timed(settings, "import", small)
    positions = list(range(1, LIST_SIZE + 1))
    Ingest(settings).write(
        [
            Impression(user, f"streamed-{at}", END - clock.MINUTE, items, positions)
            for at, (user, items) in enumerate(news["user_id", "items"].iter_rows())
        ]
    )
    yield f"`materialize` of {NEW_LISTS} streamed lists", timed(settings, "materialize")

    yield "`train`", timed(settings, "train", "--no-promote")
    yield "`evaluate`", timed(settings, "evaluate", "--version", 1)
    speed = "–"
    if cores:
        one, two = build_seconds(settings, 1), build_seconds(settings, 2)
        speed = f"{one:.1f} s, {two:.1f} s: {one / two:.2f} times"
    yield "The training set on one core, and on two", speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--rows", nargs="+", type=int, default=[5_000_000, 50_000_000], help="displayed items"
    )
    parser.add_argument("--skip-cores", action="store_true", help="which are compared on the first size")
    arguments, columns = parser.parse_args(), {}
    for at, rows in enumerate(arguments.rows):
        with rig.scratch() as folder:
            columns[f"{rows:,}"] = dict(measure(folder, rows, not at and not arguments.skip_cores))
    print_table("Displayed items", columns)


if __name__ == "__main__":
    main()
