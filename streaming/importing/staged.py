"""An import's valid events in a temporary folder, from which they are dealt out by shard."""

import io
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from feature_repo.offline import sql
from feature_repo.offline.buckets import BUCKETS, bucket_of
from feature_repo.offline.event_rows import digest, own_id, tag
from feature_repo.offline.tables import runs
from slatewise.events import Event
from slatewise.shards import Shard, shards_for

SHARD_PARTS = 4  # each is a batch of events
_TEXT, _NUMBER = pl.String(), pl.Int64()
# What tells repeats, the event's `place` in the files, and the whole `event` as JSON.
DEALT = pl.Schema(
    {"kind": _TEXT, "id": _TEXT, "impression_id": _TEXT, "digest": _NUMBER, "place": _NUMBER, "event": _TEXT}
)
_STAGED = pl.Schema(DEALT | {"timestamp": _NUMBER, "user_id": _TEXT, "item_id": _TEXT, "action": _TEXT})
_encode = msgspec.json.Encoder().encode


def staged_row(event: Event, place: int) -> tuple[Any, ...]:
    kind = tag(event)
    return (
        kind,
        own_id(event),
        getattr(event, "impression_id", ""),
        digest(event) if kind in ("action", "identify", "answer") else 0,
        place,
        _encode(event).decode(),
        event.timestamp,
        getattr(event, "user_id", "") if kind == "identify" else "",
        getattr(event, "item_id", ""),
        getattr(event, "action", ""),
    )


def staged_frame(rows: list[tuple[Any, ...]]) -> pl.DataFrame:
    return pl.DataFrame(list(zip(*rows, strict=True)) or None, _STAGED, orient="col")


def as_parquet(rows: pa.Table) -> bytes:
    """The quickest to write, since it is read only once or twice."""
    options = {"compression": "snappy", "use_dictionary": False, "write_statistics": False}
    pq.write_table(rows, content := io.BytesIO(), **options)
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
        return f"SELECT *, {items} FROM {sql.scan(list(map(str, self._parts)), _STAGED)}"

    def __len__(self) -> int:
        return len(shards_for(len(self._parts), SHARD_PARTS))

    def __iter__(self) -> Iterator[tuple[Shard, list[bytes]]]:
        count = len(self)
        for index, paths in (self._by_shard(count) if count > 1 else {0: self._parts}).items():
            yield (index, count), [path.read_bytes() for path in paths]

    def _by_shard(self, count: int) -> dict[int, list[Path]]:
        found = defaultdict[int, list[Path]](list)
        shard = f"{bucket_of('id')} // {BUCKETS // count} AS shard"
        ordered = f"SELECT {sql.names(DEALT)}, {shard} FROM ({self.rows()}) ORDER BY shard"
        with sql.database() as db:
            for batch in sql.batches(db, ordered, 1 + self._count // len(self._parts)):
                for index, rows in runs(pa.Table.from_batches([batch]), "shard"):
                    found[index].append(path := self._folder / f"{index}-{len(found[index])}.parquet")
                    path.write_bytes(as_parquet(rows))
        for path in self._parts:
            path.unlink()
        return found
