"""DuckDB within a fixed amount of memory, unless events are too large for it."""

import glob
import json
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa

from slatewise.errors import SlatewiseError

Database = duckdb.DuckDBPyConnection
SHORT_LIST = 100


def threads() -> int:
    """One in a worker process, whose neighbours have the other cores."""
    return min(pl.thread_pool_size(), 2)


@contextmanager
def database() -> Iterator[Database]:
    """An empty database that spills to the system's temporary folder."""
    with tempfile.TemporaryDirectory(prefix="slatewise-") as spill:
        limits = {"memory_limit": "600MB", "threads": str(threads()), "preserve_insertion_order": "false"}
        try:
            with duckdb.connect(config={**limits, "temp_directory": spill}) as db:
                # In Jupyter, `SET enable_progress_bar` fails without the package ipywidgets.
                db.execute("PRAGMA disable_progress_bar; SET TimeZone = 'UTC'")
                db.execute("SET parquet_metadata_cache = true")  # no file changes, and most are read often
                # Joins run as written, with the right side in memory: the left often has the bulky events.
                db.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
                yield db
        except (duckdb.OperationalError, duckdb.InvalidInputException) as error:
            raise SlatewiseError(f"the offline store failed: {str(error).splitlines()[0]}") from None


def run(db: Database, statement: str, *, streamed: bool = False) -> Database:
    """Execute one statement. With large events, DuckDB can misjudge the room that it needs.

    A result is made whole before it is read, unless it is `streamed`. Only a sort, an aggregate or a plain
    scan may be: DuckDB can hang if its buffer fills while a union has more to do (its issue 22215).
    """
    db.execute(f"SET streaming_buffer_size = '{'1MB' if streamed else '1000TB'}'")
    for relief in "threads = 1", "memory_limit = '1GB'", "memory_limit = '4GB'":
        try:
            return db.execute(statement)
        except duckdb.OutOfMemoryException:
            db.execute(f"SET {relief}")
    return db.execute(statement)


def load(db: Database, name: str, rows: pl.DataFrame) -> None:
    """Make a table of the rows. They go as a stream, since DuckDB imports pandas to read anything else."""
    db.register("stream", rows.to_arrow().__arrow_c_stream__())
    db.execute(f"CREATE TABLE {name} AS FROM stream")


def copy(db: Database, rows: str, path: object) -> None:
    """Write a table, or a query in brackets, to a temporary Parquet file. The file needs no name."""
    options = "FORMAT parquet, COMPRESSION lz4, ROW_GROUP_SIZE 8192, USE_TMP_FILE false"
    run(db, f"COPY {rows} TO {text(path)} ({options})")


def set_aside(db: Database, table: str) -> Path:
    """Copy a table to a Parquet file, which lasts as long as the database."""
    [folder] = column(db, "SELECT current_setting('temp_directory')")
    path = Path(folder, f"{os.urandom(8).hex()}.parquet")
    copy(db, table, path)
    return path


def text(value: object) -> str:
    return "'" + str(value).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def files(paths: Iterable[object]) -> str:
    """A list of files for DuckDB, which reads each name as a pattern."""
    return "[" + ", ".join(text(glob.escape(str(path))) for path in paths) + "]"


def scan(paths: list[str], schema: pl.Schema) -> str:
    """The rows of some Parquet files, or of none, each with its `filename`."""
    if not paths:
        nulls = ", ".join(f'NULL::{_type(kind)} AS "{name}"' for name, kind in schema.items())
        return f"(SELECT {nulls}, '' AS filename LIMIT 0)"
    source = f"read_parquet({files(paths)}, filename = true, hive_partitioning = false)"
    return f"(SELECT {names(schema)}, parse_filename(filename) AS filename FROM {source})"


def names(columns: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)


def listed(values: Iterable[object]) -> str:
    """A list for IN. Unlike a subquery, it lets DuckDB skip row groups."""
    return f"({', '.join(str(one) if isinstance(one, int) else text(one) for one in values) or 'NULL'})"


def among(values: Collection[object]) -> str:
    """For IN, with any number of values. DuckDB scans a list again and again, but hashes a subquery."""
    if len(values) <= SHORT_LIST:
        return listed(values)
    kind = "BIGINT" if isinstance(next(iter(values)), int) else "VARCHAR"
    return f"(SELECT unnest({text(json.dumps([*values]))}::JSON::{kind}[]))"  # parsed far sooner than SQL


def batches(db: Database, query: str, size: int) -> Iterator[pa.RecordBatch]:
    """Stream a query that sorts or aggregates, in batches of up to `size` rows."""
    return chain(run(db, query, streamed=True).to_arrow_reader(size))


def rows(db: Database, query: str) -> Iterator[Any]:
    """Stream a query that sorts or aggregates. It has read all of its input when this returns."""
    first = run(db, query, streamed=True).fetchmany(512)
    return chain(first, chain.from_iterable(iter(lambda: db.fetchmany(512), [])))


def column(db: Database, query: str) -> list[Any]:
    return [row[0] for row in run(db, query).fetchall()]


def _type(kind: Any) -> str:
    if isinstance(kind, pl.List):
        return f"{_type(kind.inner)}[]"
    if isinstance(kind, pl.Struct):
        return "STRUCT(" + ", ".join(f'"{one.name}" {_type(one.dtype)}' for one in kind.fields) + ")"
    return {"String": "VARCHAR", "Float64": "DOUBLE", "Datetime": "TIMESTAMPTZ"}.get(
        name := str(kind.base_type()), name
    )
