"""Reads the table of item versions, in memory that follows the number of items and not of their changes."""

import math
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import msgspec
import polars as pl

from feature_repo.offline.queries import collect
from feature_repo.offline.sources import Sources
from slatewise.clock import DAY
from slatewise.events import ItemRecord
from slatewise.records import item_versions
from slatewise.settings import Settings
from slatewise.slate import canonical

FRAME_ROWS = 400_000
_COLUMNS = "item_id", "valid_from", "available", "fields"


class Version(NamedTuple):
    valid_from: int
    available: bool
    fields: str  # JSON


def versions_after(base: Version | None, records: Iterable[ItemRecord]) -> Iterator[Version]:
    """What one item's records, which are later than its version `base`, make of it."""
    first = []
    if base:
        # As the item's first undated record, it holds from the beginning and leaves the others in place.
        first = [
            ItemRecord("", base.available, timestamp=0, fields=msgspec.json.decode(base.fields), sequence=0)
        ]
    for timestamp, available, fields in islice(item_versions([*first, *records]), len(first), None):
        yield Version(timestamp, available, canonical(fields).decode())


class Versions:
    """One version of the table. In every frame, `fields` is JSON and rows are by item and time."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._table = settings, Sources(settings).scan("item_versions")

    def extent(self) -> tuple[int, int]:
        """How many there are, and when the last was written."""
        count, written = collect(self._settings, self._table.select(pl.len(), pl.max("written_at"))).row(0)
        return count, written or 0

    def history(self, written_after: int = -1) -> Iterator[pl.DataFrame]:
        """Frames of whole items, so that no more than one is sorted at a time."""
        new = pl.col("written_at") > written_after
        buckets = 1 + collect(self._settings, self._table.select(new.sum())).item() // FRAME_ROWS
        pieces: dict[int, list[tuple[int, int]]] = defaultdict(list)
        with tempfile.TemporaryFile() as file:
            for frame in self._frames(new):
                for (bucket,), part in frame.group_by(bucket=pl.col("item_id").hash() % buckets):
                    content = part.select(_COLUMNS).write_ipc(None, compression="lz4").getvalue()
                    pieces[bucket].append((file.write(content), file.tell() - len(content)))
            file.flush()
            for bucket in sorted(pieces):
                parts = (pl.read_ipc(os.pread(file.fileno(), *piece)) for piece in pieces[bucket])
                yield pl.concat(parts).sort("item_id", "valid_from")

    def at(self, timestamp: int, item_ids: pl.Series | None = None) -> pl.DataFrame:
        """The version that each item has had since that time or before."""
        wanted = True if item_ids is None else pl.col("item_id").is_in(item_ids.implode())
        return self._last((pl.col("valid_from") <= timestamp) & wanted, pl.col("item_id"))

    def next_change(self, timestamp: int) -> float:
        later = self._table.filter(pl.col("valid_from") > timestamp).select(pl.min("valid_from"))
        return collect(self._settings, later).item() or math.inf

    def daily_sample(self, items: int, since: int, until: int) -> pl.DataFrame:
        """The last version of each day in a period, and the last before it, for about so many items."""
        known = collect(self._settings, Sources(self._settings).scan("items").select(pl.len())).item()
        drawn = pl.col("item_id").hash() % max(1, math.ceil(known / items)) == 0
        day = pl.col("valid_from").clip(since - 1) // DAY
        return self._last(drawn & (pl.col("valid_from") < until), pl.struct("item_id", day))

    def _last(self, wanted: pl.Expr, key: pl.Expr) -> pl.DataFrame:
        def newest(frames: list[pl.DataFrame]) -> pl.DataFrame:
            return pl.concat(frames).filter(pl.col("valid_from") == pl.max("valid_from").over(key))

        frames = [self._table.select(_COLUMNS).collect_schema().to_frame()]
        for frame in self._frames(wanted):
            frames.append(frame)
            if sum(map(len, frames[1:])) > len(frames[0]):
                # Filtered strings keep all the text that they were cut from, unless they are copied.
                frames = [pl.DataFrame(newest(frames).to_arrow(compat_level=pl.CompatLevel.oldest()))]
        return newest(frames).sort("item_id", "valid_from")

    def _frames(self, wanted: pl.Expr) -> Iterator[pl.DataFrame]:
        """A slice at a time, since a streaming scan reads millions of rows ahead of a slow reader."""
        for start in range(0, collect(self._settings, self._table.select(pl.len())).item(), FRAME_ROWS):
            yield collect(
                self._settings, self._table.slice(start, FRAME_ROWS).filter(wanted).select(_COLUMNS)
            )
