"""Finds the files to read, tells their format by name, and opens them."""

import bz2
import gzip
import io
import json
import logging
import lzma
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from slatewise.errors import UsageError
from streaming.files.looks import looks_like
from streaming.files.rows import FileOptions

HEAD_BYTES = 2**16


def _open_zstd(path: Path) -> Any:
    import pyarrow

    return io.BufferedReader(pyarrow.input_stream(path, compression="zstd"))


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
}
_FORMATS = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".csv", ".tsv", ".tab"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}


def find_files(paths: Iterable[str | Path], options: FileOptions) -> Iterator[tuple[Path, str]]:
    """Each file with its format. A folder gives its files by name, less hidden ones and `_SUCCESS` marks."""
    for path in map(Path, paths):
        if not path.exists():
            raise UsageError(f"{path}: no such file or folder")
        if path.is_dir():
            yield from _in_folder(path, options)
        elif found := options.format or _format(path):
            yield path, found
        else:
            what = looks_like(read_head(path), None) if path.is_file() else None
            advice = f", and this looks like {what}" if what else "; give --format"
            raise UsageError(f"{path}: the name ends in none of {', '.join(_FORMATS)}{advice}")


def open_bytes(path: Path) -> Any:
    opener = _OPENERS.get(path.suffix.lower())
    return opener(path) if opener else path.open("rb")


def read_head(path: Path) -> bytes:
    with open_bytes(path) as file:
        return bytes(file.read(HEAD_BYTES))


def open_text(path: Path, options: FileOptions, *, errors: str, newline: str | None) -> TextIO:
    stream = open_bytes(path)
    encoding = options.encoding or json.detect_encoding(stream.peek(4)[:4])
    return io.TextIOWrapper(stream, encoding, errors, newline)


def _format(path: Path) -> str | None:
    plain = path.with_suffix("") if path.suffix.lower() in _OPENERS else path
    return _FORMATS.get(plain.suffix.lower())


def _in_folder(folder: Path, options: FileOptions) -> list[tuple[Path, str]]:
    files = []
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not any(part[0] in "._" for part in path.relative_to(folder).parts):
            if found := _format(path) or options.format:
                files.append((path, found))
            else:
                logging.getLogger(__name__).warning("%s is left out: --format would say how to read it", path)
    if not files:
        raise UsageError(f"{folder}: no file's name ends in {', '.join(_FORMATS)}; give --format")
    return files
