"""An import's valid events in a temporary folder, from which they are dealt out by shard."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from feature_repo.offline import sql
from feature_repo.offline.buckets import BUCKETS
from feature_repo.offline.event_rows import PART, as_log, to_part
from slatewise.clock import DAY
from slatewise.events import Event, Identify, Record
from slatewise.shards import Shard, shards_for

SHARD_PARTS = 4  # each is a batch of events
KEPT = Record, Identify  # these are read and kept whatever their day


class Staged:
    """A shard comes with its events, as Parquet, so the nodes of a cluster need not reach the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._parts, self._count = folder, list[Path](), 0
        self.days: set[int] = set()  # on which there is a list, a click or an action

    def add(self, events: list[Event]) -> None:
        self._parts.append(path := self._folder / f"{self._count}.parquet")
        to_part(events, "", self._count).write_parquet(path, compression="lz4")
        self._count += len(events)
        self.days |= {event.timestamp // DAY for event in events if not isinstance(event, KEPT)}

    def rows(self) -> str:
        """The events as a query, until they are dealt out."""
        return as_log("parts", sql.scan(list(map(str, self._parts)), PART))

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
