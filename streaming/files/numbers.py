"""Numbers as spreadsheets write them, with either decimal mark."""

import math
import re
from collections.abc import Callable, Iterable

from streaming.files.scan import CELL, Column, like

_SPACES = " \u00a0\u202f'’"
_MONEY = "$€£¥"
_CURRENCY = (
    "(?i:USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RON|BRL|MXN|KRW|SGD|HKD|ZAR|TRY|AED)"
)
_ORNAMENTS = str.maketrans("−(", "--", _SPACES + _MONEY + "%)")


def _pattern(mark: str, grouping: str) -> str:
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping}{_SPACES}][0-9]{{2,3}})*[{grouping}{_SPACES}][0-9]{{3}}"
    digits = f"(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    amount = rf"(?:(?:[{_MONEY}]|{_CURRENCY})\s?-?)?{digits}(?:\s?(?:[{_MONEY}%]|{_CURRENCY}))?"
    return rf"[-+−]?{amount}|\({amount}\)"


NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_EITHER = like(NUMBER["."]) | like(NUMBER[","])
_ONLY = {".": like(NUMBER["."]) & ~like(NUMBER[","]), ",": like(NUMBER[","]) & ~like(NUMBER["."])}
_CODE = like("0[0-9]+|[0-9]{16,}")  # as a number it would lose its leading zeros or last digits


def holds_numbers(column: Column) -> bool:
    numbers = column.count(_EITHER)
    if not numbers or column.has(_CODE):
        return False
    others = column.count(~_EITHER)
    if 0 < others <= numbers / 2:
        column.refuse(~_EITHER, "is not a number, as the rest are; correct it, or give --text-columns")
    return not others


def refuse_mixed_currencies(column: Column) -> None:
    code = CELL.str.extract(_CURRENCY, 0).str.to_uppercase()
    column.refuse(
        code != code.drop_nulls().first(), "is in another currency than a cell above; convert them to one"
    )


def decimal_marks(columns: Iterable[Column], delimiter: str) -> dict[int, str]:
    """Each column's mark. One that has only values like 1,234 follows the file's other columns."""
    shown = {column: {mark for mark in ".," if column.has(_ONLY[mark])} for column in columns}
    in_file = set().union(*shown.values())
    marks = {}
    for column, own in shown.items():
        if len(own) == 2:
            column.refuse(
                _ONLY[","], "has a decimal comma and others a point; give --decimal or --text-columns"
            )
        known = own or in_file
        if len(known) != 1:
            # Where commas part the cells, a point is a decimal point.
            unclear = _EITHER & like(".*,.*" if delimiter == "," else ".*[.,].*")
            column.refuse(unclear, "may have a decimal or a thousands mark; give --decimal . or --decimal ,")
        marks[column.at] = min(known) if len(known) == 1 else "."
    return marks


def number_reader(mark: str) -> Callable[[str], float]:
    fits, grouping = re.compile(NUMBER[mark]).fullmatch, "," if mark == "." else "."
    is_plain = re.compile(f"-?[0-9]{{1,99}}(?:[{mark}][0-9]*)?").fullmatch

    def read(text: str) -> float:
        if is_plain(text):  # as most are
            return float(text.replace(",", "."))
        if not fits(text):
            raise ValueError("is not a number")
        plain = re.sub(_CURRENCY, "", text)
        number = float(plain.translate(_ORNAMENTS).replace(grouping, "").replace(mark, "."))
        if not math.isfinite(number):
            raise ValueError("is out of range")
        return number / 100 if "%" in text else number

    return read
