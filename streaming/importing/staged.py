"""An import's valid events in a temporary folder, from which they are dealt out by shard."""

import io
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec
import polars as pl

from feature_repo.offline import sql
from feature_repo.offline.buckets import BUCKETS
from feature_repo.offline.event_rows import buckets, digest, own_id, tags
from slatewise.events import Action, Answer, Event, Identify
from slatewise.shards import Shard, shards_for

SHARD_PARTS = 4  # each is a batch of events
_TEXTS = "impression_id", "user_id", "item_id", "action"
# The log's columns that tell repeats and joins, and the whole `event` as JSON.
STAGED = pl.Schema(
    dict.fromkeys(["kind", "id", *_TEXTS, "event"], pl.String())
    | dict.fromkeys(["timestamp", "digest", "place"], pl.Int64())
    | {"bucket": pl.Int32()}
)
_encode = msgspec.json.Encoder().encode


def stage(events: list[Event], first: int) -> bytes:
    """A part, as Parquet. `first` is its first event's place in the files."""
    ids = list(map(own_id, events))
    columns = {name: [getattr(event, name, "") for event in events] for name in (*_TEXTS, "timestamp")} | {
        "kind": tags(events),
        "id": ids,
        "event": [_encode(event).decode() for event in events],
        "digest": [digest(event) if type(event) in (Action, Identify, Answer) else 0 for event in events],
        "place": pl.int_range(first, first + len(events), eager=True),
        "bucket": buckets(ids),
    }
    pl.DataFrame(columns, STAGED).write_parquet(content := io.BytesIO(), compression="lz4")
    return content.getvalue()


class Staged:
    """A shard comes with its events, as Parquet, so the nodes of a cluster need not reach the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._parts, self._count = folder, list[Path](), 0

    def add(self, part: bytes, events: int) -> None:
        self._parts.append(path := self._folder / f"{len(self._parts)}.parquet")
        path.write_bytes(part)
        self._count += events

    def rows(self) -> str:
        """The events as a query, until they are dealt out."""
        items = "if(kind = 'impression', event ->> '$.items[*]', NULL) AS items"
        return f"SELECT *, {items} FROM {sql.scan(list(map(str, self._parts)), STAGED)}"

    def __len__(self) -> int:
        return len(shards_for(len(self._parts), SHARD_PARTS))

    def __iter__(self) -> Iterator[tuple[Shard, list[bytes]]]:
        count = len(self)
        for index, paths in (self._by_shard(count) if count > 1 else {0: self._parts}).items():
            yield (index, count), [path.read_bytes() for path in paths]

    def _by_shard(self, count: int) -> dict[int, list[Path]]:
        found, index_of = defaultdict[int, list[Path]](list), pl.col("bucket") // (BUCKETS // count)
        ordered = f"SELECT {sql.names(STAGED)} FROM ({self.rows()}) ORDER BY bucket"
        with sql.database() as db:
            for frame in sql.frames(db, ordered, 1 + self._count // len(self._parts)):
                for (index,), rows in frame.group_by(index_of, maintain_order=True):
                    found[index].append(path := self._folder / f"{index}-{len(found[index])}.parquet")
                    rows.write_parquet(path, compression="lz4")
        for path in self._parts:
            path.unlink()
        return found
