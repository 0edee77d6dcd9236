"""Reads the table of item versions, in memory that follows the number of items and not of their changes."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from feature_repo import sql
from feature_repo.queries import collect, reading
from feature_repo.sources import Sources
from slatewise.clock import DAY
from slatewise.settings import Settings

FRAME_ROWS = 200_000
_COLUMNS = "item_id", "valid_from", "available", "fields"


class Versions:
    """One version of the table. In every frame, `fields` is JSON and rows are by item and time."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._table = settings, Sources(settings).scan("item_versions")

    def extent(self) -> tuple[int, int]:
        """How many there are, and when the last was written."""
        count, written = collect(self._settings, self._table.select(pl.len(), pl.max("written_at"))).row(0)
        return count, written or 0

    def history(self, written_after: int = -1) -> Iterator[pl.DataFrame]:
        rows = self._table.filter(pl.col("written_at") > written_after).select(_COLUMNS)
        if collect(self._settings, rows.select(pl.len())).item() <= FRAME_ROWS:
            yield collect(self._settings, rows).sort("item_id", "valid_from")
            return
        with tempfile.TemporaryDirectory(prefix="slatewise-") as folder, sql.database() as db:
            with reading(self._settings):
                rows.sink_parquet(path := Path(folder, "versions"), compression="lz4")
            ordered = db.execute(f"FROM read_parquet({sql.files([path])}) ORDER BY item_id, valid_from")
            yield from map(pl.DataFrame, ordered.to_arrow_reader(FRAME_ROWS))

    def at(self, timestamp: int, item_ids: pl.Series | None = None) -> pl.DataFrame:
        """The version that each item has had since that time or before."""
        wanted = True if item_ids is None else pl.col("item_id").is_in(item_ids.implode())
        return self._last(self._table.filter(pl.col("valid_from") <= timestamp, wanted), pl.col("item_id"))

    def next_change(self, timestamp: int) -> float:
        later = self._table.filter(pl.col("valid_from") > timestamp).select(pl.min("valid_from"))
        return collect(self._settings, later).item() or math.inf

    def daily_sample(self, items: int, since: int, until: int) -> pl.DataFrame:
        """The last version of each day in a period, and the last before it, for about so many items."""
        known = collect(self._settings, self._table.select("item_id").unique().select(pl.len())).item()
        drawn = pl.col("item_id").hash() % max(1, math.ceil(known / items)) == 0
        day = pl.col("valid_from").clip(since - 1) // DAY
        return self._last(self._table.filter(drawn, pl.col("valid_from") < until), pl.struct("item_id", day))

    def _last(self, rows: pl.LazyFrame, key: pl.Expr) -> pl.DataFrame:
        def newest(frames: list[pl.DataFrame]) -> pl.DataFrame:
            return pl.concat(frames).filter(pl.col("valid_from") == pl.max("valid_from").over(key))

        rows = rows.select(_COLUMNS)
        frames = [rows.collect_schema().to_frame()]
        with reading(self._settings):
            for frame in rows.collect_batches(chunk_size=FRAME_ROWS):
                frames.append(frame)
                if sum(map(len, frames[1:])) > len(frames[0]):
                    # Filtered strings keep all the text that they were cut from, unless they are copied.
                    frames = [pl.DataFrame(newest(frames).to_arrow(compat_level=pl.CompatLevel.oldest()))]
        return newest(frames).sort("item_id", "valid_from")
