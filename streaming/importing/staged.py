"""An import's valid events in a temporary folder, from which they are dealt out by shard."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from feature_repo.offline import sql
from feature_repo.offline.buckets import BUCKETS
from feature_repo.offline.event_rows import PART, to_part
from slatewise.events import Event, Identify, Record
from slatewise.shards import Shard, shards_for

SHARD_PARTS = 4  # each is a batch of events


class Staged:
    """A shard comes with its events, as Parquet, so the nodes of a cluster need not reach the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._parts, self._count = folder, list[Path](), 0
        self._times: list[int] = []

    def add(self, events: list[Event]) -> None:
        self._parts.append(path := self._folder / f"{self._count}.parquet")
        to_part(events, "", self._count).write_parquet(path, compression="lz4")
        self._count += len(events)
        if dated := [event.timestamp for event in events if not isinstance(event, Record | Identify)]:
            self._times += min(dated), max(dated)

    @property
    def period(self) -> tuple[int, int]:
        """The times of the first and the last list or action, or zeros."""
        return min(self._times, default=0), max(self._times, default=0)

    def __len__(self) -> int:
        return len(shards_for(len(self._parts), SHARD_PARTS))

    def __iter__(self) -> Iterator[tuple[Shard, list[bytes]]]:
        count = len(self)
        for index, paths in (self._by_shard(count) if count > 1 else {0: self._parts}).items():
            yield (index, count), [path.read_bytes() for path in paths]

    def _by_shard(self, count: int) -> dict[int, list[Path]]:
        found, index_of = defaultdict[int, list[Path]](list), pl.col("bucket") // (BUCKETS // count)
        events = sql.scan(list(map(str, self._parts)), PART)
        ordered = f"SELECT * EXCLUDE filename FROM {events} ORDER BY bucket"
        with sql.database() as db:
            for frame in sql.frames(db, ordered, 1 + self._count // len(self._parts)):
                for (index,), rows in frame.group_by(index_of, maintain_order=True):
                    found[index].append(path := self._folder / f"{index}-{len(found[index])}.parquet")
                    rows.write_parquet(path, compression="lz4")
        for path in self._parts:
            path.unlink()
        return found
