"""The memory of a worker and of a training process, for items whose prices change every hour.

python -m benchmarks.versions_memory [--items 100000] [--hours 24 168 720]

Item versions are written straight to their table. Each figure is the peak of a fresh process.
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import polars as pl
import psutil

from benchmarks import stream_rig as rig
from feature_repo.items.counts import timeline
from feature_repo.items.versions import Versions
from feature_repo.offline.folders import open_offline
from slatewise.clock import DAY, HOUR
from slatewise.features.catalog import Catalog
from slatewise.features.rates import Rates
from slatewise.features.schema import Columns, Field, Schema
from slatewise.settings import Settings

START = 20_000 * DAY
CHUNK, HISTORY = 400_000, 300  # the displayed items of a chunk, and of one user's earlier lists
FIELDS = [Field("brand", [f"b{n}" for n in range(100)]), Field("price", knots=[0, 110], ranks=[0, 1])]
SCHEMA = Schema(Columns(FIELDS), Columns([]), [""], [""], 0.05)


def write(settings: Settings, items: int, hours: range) -> None:
    def frames() -> Iterator[pl.DataFrame]:
        for hour in hours:
            number, timestamp = pl.int_range(items), START + hour * HOUR
            price = number % 100 + 1 + (number * 10_000 + hour).hash() % 500 / 100
            fields = pl.struct(brand=pl.format("b{}", number % 97), price=price).struct.json_encode()
            yield pl.select(item_id=pl.format("i{}", number), fields=fields).with_columns(
                valid_from=timestamp, available=True, written_at=timestamp, day=timestamp // DAY
            )

    table = open_offline(settings).table("item_versions")
    table.commit(table.write(frames()), [])


def look_up(catalog: Catalog, items: int, hours: int, count: int, random: np.random.Generator) -> None:
    ids = [f"i{number}" for number in random.integers(items, size=count)]
    catalog.rows(ids, START + random.integers(hours * HOUR, size=count), ())


def worker(settings: Settings, items: int, hours: int) -> dict[str, float]:
    """Starts, takes in the last hour's prices again, and looks up the histories of 1,000 users."""
    random, started = np.random.default_rng(0), time.perf_counter()
    catalog = Catalog(SCHEMA, Versions(settings).history())
    figures, started = {"start, s": time.perf_counter() - started}, time.perf_counter()
    catalog = catalog.updated(Versions(settings).history(START + (hours - 2) * HOUR))
    figures["an hour's prices, s"] = time.perf_counter() - started
    look_up(catalog, items, hours, HISTORY, random)
    started = time.perf_counter()
    for _ in range(1000):
        look_up(catalog, items, hours, HISTORY, random)
    figures["a user's history, ms"] = time.perf_counter() - started
    return figures | {"worker, MB": psutil.Process().memory_info().rss / 1e6, "worker's peak, MB": peak()}


def trainer(settings: Settings, items: int, hours: int) -> dict[str, float]:
    versions = Versions(settings)
    versions.at(START + hours * HOUR)
    catalog = Catalog(SCHEMA, versions.history())
    rates = Rates(catalog, timeline(settings, START))
    look_up(catalog, items, hours, CHUNK, np.random.default_rng(0))
    for hour in range(hours):
        rates.move_to(START + hour * HOUR)
    return {"training's peak, MB": peak()}


def peak() -> float:
    return rig.peak_kilobytes(os.getpid()) * 1024 / 1e6


def apart(role: Callable[..., dict[str, float]], *arguments: object) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(role, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--hours", type=int, nargs="+", default=[24, 168, 720])
    options, written = parser.parse_args(), 0
    with rig.scratch() as folder:
        settings = Settings(home=folder / "home")
        for hours in sorted(options.hours):
            write(settings, options.items, range(written, written := hours))
            found = apart(worker, settings, options.items, hours) | apart(
                trainer, settings, options.items, hours
            )
            figures = "; ".join(f"{name}: {figure:.1f}" for name, figure in found.items())
            print(f"{options.items * hours:,} versions: {figures}", flush=True)
