"""Reads JSON objects that are the rows of a table into the frames that `Delimited` gives."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from slatewise.errors import InvalidEvent, SlatewiseError
from streaming.files.delimited import FRAME_CHARACTERS
from streaming.files.lines import read_lines
from streaming.files.rows import FileOptions, Row
from streaming.mapping.paths import decode_object, flatten

MAX_COLUMNS = 5000


class Flat:
    """Every key of any row is a column. Values become text, so a number is one whether quoted or not."""

    delimiter = ","

    def __init__(self, path: Path, options: FileOptions) -> None:
        self._path, self._options, self._damaged = path, options, False
        names: dict[str, None] = {}
        for _, values in self._rows():
            names |= dict.fromkeys(values)
            if len(names) > MAX_COLUMNS:
                raise SlatewiseError(f"{path}: its rows have over {MAX_COLUMNS:,} keys, which is no table")
        self.header = list(names)

    def frames(self) -> Iterator[pl.DataFrame]:
        schema = dict.fromkeys(map(str, range(len(self.header))), pl.String) | {"line": pl.Int64}
        rows, size = list[list[Any]](), 0
        for row, values in self._rows():
            line = int(row.origin.rpartition(":")[2])
            rows.append([*(self._cell(row, name, values.get(name)) for name in self.header), line])
            if (size := size + len(row.raw) + 4 * len(self.header)) > FRAME_CHARACTERS:
                yield _frame(rows, schema)
                rows, size = [], 0
        yield _frame(rows, schema)

    def unreadable(self) -> Iterator[Row]:
        """The lines that are no JSON objects, and so are in no frame."""
        for row in read_lines(self._path, self._options) if self._damaged else ():
            try:
                _values(row)
            except InvalidEvent as reason:
                yield Row(row.origin, row.raw, None, str(reason))

    def _rows(self) -> Iterator[tuple[Row, dict[str, Any]]]:
        for row in read_lines(self._path, self._options):
            try:
                yield row, _values(row)
            except InvalidEvent:
                self._damaged = True

    def _cell(self, row: Row, name: str, value: Any) -> str | None:
        if value is None or isinstance(value, str):
            return value or None
        if isinstance(value, list) and any(isinstance(one, dict | list) for one in value):
            raise SlatewiseError(
                f"{row.origin}: this looks like another tool's events, since {name[:60]!r} holds objects or "
                "lists. Say in the setting `mappings` where they keep what, and give --mapping NAME"
            )
        return msgspec.json.encode(value).decode()


def _values(row: Row) -> dict[str, Any]:
    if row.message is None:
        raise InvalidEvent(row.problem)
    return flatten(decode_object(row.raw))


def _frame(rows: list[list[Any]], schema: dict[str, Any]) -> pl.DataFrame:
    return pl.DataFrame(rows, schema, orient="row").with_columns(surplus=pl.lit(None, pl.String))
