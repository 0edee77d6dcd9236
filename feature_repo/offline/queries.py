"""Runs Polars queries on the tables."""

import polars as pl

from slatewise.settings import Settings
from slatewise.storage import Storage


def collect(settings: Settings, rows: pl.LazyFrame) -> pl.DataFrame:
    """Raises a failure to read a table's files as StorageError."""
    with Storage(settings).errors(pl.exceptions.ComputeError):
        return rows.collect(engine="streaming")
