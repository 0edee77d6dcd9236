"""Files that a command writes for its user."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. A pipe or a device is written as it is."""
    if path.exists() and not path.is_file():
        with path.open("wb") as out:
            yield out
        return
    target = path.resolve()
    temporary = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("wb") as out:
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            yield out
        temporary.replace(target)
    except OSError as error:
        if error.filename == str(temporary):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_csv(rows: pl.DataFrame, out: BinaryIO, *, header: bool) -> None:
    """A spreadsheet would run text that starts like a formula. An apostrophe keeps it text."""
    text = pl.col(pl.String)
    formula = text.str.contains(r"^[=+\-@\t\r]") & ~text.str.contains(r"^-\d+$")
    safe = rows.with_columns(pl.when(formula).then("'" + text).otherwise(text).name.keep())
    out.write(safe.write_csv(include_header=header).encode())
