"""Reads a table in two passes: the first settles what its columns hold, the second makes the messages."""

import logging
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import pyarrow

from feature_repo.offline import sql
from slatewise.errors import SlatewiseError
from streaming.files.cells import choose_readers
from streaming.files.delimited import Delimited
from streaming.files.flat import Flat
from streaming.files.layout import lay_out
from streaming.files.parallel_lists import find_parallel
from streaming.files.parquet import Parquet
from streaming.files.rows import FileOptions, Row
from streaming.files.scan import Column
from streaming.files.shapes import Cells, Shaper

Table = Delimited | Flat | Parquet
AT_ONCE = 512  # rows that exist as Python's objects


@contextmanager
def explain_arrow(path: Path) -> Iterator[None]:
    try:
        yield
    except pyarrow.ArrowException as error:
        raise SlatewiseError(f"{path}: {error}") from None


def open_table(path: Path, file_format: str, options: FileOptions) -> Table:
    with explain_arrow(path):
        if file_format == "parquet":
            return Parquet(path)
        return Delimited(path, options) if file_format == "csv" else Flat(path, options)


@contextmanager
def staged(source: Table) -> Iterator[tuple[list[Path], pl.LazyFrame]]:
    """The table in temporary files, and those of its rows that have no more cells than its header."""
    with TemporaryDirectory(prefix="slatewise-") as scratch:
        parts: list[Path] = []
        for frame in source.frames():
            parts.append(Path(scratch, f"{len(parts)}.parquet"))
            frame.write_parquet(parts[-1], compression="lz4")
        table = frame.lazy() if len(parts) == 1 else pl.scan_parquet(parts, glob=False)
        yield parts, table.filter(pl.col("surplus").is_null())


def read_table(path: Path, file_format: str, options: FileOptions) -> Iterator[Row]:
    source = open_table(path, file_format, options)
    if source.header:
        with explain_arrow(path), staged(source) as (parts, table):
            yield from _rows(path, source, parts, table, options) if parts else ()
    if isinstance(source, Flat):
        yield from source.unreadable()


def _rows(
    path: Path, source: Table, parts: list[Path], table: pl.LazyFrame, options: FileOptions
) -> Iterator[Row]:
    layout = lay_out(path, source.header, table, options)
    logging.getLogger(__name__).info("reading %s as %s", path, layout.kind)

    # Rows that will be rejected anyway, such as notes and totals, have no say in a column's type.
    ids = [str(layout.roles[role]) for role in layout.needed if role.endswith("_id")]
    table = table.drop_nulls(ids)
    columns = [Column(path, name.strip(), table, at) for at, name in enumerate(source.header)]
    parallel = find_parallel(columns, layout, options)
    taken = {at for at, _ in parallel.values()}
    layout = replace(layout, fields={name: at for name, at in layout.fields.items() if at not in taken})
    readers = choose_readers(
        columns, layout, options, None if isinstance(source, Parquet) else source.delimiter
    )
    shaper = Shaper(str(path), source.header, layout, readers, parallel, options.first_position)
    if layout.kind == "impressions" and "impression_id" in layout.roles:
        batches = _sorted(parts, [str(layout.roles["user_id"]), str(layout.roles["impression_id"]), "line"])
    else:
        batches = (some for part in parts for some in pl.read_parquet(part).to_arrow().to_batches(AT_ONCE))
    with closing(batches):
        yield from shaper.rows(_cells(batches))


def _sorted(parts: list[Path], order: list[str]) -> Generator[pyarrow.RecordBatch]:
    if len(parts) == 1:  # a folder may hold thousands of files that take less time than starting a database
        yield from pl.read_parquet(parts[0]).sort(order, nulls_last=True).to_arrow().to_batches(AT_ONCE)
        return
    with sql.database() as db:  # sorts on disk what does not fit in memory
        db.execute("SET memory_limit = '300MB'")  # an import's other processes run beside it
        query = f"FROM read_parquet({sql.files(parts)}) ORDER BY {sql.names(order)}"
        yield from sql.batches(db, query, AT_ONCE)


def _cells(batches: Iterable[pyarrow.RecordBatch]) -> Iterator[Cells]:
    """Arrow makes Python's values of a column several times faster than DuckDB does of wide rows."""
    return chain.from_iterable(
        zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in batches
    )
