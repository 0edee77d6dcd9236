"""Columns such as `prices`, which hold a value for each of the `items` in the same row."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl

from streaming.files.cells import Reader, choose_readers, split_list
from streaming.files.columns import key
from streaming.files.layout import Layout
from streaming.files.rows import FileOptions
from streaming.files.scan import Column

SAMPLE_LISTS = 2000
MOSTLY = 0.9  # the rows that differ are then rejected


def find_parallel(
    columns: Sequence[Column], layout: Layout, options: FileOptions
) -> dict[str, tuple[int, Reader]]:
    """By the name of the displayed items' field: its column, and the reader of a cell's values."""
    found: dict[str, tuple[int, Reader]] = {}
    as_given = set(map(key, (*options.text_columns, *options.list_columns)))
    for name, at in layout.fields.items() if "items" in layout.roles else ():
        if key(name) not in as_given and (values := _values(columns[at], layout.roles["items"])) is not None:
            one = replace(columns[at], table=values.lazy())
            field = _singular(name) if _singular(name) not in {*layout.fields, *found} else name
            alone = (
                Layout("actions", {field: at}, {})
                if field in ("position", "rank")
                else Layout("actions", {}, {field: at})
            )
            found[field] = at, _each(choose_readers({at: one}, alone, options, ",")[at])
            logging.getLogger(__name__).info("%s: %r gives each item its %s", one.path, one.name, field)
    return found


def _values(column: Column, items_at: int) -> pl.DataFrame | None:
    """The first rows' values as a column of their own, if there is one for each item."""
    names, fitting, several = [str(items_at), str(column.at), "line"], 0, 0
    values: list[tuple[str | None, int]] = []
    for items, cell, line in column.table.select(names).drop_nulls().head(SAMPLE_LISTS).collect().iter_rows():
        with suppress(ValueError):
            count, parts = len(split_list(items)), split_list(cell)
            several, fitting = several + (count > 1), fitting + (1 < count == len(parts))
            values += ((part, line) for part in parts if count == len(parts))
    if not fitting or fitting < MOSTLY * several:
        return None
    return pl.DataFrame(values, {str(column.at): pl.String, "line": pl.Int64}, orient="row")


def _each(read: Reader) -> Reader:
    def read_all(cell: Any) -> list[Any]:
        return [None if part is None else read(part) for part in split_list(cell)]

    return read_all


def _singular(name: str) -> str:
    return re.sub("(?<![sui])s$", "", re.sub("ies$", "y", name)) or name
