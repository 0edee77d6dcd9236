"""An import's valid events in a temporary folder, from which they are dealt out by shard."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import astuple

from feature_repo.offline import sql
from feature_repo.offline.buckets import BUCKETS, buckets
from feature_repo.offline.event_rows import DATED_KINDS, batches, by_type, digests, id_field
from feature_repo.offline.tables import runs
from slatewise.clock import DAY
from slatewise.events import Event
from slatewise.shards import Shard, shards_for

SHARD_PARTS = 4  # each is a batch of events
PORTION_BYTES = 32 * 2**20  # compressed. A shard of twice as much has an id that sent a great deal
PILES = 64  # into which events are dealt before it is known how many shards they make
BY_DIGEST = "action", "identify", "answer"  # one of these repeats another only if alike in every way
_TEXT, _NUMBER = pl.String(), pl.Int64()
# The columns that tell which events may repeat each other.
KEYS = dict.fromkeys(["kind", "id", "impression_id", "item_id", "action"], _TEXT) | {"digest": _NUMBER}
SHARED = ["id", "impression_id", "digest"]  # by all such events; the digest is 0 outside `BY_DIGEST`
_TO_JOIN = KEYS | {"timestamp": _NUMBER, "user_id": _TEXT}
# `place` keeps the files' order among events of one kind.
_TO_LOAD = [*KEYS, "timestamp", "place", "bucket", "event"]
_QUICKEST = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_encode_lines = msgspec.json.Encoder().encode_lines


class Part(NamedTuple):
    """A batch of events."""

    to_join: bytes  # Parquet
    to_load: dict[int, bytes]  # a piece for each pile
    days: set[int]  # on which there is a list, a click, an action or an answer


class PartWriter:
    """Takes a few events at a time, and keeps none. Their JSON, most of the bytes, is held as lines."""

    def __init__(self, first: int) -> None:
        """`first` is the batch's place in the files."""
        self._first, self._columns = first, {name: list[Any]() for name in _TO_JOIN}
        self._events, self._items = bytearray(), bytearray()

    def add(self, events: Iterable[Event]) -> None:
        for kind, own in by_type(events).items():
            fields = {name: name for name in own[0].__struct_fields__} | {"id": id_field(kind)}
            if kind != "identify":
                fields.pop("user_id", None)
            values: dict[str, Iterable[Any]] = {name: map(attrgetter(fields[name]), own) for name in fields}
            values["kind"] = repeat(kind, len(own))
            values["digest"] = digests(kind, map(astuple, own)) if kind in BY_DIGEST else repeat(0, len(own))
            for name, column in self._columns.items():
                column += values.get(name, repeat("", len(own)))
            self._events += _encode_lines(own)
            self._items += _encode_lines(values["items"]) if "items" in values else b"\n" * len(own)

    def finish(self) -> Part:
        rows = pl.DataFrame(self._columns, _TO_JOIN)
        bucket = pl.Series(buckets(self._columns["id"]), dtype=_NUMBER)
        table = rows.with_columns(bucket=bucket, place=self._first + pl.int_range(pl.len())).to_arrow()
        to_join = table.select([*_TO_JOIN]).append_column("items", _lines(self._items))
        options = {"compression": "snappy", "use_dictionary": False, "write_statistics": False}
        pq.write_table(to_join, content := io.BytesIO(), **options)
        to_load = table.append_column("event", _lines(self._events)).select(_TO_LOAD)
        dated = rows["timestamp"].filter(rows["kind"].is_in(DATED_KINDS))
        return Part(content.getvalue(), _by_bucket(to_load, PILES), set((dated // DAY).unique()))


def _lines(content: bytearray) -> pa.Array:
    """Each with its line feed, and none copied."""
    offsets = np.append(0, np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n")) + 1)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def read_pieces(pieces: Iterable[bytes]) -> pa.Table:
    return pa.concat_tables(pa.ipc.open_stream(piece).read_all() for piece in pieces)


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
        scan = sql.scan(self.parts, pl.Schema(_TO_JOIN | {"items": pl.Binary()}))
        return f"SELECT * REPLACE (nullif(decode(items), chr(10)) ->> '$[*]' AS items) FROM {scan}"

    def __len__(self) -> int:
        return len(shards_for(len(self.parts), SHARD_PARTS))

    def __iter__(self) -> Iterator[tuple[Shard, list[bytes]]]:
        """Once only, and without the shards that have no event."""
        if (count := len(self)) <= PILES:
            return self._piles.as_shards(count, PILES // count)
        return chain.from_iterable(self._split(pile, count) for pile in range(PILES))

    def _split(self, pile: int, count: int) -> Iterator[tuple[Shard, list[bytes]]]:
        shards = _Piles(self._folder / "shard")
        for rows in _tables(self._piles.take(pile)):
            shards.add(_by_bucket(rows, count))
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
            yield from zip(repeat((index, count)), self._portions(piles))

    def _portions(self, piles: range) -> Iterator[list[bytes]]:
        """The piles' pieces, in several portions if they are too many for memory."""
        count = sum(sum(self._sizes.get(pile, ())) for pile in piles) // PORTION_BYTES
        pieces = chain.from_iterable(map(self.take, piles))
        if count < 2:
            yield list(pieces)
            return
        portions = _Piles(Path(f"{self._prefix}-portion"))
        for rows in _tables(pieces):
            portions.add(_deal(rows, pl.DataFrame(rows.select(SHARED)).hash_rows() % count))
        yield from (list(portions.take(portion)) for portion in sorted(portions._sizes))


def _tables(pieces: Iterable[bytes]) -> Iterator[pa.Table]:
    return map(read_pieces, batches((piece, len(piece)) for piece in pieces))


def _by_bucket(rows: pa.Table, count: int) -> dict[int, bytes]:
    """A piece for each of `count` ranges of buckets that has rows."""
    return _deal(rows, pl.Series(rows["bucket"]) // (BUCKETS // count))


def _deal(rows: pa.Table, piles: pl.Series) -> dict[int, bytes]:
    """`piles` has one for each row."""
    pieces = {}
    for pile, same in runs(rows.take(piles.arg_sort().to_arrow()), piles.sort()):
        with pa.ipc.new_stream(content := io.BytesIO(), same.schema, options=_QUICKEST) as writer:
            writer.write_table(same)
        pieces[pile] = content.getvalue()
    return pieces
