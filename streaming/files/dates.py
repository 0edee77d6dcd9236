"""Times as tables write them, turned into the forms that events use."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import dateutil.parser
import polars as pl

from streaming.files.rows import FileOptions
from streaming.files.scan import CELL, Column, like

_DAY_AND_MONTH = r"^([0-9]{1,2})[/.-] ?([0-9]{1,2})[/.-] ?[0-9]{2}"
_EPOCH = re.compile(r"[0-9]+([.,][0-9]+)?([eE]\+?[0-9]+)?|[0-9]{1,3}(,[0-9]{3}){2,}")
_EXCEL_ZERO = datetime(1899, 12, 30)


def time_reader(column: Column, options: FileOptions) -> Callable[[str], str]:
    style, zone = options.date_format or _style(column), ZoneInfo(options.time_zone)

    def read(text: str) -> str:
        try:
            if "%" in style:
                parsed = datetime.strptime(text, style)
            elif not _EPOCH.fullmatch(text):
                parsed = _written(text, style)
            elif style == "excel":
                parsed = _EXCEL_ZERO + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
            else:
                return text.replace(",", "." if text.count(",") == 1 else "")
        except ValueError, OverflowError:
            raise ValueError("is not a date and time; --date-format takes a pattern for it") from None
        return parsed.replace(tzinfo=parsed.tzinfo or zone).isoformat()

    return read


def _style(column: Column) -> str:
    if column.dtype == pl.String:
        rounded = like(r"[0-9]([.,][0-9]{1,8})?E\+[0-9]+")
        column.refuse(rounded, "was rounded by a spreadsheet; export it as text, or give --date-format epoch")
    column.refuse(
        like("[0-9]{1,8}([.,][0-9]+)?|20[0-9]{12}"),
        "is no likely epoch time; give --date-format excel, epoch or a pattern such as %Y%m%d",
    )
    first, second = (CELL.str.extract(_DAY_AND_MONTH, group).cast(pl.Int8) for group in (1, 2))
    day_first, month_first = column.has(first > 12), column.has(second > 12)
    unclear = first != second if day_first == month_first else like(_DAY_AND_MONTH + "([^0-9].*)?")
    column.refuse(unclear, "can be read as more than one date; give --date-format dmy or mdy")
    return "dmy" if day_first else "mdy"


def _written(text: str, style: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        text = re.sub(r"(GMT|UTC)(?=[-+])", "", text)  # dateutil gives GMT+1 the opposite sign
    parts = re.match(_DAY_AND_MONTH, text)
    day_first = parts is not None and style == "dmy"
    one: datetime
    # dateutil fills in what is missing, and swaps a day and a month that do not fit.
    one, other = (
        dateutil.parser.parse(text, default=default, dayfirst=day_first, tzinfos=_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if one != other or (parts and one.day != int(parts[1 if day_first else 2])):
        raise ValueError(text)
    return one


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"{name} stands for several zones")
    return offset
