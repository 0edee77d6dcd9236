"""Reads a table in two passes: the first settles what its columns hold, the second makes the messages."""

import logging
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import pyarrow

from feature_repo.offline import sql
from slatewise.errors import SlatewiseError
from streaming.files.cells import choose_readers
from streaming.files.delimited import Delimited
from streaming.files.layout import lay_out
from streaming.files.parquet import Parquet
from streaming.files.rows import FileOptions, Row
from streaming.files.scan import Column
from streaming.files.shapes import Shaper


def open_table(path: Path, file_format: str, options: FileOptions) -> Delimited | Parquet:
    try:
        return Parquet(path) if file_format == "parquet" else Delimited(path, options)
    except pyarrow.ArrowException as error:
        raise SlatewiseError(f"{path}: {error}") from None


def read_table(path: Path, file_format: str, options: FileOptions) -> Iterator[Row]:
    source = open_table(path, file_format, options)
    try:
        if source.header:
            with TemporaryDirectory(prefix="slatewise-") as scratch:
                yield from _rows(path, source, Path(scratch), options)
    except pyarrow.ArrowException as error:
        raise SlatewiseError(f"{path}: {error}") from None


def _rows(path: Path, source: Delimited | Parquet, scratch: Path, options: FileOptions) -> Iterator[Row]:
    parts: list[Path] = []
    for frame in source.frames():
        parts.append(scratch / f"{len(parts)}.parquet")
        frame.write_parquet(parts[-1], compression="lz4")
    if not parts:
        return
    table = pl.scan_parquet(parts, glob=False).filter(pl.col("surplus").is_null())
    layout = lay_out(path, source.header, table, options)
    logging.getLogger(__name__).info("reading %s as %s", path, layout.kind)

    # Rows that will be rejected anyway, such as notes and totals, have no say in a column's type.
    ids = [str(layout.roles[role]) for role in layout.needed if role.endswith("_id")]
    table = table.drop_nulls(ids)
    columns = [Column(path, name.strip(), table, at) for at, name in enumerate(source.header)]
    delimiter = source.delimiter if isinstance(source, Delimited) else None
    readers = choose_readers(columns, layout, options, delimiter)
    shaper = Shaper(str(path), source.header, layout, readers, options.first_position)
    if layout.kind != "impressions":
        yield from shaper.rows(cells for part in parts for cells in pl.read_parquet(part).iter_rows())
        return
    with sql.database() as db:  # sorts on disk what does not fit in memory
        db.execute("SET memory_limit = '300MB'")  # an import has a database of its own open beside this one
        order = f'"{layout.roles["user_id"]}", "{layout.roles["impression_id"]}", line'
        yield from shaper.rows(sql.rows(db, f"FROM read_parquet({sql.files(parts)}) ORDER BY {order}"))
