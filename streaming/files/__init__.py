"""Reads logs from files, as messages for `import` and `send`."""

import lzma
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from slatewise.errors import SlatewiseError, UsageError
from streaming.files.columns import key
from streaming.files.opening import find_files
from streaming.files.rows import FileOptions, Row
from streaming.files.sources import Source, recognise
from streaming.files.translating import read_events, read_mapped

__all__ = ["FileOptions", "Row", "read_rows"]

_TABLES = "tables", lambda source: source.is_table
_CELLS = "tables", lambda source: source.is_table or source.format == "csv"
# The files on which each option has an effect.
_FILES_OF = {
    **dict.fromkeys(("table", "columns", "list_columns"), _TABLES),
    **dict.fromkeys(("text_columns", "date_format", "time_zone"), _CELLS),
    "delimiter": ("CSV files", lambda source: source.format == "csv"),
    "decimal": ("tables of text", lambda source: _CELLS[1](source) and source.format != "parquet"),
    "encoding": ("CSV and JSON files", lambda source: source.format != "parquet"),
    "mapping": ("events", lambda source: not source.is_table),
    "click_types": ("Metarank's events", lambda source: not source.is_table and not source.mapping),
}


def read_rows(paths: Iterable[str | Path], options: FileOptions) -> Iterator[Row]:
    """Every row of the files and folders, in order. A file that cannot be read raises SlatewiseError."""
    sources = []
    for path, file_format in list(find_files(paths, options)):
        with _explained(path, options):
            sources.append(recognise(path, file_format, options))
    _check_options(sources, options)
    _check_names(sources, options)
    for source in sources:
        with _explained(source.path, options):
            if source.is_table:
                from streaming.files.tabular import read_table  # `--help` must not load the table libraries

                yield from read_table(source.path, source.format, options)
            elif source.mapping:
                yield from read_mapped(source, options)
            else:
                yield from read_events(source.path, options)


def _check_options(sources: list[Source], options: FileOptions) -> None:
    defaults = FileOptions()
    for name, (files, applies) in _FILES_OF.items():
        given = getattr(options, name)
        if given and given != getattr(defaults, name) and not any(map(applies, sources)):
            raise UsageError(f"--{name.replace('_', '-')} is for {files}, and none is given")


def _check_names(sources: list[Source], options: FileOptions) -> None:
    """A misspelt name would otherwise load the rows as if the option had not been given."""
    named = {f"--columns {ours}={theirs}": theirs for ours, theirs in options.columns.items()}
    named |= {f"--text-columns {name}": name for name in options.text_columns}
    named |= {f"--list-columns {name}": name for name in options.list_columns}
    if not named:
        return
    from streaming.files.tabular import open_table

    found: dict[str, str] = {}
    for source in filter(_CELLS[1], sources):
        with _explained(source.path, options):
            found |= {key(name): name for name in open_table(source.path, source.format, options).header}
    for option, name in named.items():
        if found and key(name) not in found:
            raise UsageError(
                f"{option}: no file has that column. Found {', '.join(map(repr, found.values()))}"
            )


@contextmanager
def _explained(path: Path, options: FileOptions) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise SlatewiseError(
            f"{path}: not {options.encoding or 'UTF-8'} text; give its --encoding, "
            "such as cp1252 for Excel on Western Windows"
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise SlatewiseError(f"{path}: {error}") from None
