"""Questions about a whole column, so that one reading holds for all of its cells."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from slatewise.errors import SlatewiseError

SAMPLE_ROWS = 100_000
CELL = pl.col("cell")
_FAILED_FORMULAS = ("#n/a", "#div/0!", "#name?", "#num!", "#ref!", "#value!", "inf", "-inf")
MISSING = frozenset(("", "-", "–", "—", "n/a", "na", "nan", "nat", "none", "null", "<na>", *_FAILED_FORMULAS))


@dataclass(frozen=True, eq=False)
class Column:
    path: Path
    name: str
    table: pl.LazyFrame
    at: int

    @cached_property
    def dtype(self) -> pl.DataType:
        return self.table.collect_schema()[str(self.at)]

    def count(self, condition: pl.Expr) -> int:
        return int(self._cells.select(condition.sum()).collect(engine="streaming").item())

    def has(self, condition: pl.Expr) -> bool:
        return self._first(condition) is not None

    def all(self, pattern: str) -> bool:
        return self.has(CELL.is_not_null()) and not self.has(~like(pattern))

    def last(self) -> str:
        return "".join(self._cells.select(CELL.last()).collect(engine="streaming")["cell"].drop_nulls())

    def sample(self, *places: int) -> pl.DataFrame:
        """These columns of the table's first rows, for questions that compare rows with each other."""
        return self.table.select(map(str, dict.fromkeys(places))).head(SAMPLE_ROWS).collect()

    def refuse(self, condition: pl.Expr, complaint: str) -> None:
        """Stop at the first cell that meets the condition, if there is one."""
        if found := self._first(condition):
            raise SlatewiseError(f"{self.path}:{found[0]}: {found[1][:60]!r} in {self.name!r} {complaint}")

    @cached_property
    def _cells(self) -> pl.LazyFrame:
        cells = self.table.select("line", cell=pl.col(str(self.at)).cast(pl.String))
        return cells.filter(~CELL.str.to_lowercase().is_in(list(MISSING)))

    def _first(self, condition: pl.Expr) -> tuple[int, str] | None:
        found = self._cells.filter(condition).head(1).collect(engine="streaming")
        return found.row(0) if len(found) else None


def one_of(words: Iterable[str]) -> pl.Expr:
    return CELL.str.to_lowercase().is_in(list(words))


def like(pattern: str) -> pl.Expr:
    return CELL.str.contains(f"(?is)^(?:{pattern})$")
