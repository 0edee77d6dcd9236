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
from slatewise.events import Event, Impression
from slatewise.shards import Shard, shards_for

SHARD_PARTS = 4  # each is a batch of events
PILES = 64  # into which events are dealt before it is known how many shards they make
_TEXT, _NUMBER = pl.String(), pl.Int64()
_KEYS = {"kind": _TEXT, "id": _TEXT, "impression_id": _TEXT, "digest": _NUMBER}  # they tell repeats
_TO_JOIN = {"timestamp": _NUMBER, "user_id": _TEXT, "item_id": _TEXT, "action": _TEXT}
# The event's `place` in the files, and where its JSON and that of its items end.
_CELLS = _KEYS | _TO_JOIN | dict.fromkeys(["place", "event_end", "items_end"], _NUMBER)
_QUICKEST = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_encode_into = msgspec.json.Encoder().encode_into


class Part(NamedTuple):
    """A batch of events."""

    to_join: bytes  # Parquet
    to_load: dict[int, bytes]  # a piece for each pile


class PartWriter:
    """The JSON goes straight into its columns, since it is most of the bytes."""

    def __init__(self) -> None:
        self._cells: list[Any] = []
        self._events, self._items = bytearray(), bytearray()

    def add(self, event: Event, place: int) -> None:
        kind = tag(event)
        _encode_into(event, self._events, -1)
        if type(event) is Impression:
            _encode_into(event.items, self._items, -1)
        self._cells += (
            kind,
            own_id(event),
            getattr(event, "impression_id", ""),
            0 if kind in ("impression", "click") else digest(event),
            event.timestamp,
            getattr(event, "user_id", "") if kind == "identify" else "",
            getattr(event, "item_id", ""),
            getattr(event, "action", ""),
            place,
            len(self._events),
            len(self._items),
        )

    def finish(self) -> Part:
        columns = {name: self._cells[at :: len(_CELLS)] for at, name in enumerate(_CELLS)}
        rows = pl.DataFrame(columns | {"bucket": buckets(columns["id"])}, _CELLS | {"bucket": _NUMBER})
        table = rows.to_arrow()
        to_join = table.select([*_KEYS, *_TO_JOIN]).append_column(
            "items", _cut(self._items, rows["items_end"])
        )
        options = {"compression": "snappy", "use_dictionary": False, "write_statistics": False}
        pq.write_table(to_join, content := io.BytesIO(), **options)
        to_load = table.select([*_KEYS, "place", "bucket"]).append_column(
            "event", _cut(self._events, rows["event_end"])
        )
        return Part(content.getvalue(), _deal(to_load, PILES))


def _cut(content: bytearray, ends: pl.Series) -> pa.Array:
    offsets = pl.concat([pl.Series([0]), ends], rechunk=True).to_arrow().buffers()[1]
    return pa.Array.from_buffers(pa.large_binary(), len(ends), [None, offsets, pa.py_buffer(content)])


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
        scan = sql.scan(self.parts, pl.Schema(_KEYS | _TO_JOIN | {"items": pl.Binary()}))
        return f"SELECT * REPLACE (nullif(decode(items), '') ->> '$[*]' AS items) FROM {scan}"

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
            shards.add(_deal(read_pieces(some).read_all(), count))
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


def _deal(rows: pa.Table, count: int) -> dict[int, bytes]:
    """A piece for each of `count` ranges of buckets that has rows."""
    by_bucket, pieces = rows.take(pl.Series(rows["bucket"]).arg_sort().to_arrow()), {}
    for pile, same in runs(by_bucket, pl.Series(by_bucket["bucket"]) // (BUCKETS // count)):
        with pa.ipc.new_stream(content := io.BytesIO(), same.schema, options=_QUICKEST) as writer:
            writer.write_table(same)
        pieces[pile] = content.getvalue()
    return pieces
