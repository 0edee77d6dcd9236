"""Reads the cells of a CSV or TSV file as text."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import polars as pl

from slatewise.errors import SlatewiseError
from streaming.files.columns import TRACKERS, find_roles, key
from streaming.files.lines import MAX_LINE
from streaming.files.opening import open_text
from streaming.files.rows import FileOptions
from streaming.mapping import open_mapping

HEADER_WITHIN, FRAME_CHARACTERS = 50, 4_000_000


class Delimited:
    """Frames have a column per header cell, then `line`, then `surplus` for cells beyond the header's."""

    def __init__(self, path: Path, options: FileOptions) -> None:
        self._path, self._options, self._read = path, options, 0
        csv.field_size_limit(MAX_LINE // 2)
        # The header is the line that names most of our columns, which passes over titles and notes.
        self.header: list[str] = []
        theirs = _mapped_names(options)
        self.delimiter, self._above, best = ",", 0, (0, 0)
        for above, line in enumerate(islice(self._lines(), HEADER_WITHIN)):
            for delimiter in options.delimiter or ",;\t|":
                with suppress(csv.Error):
                    cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
                    known = len(find_roles(cells, options)) + len(theirs.intersection(map(key, cells)))
                    fit = known, min(3, sum(bool(cell.strip()) for cell in cells))
                    if fit > best:
                        self.header, self.delimiter, self._above, best = cells, delimiter, above, fit

    def frames(self) -> Iterator[pl.DataFrame]:
        width, lines = len(self.header), islice(self._lines(), self._above, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        rows: list[list[str]] = []
        numbers: list[int] = []
        number = self._above + 1
        try:
            for row in reader:
                if row != self.header:  # files that were joined end to end repeat it
                    surplus = self.delimiter.join(row[width:]).rstrip(self.delimiter + " ")
                    rows.append([*row[:width], *[""] * (width - len(row)), surplus])
                    numbers.append(number)
                number = self._above + reader.line_num + 1
                if self._read > FRAME_CHARACTERS:
                    yield self._frame(rows, numbers)
                    rows, numbers, self._read = [], [], 0
        except csv.Error as error:
            raise SlatewiseError(f"{self._path}:{number}: {error}; look for a stray quote") from None
        yield self._frame(rows, numbers)

    def _lines(self) -> Iterator[str]:
        with open_text(self._path, self._options, errors="strict", newline="") as file:
            while line := file.readline(MAX_LINE):
                if len(line) == MAX_LINE or "\0" in line:
                    raise SlatewiseError(f"{self._path}: not lines of text; check --format and --encoding")
                self._read += len(line) + len(self.header) * 4
                yield line.lstrip("\ufeff")

    def _frame(self, rows: list[list[str]], numbers: list[int]) -> pl.DataFrame:
        names = [*map(str, range(len(self.header))), "surplus"]
        cells = pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row")
        return (
            cells.select(pl.all().str.strip_chars().replace(["", "NULL", "\\N"], None))
            .insert_column(len(self.header), pl.Series("line", numbers, pl.Int64))
            .filter(pl.any_horizontal(pl.col(names).is_not_null()))
        )


def _mapped_names(options: FileOptions) -> set[str]:
    if options.mapping:
        return set(map(key, open_mapping(options.mapping, options.mappings, options.first_position).names))
    return {
        key(name) for signatures in TRACKERS.values() for keys in signatures for name in keys if "_" in name
    }
