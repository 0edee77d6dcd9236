"""One Delta table, partitioned by day. Its files are written here, so that its log holds no user id."""

import io
import json
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import date, timedelta
from itertools import chain, groupby, repeat
from operator import itemgetter
from pathlib import Path
from typing import IO, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction

from feature_repo.offline import sql
from slatewise import clock
from slatewise.disk import flush
from slatewise.shards import in_order
from slatewise.storage import Storage

FILE_ROWS, FILE_BYTES = 2**18, 64 * 2**20  # a change to one row rewrites its file
ROW_GROUP = 2**16
HELD_BYTES = 64 * 2**20  # a day with less than this is written while the next is read
FEW_ROWS, SEVERAL_FILES = 10_000, 3  # a merge of more rows waits until it saves that many files
GRACE_MINUTES = 10  # for which a replaced file stays, for those who are reading it
_RARELY_REPEATED = "impression_id", "event_id", "timestamp", "digest"  # no dictionary pays for these
_UNORDERED = "impression_id", "event_id", "user_id"
_EPOCH = date(1970, 1, 1)
_PROPERTIES = {
    "delta.deletedFileRetentionDuration": f"interval {GRACE_MINUTES} minutes",
    "delta.logRetentionDuration": f"interval {GRACE_MINUTES} minutes",
    "delta.checkpointInterval": "10",
    "delta.dataSkippingNumIndexedCols": "0",  # statistics would put user ids in the log
}


class File(NamedTuple):
    path: str  # in the storage
    day: int  # since 1970
    rows: int
    size: int

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Table:
    """The version that is current when this is made. Only the holder of the lock `materialize` writes."""

    def __init__(self, storage: Storage, folder: str, schema: pl.Schema) -> None:
        self._storage, self._folder, self.schema = storage, folder, schema
        self._local = None if storage.remote else Path(storage.uri(folder))
        self._uri = self._local.as_uri() if self._local else storage.uri(folder)
        self._delta: DeltaTable | None = None
        self.files: list[File] = []
        if not self._local or self._local.exists():
            with storage.errors(DeltaError), suppress(TableNotFoundError):
                self._delta = DeltaTable(self._uri, storage_options=storage.options)
                self._list()

    def exists(self) -> bool:
        return self._delta is not None

    def create(self) -> DeltaTable:
        if self._delta is None:
            schema = pl.Schema(self.schema | {"day": pl.Date()}).to_frame().to_arrow().schema
            if self._local:
                self._local.mkdir(parents=True, exist_ok=True)
            with self._storage.errors(DeltaError):
                options = {"configuration": _PROPERTIES, "storage_options": self._storage.options}
                self._delta = DeltaTable.create(self._uri, schema, partition_by="day", **options)  # type: ignore[arg-type]
                self._flush()
        return self._delta

    def on(self, days: Collection[int]) -> list[File]:
        return [file for file in self.files if file.day in days]

    def scan(self, days: Collection[int] | None = None) -> pl.LazyFrame:
        """With the column `day`, by which a filter prunes."""
        if not (files := self.files if days is None else self.on(days)):
            return pl.LazyFrame(schema=self.schema | {"day": pl.Date()})
        return pl.scan_parquet(
            [self._storage.uri(file.path) for file in files],
            glob=False,
            hive_partitioning=False,
            storage_options=self._storage.polars_options,
            credential_provider=None,
        ).select(*self.schema, "day")

    def write(self, frames: Iterable[pl.DataFrame | pa.RecordBatch]) -> list[File]:
        """Write rows, in order of their column `day`, for a later commit. No row group spans two frames."""

        def started() -> Iterator[Future[list[File]]]:
            # The next rows are read while these are used.
            coming = (reader.submit(next, by_day, None) for by_day in repeat(self._by_day(frames)))
            for day, same in groupby(iter(in_order(coming, Future.result, 1).__next__, None), itemgetter(0)):
                groups, held, room = map(itemgetter(1), same), [], HELD_BYTES
                while room > 0 and (group := next(groups, None)):
                    held.append(group)
                    room -= group.nbytes
                task = pool.submit(self._write_day, day, iter(held) if room > 0 else chain(held, groups))
                if room <= 0:
                    task.result()  # it draws on the frames itself
                yield task

        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(threads := sql.threads()) as pool:
            return list(chain.from_iterable(in_order(started(), Future.result, threads)))

    def small_files(self, new_rows: dict[int, int]) -> list[File]:
        """Those to rewrite along with each day's new rows. A file is merged only into a much larger one."""
        taken, rows = [], dict(new_rows)
        for file in sorted(self.on(rows), key=lambda file: file.rows):
            if file.size < FILE_BYTES // 2 and file.rows <= min(2 * rows[file.day], FILE_ROWS // 2):
                taken.append(file)
                rows[file.day] += file.rows
        merged = Counter(file.day for file in taken)
        return [file for file in taken if rows[file.day] <= FEW_ROWS or merged[file.day] >= SEVERAL_FILES]

    def commit(self, added: Iterable[File], removed: Iterable[File]) -> None:
        """Durable on return."""
        now, start = clock.now() // 1000, len(self._folder) + 1
        actions: list[AddAction | RemoveAction] = [
            AddAction(file.path[start:], file.size, _partition(file), now, True, _statistics(file))
            for file in added
        ]
        actions += [
            RemoveAction(file.path[start:], True, now, file.size, _partition(file)) for file in removed
        ]
        if actions:
            delta = self.create()
            with self._storage.errors(DeltaError):
                delta.create_write_transaction(actions, "append", delta.schema(), partition_by="day")
                delta.update_incremental()
                self._flush()
                self._list()

    def vacuum(self, *, at_once: bool = False) -> None:
        """Delete replaced files, and those of writes that were never committed."""
        if self._delta:
            with self._storage.errors(DeltaError):
                self._delta.vacuum(0 if at_once else None, False, False, full=True)
                self._flush()
        for folder in self._local.glob("day=*") if self._local else ():
            for unfinished in folder.glob(".*.tmp"):
                unfinished.unlink()
            with suppress(OSError):
                folder.rmdir()

    def _write_day(self, day: int, groups: Iterator[pa.Table]) -> list[File]:
        files = []
        for first in groups:
            content, rows = io.BytesIO(), len(first)
            with parquet_writer(content, first.schema, "zstd") as writer:
                writer.write_table(first)
                while rows < FILE_ROWS and content.tell() < FILE_BYTES and (group := next(groups, None)):
                    writer.write_table(group)
                    rows += len(group)
            path = f"{self._folder}/day={_EPOCH + timedelta(day)}/part-{os.urandom(12).hex()}.parquet"
            self._storage.put(path, content.getvalue())
            files.append(File(path, day, rows, content.tell()))
        return files

    def _by_day(self, frames: Iterable[pl.DataFrame | pa.RecordBatch]) -> Iterator[tuple[int, pa.Table]]:
        schema = pl.Schema(self.schema | {"day": pl.Date()}).to_arrow(compat_level=pl.CompatLevel.oldest())
        for frame in frames:
            rows = frame.to_arrow() if isinstance(frame, pl.DataFrame) else pa.Table.from_batches([frame])
            rows = rows.select(schema.names)
            typed = rows.set_column(len(self.schema), "day", rows["day"].cast("int32")).cast(schema)
            for day, same in runs(typed, pl.Series(typed["day"])):
                yield from ((day, same.slice(at, ROW_GROUP)) for at in range(0, len(same), ROW_GROUP))

    def _list(self) -> None:
        assert self._delta
        found = pl.DataFrame(self._delta.get_add_actions(flatten=True))
        columns = "path", pl.col("partition.day").cast(pl.Int32), "num_records", "size_bytes"
        rows = found.select(columns).iter_rows() if found.height else ()
        self.files = sorted(File(f"{self._folder}/{path}", *rest) for path, *rest in rows)

    def _flush(self) -> None:
        """deltalake leaves its log to the system's cache."""
        if self._local and self._delta:
            log = self._local / "_delta_log"
            newest = [path for path in log.iterdir() if path.name >= f"{self._delta.version() - 1:020}"]
            for path in *newest, log, self._local, self._local.parent:
                flush(path)


