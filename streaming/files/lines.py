"""Reads JSON Lines. Our own messages pass through untouched, since `parse` validates them later."""

from collections.abc import Iterator
from pathlib import Path

from slatewise.errors import InvalidEvent, SlatewiseError
from slatewise.messages import MAX_EVENT_BYTES
from streaming.files.metarank import Translator
from streaming.files.opening import open_text
from streaming.files.rows import FileOptions, Row

MAX_LINE = 8 * MAX_EVENT_BYTES  # characters; a longer line is skipped without being held


def read_lines(path: Path, options: FileOptions) -> Iterator[Row]:
    name, number, started = str(path), 0, False
    translate = Translator(options.click_types).translate
    # Bytes that are not UTF-8 survive the round trip, so they spoil one row and it is rejected as it was.
    with open_text(path, options, errors="surrogateescape", newline=None) as file:
        while line := file.readline(MAX_LINE):
            number += 1
            origin, raw = f"{name}:{number}", line.strip("\ufeff \t\n").encode(errors="surrogateescape")
            if raw and not started:
                started = True
                if raw == b"{" or raw == b"[" or raw.startswith((b"[{", b"[ {")):
                    raise SlatewiseError(
                        f"{origin}: not one event per line; convert it with `jq -c '[.] | flatten[]'`"
                    )
            if len(line) == MAX_LINE and line[-1] != "\n":
                while line and line[-1] != "\n":
                    line = file.readline(MAX_LINE)
                problem = f"event: larger than {MAX_EVENT_BYTES:,} bytes; only its start is kept here"
                yield Row(origin, raw[:10_000], None, problem)
            elif b'"event"' in raw:
                try:
                    for message in translate(raw):
                        yield Row(origin, raw, message)
                except InvalidEvent as error:
                    yield Row(origin, raw, None, str(error))
            elif raw:
                yield Row(origin, raw, raw)
