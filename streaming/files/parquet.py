"""Reads a Parquet file into the frames that `Delimited` gives, keeping the types that fields can have."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import polars as pl
import pyarrow
import pyarrow.parquet

from slatewise.errors import SlatewiseError
from streaming.files.opening import open_bytes

FRAME_ROWS = 20_000


class Parquet:
    def __init__(self, path: Path) -> None:
        self._path = path
        with open_bytes(path) as file:
            empty = pyarrow.parquet.read_schema(file).empty_table()
        self.header: list[str] = _flat(empty).column_names

    def frames(self) -> Iterator[pl.DataFrame]:
        line = 1
        with open_bytes(self._path) as file:
            reader = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            for batch in reader.iter_batches(FRAME_ROWS):
                frame = pl.DataFrame(_flat(pyarrow.table(batch)))
                columns = (self._plain(column).alias(str(at)) for at, column in enumerate(frame))
                yield pl.DataFrame(columns).with_columns(
                    line=pl.int_range(line, line + len(frame)), surplus=pl.lit(None, pl.String)
                )
                line += len(frame)

    def _plain(self, column: pl.Series) -> pl.Series:
        kind = column.dtype
        if kind.is_float():
            return column.cast(pl.Float64).fill_nan(None)
        if kind.is_integer() or kind == pl.Boolean:
            return column
        if isinstance(kind, pl.Decimal):  # warehouses keep long integer ids in these
            return column if kind.scale == 0 else column.cast(pl.Float64)
        if isinstance(kind, pl.Datetime):
            return column.dt.to_string("iso:strict")
        if isinstance(kind, pl.Duration):
            return column.dt.total_microseconds() / 1e6
        listed = isinstance(kind, pl.List | pl.Array)
        if not getattr(kind, "inner", kind).is_nested():
            with suppress(pl.exceptions.PolarsError):
                return column.cast(pl.List(pl.String)) if listed else column.cast(pl.String)
        raise SlatewiseError(f"{self._path}: {column.name!r} holds {kind}; export it as text or leave it out")


def _flat(table: pyarrow.Table) -> pyarrow.Table:
    """A struct's members become columns of their own. The index that pandas saves is not data."""
    while any(pyarrow.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