def rows_by_day(files: Iterable[File]) -> Counter[int]:
    rows = Counter[int]()
    for file in files:
        rows[file.day] += file.rows
    return rows


def runs(rows: pa.Table, keys: pl.Series) -> Iterator[tuple[int, pa.Table]]:
    """Each stretch of rows that have the same number or date as their key, and that value as a number."""
    start = 0
    for length, value in keys.to_physical().rle().struct.unnest().iter_rows():
        yield value, rows.slice(start, length)
        start += length


def parquet_writer(content: IO[bytes], schema: pa.Schema, compression: str) -> pq.ParquetWriter:
    """Statistics let readers skip rows. For lists and unordered ids they are slow to make, and of no use."""
    flat = [one.name for one in schema if not pa.types.is_nested(one.type) and one.name not in _UNORDERED]
    repeating = [
        path for one in schema if one.name not in _RARELY_REPEATED for path in _leaves(one.name, one.type)
    ]
    return pq.ParquetWriter(
        content,
        schema,
        compression=compression,
        use_dictionary=repeating,
        write_statistics=flat,
        store_schema=False,
    )


def _leaves(path: str, kind: pa.DataType) -> list[str]:
    """Parquet's names for the parts of a column."""
    if pa.types.is_struct(kind):
        return [leaf for one in kind for leaf in _leaves(f"{path}.{one.name}", one.type)]
    return _leaves(f"{path}.list.element", kind.value_type) if pa.types.is_nested(kind) else [path]


def _partition(file: File) -> dict[str, str | None]:
    return {"day": str(_EPOCH + timedelta(file.day))}


def _statistics(file: File) -> str:
    return json.dumps({"numRecords": file.rows})
