"""What the readers take and what they give."""

import zoneinfo
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from slatewise.errors import UsageError
from slatewise.mapping import Mapping

FORMATS = ("jsonl", "csv", "parquet")
TABLES = ("impressions", "clicks", "actions", "logins", "items", "users")


class Row(Struct, gc=False):
    """`message` is ready for `parse`. Where it is None, `problem` says why `raw` could not be read."""

    origin: str
    raw: bytes
    message: bytes | None
    problem: str | None = None
    mapping: str | None = None  # that of `raw`, if it is another tool's event


@dataclass(frozen=True)
class FileOptions:
    """What a file cannot say about itself; `docs/files.md` explains each."""

    format: str | None = None
    mapping: str | None = None
    table: str | None = None
    encoding: str | None = None
    columns: dict[str, str] = field(default_factory=dict)  # our name: the file's
    text_columns: Sequence[str] = ()
    list_columns: Sequence[str] = ()
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    time_zone: str = "UTC"
    click_types: Sequence[str] = ("click",)
    first_position: int = 1  # these two are settings
    mappings: dict[str, Mapping] | None = None

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(f"--encoding: {self.encoding!r} is unknown; try cp1252 or utf-16") from None
        try:
            zoneinfo.ZoneInfo(self.time_zone)
        except KeyError, ValueError, OSError:
            raise UsageError(f"--time-zone: {self.time_zone!r} is not a name like Europe/Paris") from None
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n '):
            raise UsageError("--delimiter: give one character, other than a quote or a space")
        if self.date_format not in (None, "dmy", "mdy", "excel", "epoch") and "%" not in str(
            self.date_format
        ):
            raise UsageError("--date-format: give dmy, mdy, excel, epoch or a pattern such as %d/%m/%y")
