"""The files in which events land. A trickle makes many small ones, so those are kept cheap."""

import io
from collections.abc import Sequence
from itertools import chain
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from feature_repo.offline.event_rows import batches
from feature_repo.offline.tables import File, parquet_writer
from slatewise.errors import SlatewiseError
from slatewise.storage import Storage

SMALL_ROWS, SMALL_BYTES = 2000, 2**19
FEW_PARTS = 3  # are not worth merging
_TABLE_BYTES = 2**16  # of memory, besides its values


class PartGone(SlatewiseError):
    """A materialization has committed a part since it was listed."""


def encode_part(rows: pa.Table) -> bytes:
    content = io.BytesIO()
    with _writer(content, rows.schema, plain=len(rows) < SMALL_ROWS) as writer:
        writer.write_table(rows)
    return content.getvalue()


def small_parts(parts: Sequence[File]) -> list[File]:
    small = [part for part in parts if 0 < part.rows < SMALL_ROWS and part.size < SMALL_BYTES]
    return small if len(small) > FEW_PARTS else []


def merge_parts(storage: Storage, parts: Sequence[File], merged: IO[bytes]) -> None:
    """DuckDB spends a millisecond on a file in each query, and a reader of the log makes many queries."""
    tables = (_read(storage, part) for part in parts)
    first = next(tables)
    with _writer(merged, first.schema, plain=True) as writer:
        for some in batches(
            (rows, _TABLE_BYTES + rows.get_total_buffer_size()) for rows in chain([first], tables)
        ):
            writer.write_table(pa.concat_tables(some))
    merged.flush()


def _read(storage: Storage, part: File) -> pa.Table:
    if (content := storage.get(part.path)) is None:
        raise PartGone(f"the offline store failed: {part.path} was deleted while it was read")
    try:
        return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise SlatewiseError(f"the offline store failed: {storage.uri(part.path)}: {error}") from None


def _writer(file: IO[bytes], schema: pa.Schema, *, plain: bool) -> pq.ParquetWriter:
    """The compression is quick, since the rows are soon rewritten."""
    if not plain:
        return parquet_writer(file, schema, "lz4")
    options = dict.fromkeys(["use_dictionary", "write_statistics", "store_schema"], False)
    return pq.ParquetWriter(file, schema, compression="lz4", **options)
