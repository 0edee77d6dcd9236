"""The time and peak memory of importing a large warehouse export: a CSV row per displayed item, unsorted.

python -m benchmarks.import_memory [GIGABYTES]
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import stream_rig as rig
from benchmarks.command_time import timed
from slatewise.settings import Settings

LISTS_AT_ONCE, LIST_SIZE, USERS, ITEMS = 10_000, 20, 100_000, 50_000


def write_export(path: Path, size: float) -> int:
    """Returns the number of rows."""
    random, rows = np.random.default_rng(0), 0
    with path.open("wb") as file:
        while file.tell() < size:
            row = random.permutation(LISTS_AT_ONCE * LIST_SIZE) + rows
            shown, item = pl.col("row") // LIST_SIZE, pl.col("item")
            pl.DataFrame({"row": row, "item": random.integers(ITEMS, size=len(row))}).select(
                impression_id=pl.format("{}-{}", shown.hash(), shown.hash(1)),
                user_id=pl.format("user-{}", (shown % USERS).hash()),
                timestamp=pl.from_epoch(1_770_000_000 + shown),
                item_id=pl.format("sku-{}", item),
                position=pl.col("row") % LIST_SIZE + 1,
                clicked=pl.Series(random.random(len(row)) < 0.05),
                price=item / 100,
                category=pl.format("Home & garden > Department {} > Shelf {}", item % 20, item % 400),
                url=pl.format(
                    "https://shop.example/products/{}/{}?from={}", item.hash(), item, shown.hash(2)
                ),
                title=pl.format(
                    "Article {} in {} colours, with a title as long as shops give", item, item % 9
                ),
            ).write_csv(file, include_header=not rows)
            rows += len(row)
    return rows


if __name__ == "__main__":
    with rig.scratch() as folder:
        count = write_export(folder / "displays.csv", float(sys.argv[1]) * 1e9 if sys.argv[1:] else 2e9)
        print(f"{count:,} rows:", timed(Settings(home=folder / "home"), "import", folder / "displays.csv"))
