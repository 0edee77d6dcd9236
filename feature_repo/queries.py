"""Runs Polars queries on the tables."""

from contextlib import AbstractContextManager

import polars as pl

from slatewise.settings import Settings
from slatewise.storage import Storage


def reading(settings: Settings) -> AbstractContextManager[None]:
    """Raises a failure to read a table's files as StorageError."""
    return Storage(settings).errors(pl.exceptions.ComputeError)


def collect(settings: Settings, rows: pl.LazyFrame) -> pl.DataFrame:
    with reading(settings):
        return rows.collect(engine="streaming")
