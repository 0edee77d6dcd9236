"""Splits JSON into its events, whether each has a line or they are in an array. It validates none."""

import json
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TextIO

from slatewise.errors import SlatewiseError
from slatewise.messages import MAX_EVENT_BYTES
from streaming.files.opening import open_text
from streaming.files.rows import FileOptions, Row

MAX_LINE = 8 * MAX_EVENT_BYTES  # characters; a longer line is skipped without being held
CHUNK = 2**20

_NOT_LINES = re.compile(r"\[ *([{\]]|$)|\{$")
_BETWEEN = re.compile(r"[\s,[\]\ufeff]*")
_skip_value = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode


def read_lines(path: Path, options: FileOptions) -> Generator[Row]:
    name, number, started = str(path), 0, False
    # Bytes that are not UTF-8 survive the round trip, so they spoil one row and it is rejected as it was.
    with open_text(path, options, errors="surrogateescape", newline=None) as file:
        while line := file.readline(MAX_LINE):
            number += 1
            if not (text := line.strip("\ufeff \n")) or text.isspace():
                continue
            if not started and _NOT_LINES.match(text.strip()):
                yield from _values(name, line, file)
                return
            started = started or text.lstrip().startswith("{")
            origin, raw = f"{name}:{number}", text.encode(errors="surrogateescape")
            if len(line) == MAX_LINE and line[-1] != "\n":
                while line and line[-1] != "\n":
                    line = file.readline(MAX_LINE)
                problem = f"event: larger than {MAX_EVENT_BYTES:,} bytes; only its start is kept here"
                yield Row(origin, raw[:10_000], None, problem)
            else:
                yield Row(origin, raw, raw)


def _values(name: str, text: str, file: TextIO) -> Iterator[Row]:
    """The elements of arrays, and objects that take several lines. They are numbered in place of lines."""
    at = number = depth = 0
    while True:
        between = _BETWEEN.match(text, at)
        assert between
        at, depth = between.end(), depth + between[0].count("[") - between[0].count("]")
        try:
            _, end = _skip_value(text, at)
        except (ValueError, RecursionError) as error:
            if len(text) - at < MAX_LINE and (more := file.read(CHUNK)):
                text, at = text[at:] + more, 0
                continue
            if at == len(text) and not depth:
                return
            problem = (
                getattr(error, "msg", "nested too deeply") if at < len(text) else "the file is cut short"
            )
            raise SlatewiseError(
                f"{name}: element {number + 1:,} is not JSON, or has over {MAX_LINE:,} characters ({problem})"
            ) from None
        raw, at, number = text[at:end].encode(errors="surrogateescape"), end, number + 1
        yield Row(f"{name}:{number}", raw, raw)
