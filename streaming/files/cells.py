"""Chooses, for each column, how its cells become values. A reader raises ValueError for a bad cell."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import polars as pl

from streaming.files.columns import key
from streaming.files.dates import time_reader
from streaming.files.layout import Layout
from streaming.files.numbers import decimal_marks, holds_numbers, number_reader, refuse_mixed_currencies
from streaming.files.rows import FileOptions
from streaming.files.scan import CELL, MISSING, Column, like

Reader = Callable[[Any], Any]

_YES, _NO = ("true", "yes", "wahr", "vrai", "verdadero"), ("false", "no", "falsch", "faux", "falso")
_FLAGS = dict.fromkeys((*_YES, "t", "y", "x"), True) | dict.fromkeys((*_NO, "f", "n"), False)
_NUMPY_PART = re.compile(r"""'[^']*'|"[^"]*"|-?[0-9]+(?:\.[0-9]*)?(?:e[-+][0-9]+)?|nan|\.\.\.""")
_NUMPY_ARRAY = re.compile(rf"\[\s*(?:{_NUMPY_PART.pattern})(?:\s+(?:{_NUMPY_PART.pattern}))*\s*\]")
_decode_list = msgspec.json.Decoder(list[str | int | float | bool | None]).decode


def choose_readers(
    columns: Sequence[Column] | Mapping[int, Column],
    layout: Layout,
    options: FileOptions,
    delimiter: str | None,
) -> dict[int, Reader]:
    """`delimiter` is None for Parquet, whose columns have their types already."""
    as_text, as_list = set(map(key, options.text_columns)), set(map(key, options.list_columns))
    readers: dict[int, Reader] = {}
    numeric = [columns[at] for role, at in layout.roles.items() if role == "revenue"]
    for role, at in layout.roles.items():
        if role.endswith("_id"):
            read = str if key(columns[at].name) in as_text else _id_reader(columns[at])
            readers[at] = read if role in layout.needed else _lenient(read)
        elif role in ("timestamp", "clicked_at"):
            readers[at] = _lenient(time_reader(columns[at], options))
        elif role == "items":
            readers[at] = _items_reader(columns[at], spaced_ids=key(columns[at].name) in as_text)
        elif role == "clicked" and "items" in layout.roles:
            readers[at] = _clicked_ids_reader(columns[at])
        elif role in ("clicked", "available", "ordered"):
            readers[at] = _lenient(_flag)
        elif role in ("position", "rank"):
            readers[at] = _lenient(_position)
        elif role == "action":
            readers[at] = _lenient(str)
        else:
            readers[at] = str
    for name, at in layout.fields.items():
        column = columns[at]
        if key(name) in as_list:
            readers[at] = read_list
        elif key(name) in as_text or (name.endswith("_id") and column.dtype != pl.List):
            readers[at] = str
        elif delimiter is None:
            readers[at] = (
                int if column.dtype == pl.Decimal else read_list if column.dtype == pl.List else _as_is
            )
        elif holds_numbers(column):
            numeric.append(column)
        elif column.all("|".join(_YES + _NO)):
            readers[at] = _lenient(_flag)
        else:
            readers[at] = read_list if column.all(r"""\[\s*([-"'0-9].*)?\]""") else str
    for column in numeric if delimiter else ():
        refuse_mixed_currencies(column)
    given = options.decimal if delimiter else "."
    marks = {column.at: given for column in numeric} if given else decimal_marks(numeric, str(delimiter))
    return readers | {at: _lenient(number_reader(mark)) for at, mark in marks.items()}


def _lenient(read: Callable[[str], Any]) -> Reader:
    """Takes N/A and its like as empty, and remembers recent cells, since most repeat."""
    return lru_cache(4096)(lambda cell: None if str(cell).lower() in MISSING else read(str(cell)))


def _id_reader(column: Column) -> Reader:
    if column.dtype == pl.String or column.dtype.is_float():
        exponent = r"E\+" if column.dtype == pl.String else r"E\+?"  # 1e5 can be a hexadecimal id
        column.refuse(
            like(f"[0-9]([.,][0-9]+)?{exponent}[0-9]+") | like(r"[0-9]{16,}\.0|[1-9][0-9]{0,2}(,[0-9]{3})+"),
            "is an id that was saved as a number, and may have lost digits; "
            f"export it as text, or give --text-columns {column.name} if it is right",
        )
        if column.all(r"[0-9]+\.0"):  # pandas writes integers so once one is missing
            return lambda cell: str(cell).removesuffix(".0")
        if column.has(like('=".*"')):  # how an export keeps a spreadsheet from doing that
            return lambda cell: re.sub('^="(.*)"$', r"\1", cell)
        if re.fullmatch("(grand )?totals?:?", footer := column.last(), re.IGNORECASE):
            return lambda cell: _unless_footer(cell, footer)
    return str


def _unless_footer(cell: str, footer: str) -> str:
    if cell == footer:
        raise ValueError("ends the table and is taken for a footer; --text-columns makes it an id")
    return cell


def _items_reader(column: Column, *, spaced_ids: bool) -> Reader:
    if column.dtype == pl.String and not spaced_ids and not column.has(like(".*[|;,].*")):
        column.refuse(
            like(r".*\S\s+\S.*") & ~like(_NUMPY_ARRAY.pattern),
            f"may be several ids; put | between them, or give --text-columns {column.name} if it is one",
        )
    return read_list


def _clicked_ids_reader(column: Column) -> Reader:
    """In a row that is a whole list, `clicked` names the items."""
    if column.dtype == pl.List:
        return read_list
    if column.all("|".join((*_FLAGS, r"[01](\.0)?"))):
        column.refuse(CELL.is_not_null(), "does not say which of the items was clicked; give their ids")
    read = _id_reader(column)
    return _lenient(lambda cell: read_list(read(cell)))


def _flag(text: str) -> bool:
    """A count of clicks is a click too."""
    if count := re.fullmatch("([0-9]{1,9})([.,]0+)?", text):
        return int(count[1]) > 0
    if text.lower() not in _FLAGS:
        raise ValueError("is none of 1, 0, true, false, yes, no")
    return _FLAGS[text.lower()]


def _position(text: str) -> int:
    if not (whole := re.fullmatch("([0-9]{1,9})([.,]0{1,2})?", text)):
        raise ValueError("is not a whole number")
    return int(whole[1])


def read_list(cell: Any) -> list[str]:
    return [part for part in split_list(cell) if part is not None]


def split_list(cell: Any) -> list[str | None]:
    """An empty part keeps its place, as None."""
    if isinstance(cell, list):
        return cell
    text = str(cell)
    try:
        return [None if part is None else str(part) for part in _decode_list(text)]
    except ValueError, RecursionError:
        if _NUMPY_ARRAY.fullmatch(text):
            if "..." in (printed := _NUMPY_PART.findall(text)):
                raise ValueError("was shortened when it was printed") from None
            return [part.strip("'\"") for part in printed]
        separator = next((mark for mark in "|;" if mark in text), ",")
        return [part.strip(" '\"") or None for part in text.strip("[]{}").split(separator)]


def _as_is(cell: Any) -> Any:
    return cell
