"""An import's valid events in a temporary folder, from which they are dealt out by shard."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from feature_repo.offline import sql
from feature_repo.offline.buckets import BUCKETS, buckets
from feature_repo.offline.event_rows import digest, own_id, tag
from feature_repo.offline.tables import runs
from slatewise.events import Click, Event, Impression
from slatewise.shards import Shard, shards_for

SHARD_PARTS = 4  # each is a batch of events
PILES = 64  # into which events are dealt before it is known how many shards they make
_TEXT, _NUMBER, _JSON = pl.String(), pl.Int64(), pl.Binary()
_KEYS = {"kind": _TEXT, "id": _TEXT, "impression_id": _TEXT, "digest": _NUMBER}  # they tell repeats
_TO_JOIN = {"timestamp": _NUMBER, "user_id": _TEXT, "item_id": _TEXT, "action": _TEXT, "items": _JSON}
_TO_LOAD = {"place": _NUMBER, "event": _JSON}  # `place` in the files
_COLUMNS = _KEYS | _TO_JOIN | _TO_LOAD
_QUICKEST = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_encode = msgspec.json.Encoder().encode


class Part(NamedTuple):
    """A batch of events."""

    to_join: bytes  # Parquet
    to_load: dict[int, bytes]  # a piece for each pile


def cells(event: Event, place: int) -> tuple[Any, ...]:
    """A value for each of the columns."""
    kind = tag(event)
    return (
        kind,
        own_id(event),
        getattr(event, "impression_id", ""),
        0 if type(event) is Impression or type(event) is Click else digest(event),
        event.timestamp,
        getattr(event, "user_id", "") if kind == "identify" else "",
        getattr(event, "item_id", ""),
        getattr(event, "action", ""),
        _encode(event.items) if type(event) is Impression else None,
        place,
        _encode(event),
    )


def make_part(flat: list[Any]) -> Part:
    """Of the `cells` of one event after another."""
    columns = {name: flat[at :: len(_COLUMNS)] for at, name in enumerate(_COLUMNS)}
    rows = pl.DataFrame(columns | {"bucket": buckets(columns["id"])}, _COLUMNS | {"bucket": _NUMBER})
    by_bucket = rows.sort("bucket").to_arrow()
    options = {"compression": "snappy", "use_dictionary": False, "write_statistics": False}
    pq.write_table(by_bucket.select([*_KEYS, *_TO_JOIN]), content := io.BytesIO(), **options)
    return Part(content.getvalue(), _deal(by_bucket.select([*_KEYS, *_TO_LOAD, "bucket"]), PILES))


def read_pieces(pieces: Sequence[bytes]) -> pa.RecordBatchReader:
    batches = chain.from_iterable(map(pa.ipc.open_stream, pieces))
    return pa.RecordBatchReader.from_batches(pa.ipc.open_stream(pieces[0]).schema, batches)


class Staged:
    """A shard comes with its events, so the nodes of a cluster need not reach the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.parts, self._piles = folder, list[str](), _Piles(folder / "pile")

    def add(self, part: Part) -> None:
        (path := self._folder / f"{len(self.parts)}.parquet").write_bytes(part.to_join)
        self.parts.append(str(path))
        self._piles.add(part.to_load)

    def rows(self) -> str:
        """What tells which list a click joins, as a query."""
        scan = sql.scan(self.parts, pl.Schema(_KEYS | _TO_JOIN))
        return f"SELECT * REPLACE (decode(items) ->> '$[*]' AS items) FROM {scan}"

    def __len__(self) -> int:
        return len(shards_for(len(self.parts), SHARD_PARTS))

    def __iter__(self) -> Iterator[tuple[Shard, list[bytes]]]:
        """Once only, and without the shards that have no event."""
        if (count := len(self)) <= PILES:
            return self._piles.as_shards(count, PILES // count)
        return chain.from_iterable(self._split(pile, count) for pile in range(PILES))

    def _split(self, pile: int, count: int) -> Iterator[tuple[Shard, list[bytes]]]:
        shards = _Piles(self._folder / "shard")
        for some in batched(self._piles.take(pile), PILES, strict=False):
            shards.add(_deal(read_pieces(some).read_all().sort_by("bucket"), count))
        return shards.as_shards(count, 1)


class _Piles:
    """A file of pieces for each pile."""

    def __init__(self, prefix: Path) -> None:
        self._prefix, self._sizes = prefix, defaultdict[int, list[int]](list)

    def add(self, pieces: dict[int, bytes]) -> None:
        for pile, piece in pieces.items():
            with Path(f"{self._prefix}-{pile}").open("ab") as file:
                self._sizes[pile].append(file.write(piece))

    def take(self, pile: int) -> Iterator[bytes]:
        if sizes := self._sizes.pop(pile, None):
            with (path := Path(f"{self._prefix}-{pile}")).open("rb") as file:
                yield from map(file.read, sizes)
            path.unlink()

    def as_shards(self, count: int, piles_each: int) -> Iterator[tuple[Shard, list[bytes]]]:
        for index in sorted({pile // piles_each for pile in self._sizes}):
            piles = range(index * piles_each, (index + 1) * piles_each)
            yield (index, count), list(chain.from_iterable(map(self.take, piles)))


def _deal(by_bucket: pa.Table, count: int) -> dict[int, bytes]:
    """A piece for each of `count` ranges of buckets that has rows."""
    pieces = {}
    for pile, same in runs(by_bucket, pl.Series(by_bucket["bucket"]) // (BUCKETS // count)):
        with pa.ipc.new_stream(content := io.BytesIO(), same.schema, options=_QUICKEST) as writer:
            writer.write_table(same)
        pieces[pile] = content.getvalue()
    return pieces
