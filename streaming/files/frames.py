"""Reads a pandas or Polars frame, by way of Parquet, so that it means just what a file of it would."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
import pyarrow
import pyarrow.parquet
from msgspec.structs import replace

from slatewise.errors import SlatewiseError, UsageError
from streaming.files import FileOptions, Row, read_rows

if TYPE_CHECKING:
    import pandas

type Frame = "pandas.DataFrame | pl.DataFrame | pl.LazyFrame"
NAME = "frame"  # stands for the file in messages


def read_frame(frame: Frame, options: FileOptions) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(prefix="slatewise-") as scratch:
        path = Path(scratch, f"{NAME}.parquet")
        if isinstance(frame, pl.DataFrame | pl.LazyFrame):
            frame.lazy().sink_parquet(path)
        else:
            pyarrow.parquet.write_table(_from_pandas(frame), path)
        try:
            for row in read_rows([path], options):
                yield replace(row, origin=row.origin.replace(str(path), NAME))
        except SlatewiseError as error:
            raise type(error)(str(error).replace(str(path), NAME)) from None


def _from_pandas(frame: pandas.DataFrame) -> pyarrow.Table:
    """A named index is data. pandas lets a column mix types, as in the ids 7 and "a", and Arrow does not."""
    import pandas

    if not isinstance(frame, pandas.DataFrame):
        raise UsageError(f"give a pandas or Polars frame, or a path, and not a {type(frame).__name__}")
    if not frame.columns.is_unique:
        raise UsageError(f"{NAME}: two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    levels = {name: frame.index.get_level_values(name) for name in frame.index.names if name is not None}
    columns = {}
    for name, column in (levels | dict(frame.items())).items():
        try:
            columns[str(name)] = pyarrow.array(column, from_pandas=True)
        except pyarrow.ArrowException, OverflowError:
            columns[str(name)] = pyarrow.array(column.astype(object).map(_as_text, na_action="ignore"))
    return pyarrow.table(columns)


def _as_text(cell: object) -> str | list[str]:
    return list(map(str, cell)) if isinstance(cell, list | tuple | set) else str(cell)
