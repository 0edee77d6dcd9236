"""Reads logs from files, as messages for `import` and `send`."""

import lzma
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from slatewise.errors import SlatewiseError, UsageError
from streaming.files.lines import read_lines
from streaming.files.opening import find_files
from streaming.files.rows import FileOptions, Row

__all__ = ["FileOptions", "Row", "read_rows"]

_TABLE_OPTIONS = ("table", "columns", "text_columns", "list_columns", "date_format", "time_zone")
# The formats on which each option has an effect.
_FORMATS_OF = dict.fromkeys(_TABLE_OPTIONS, ("csv", "parquet")) | {
    "delimiter": ("csv",),
    "decimal": ("csv",),
    "encoding": ("csv", "jsonl"),
    "click_types": ("jsonl",),
}


def read_rows(paths: Iterable[str | Path], options: FileOptions) -> Iterator[Row]:
    """Every row of the files and folders, in order. A file that cannot be read raises SlatewiseError."""
    files = list(find_files(paths, options))
    _check_formats({file_format for _, file_format in files}, options)
    _check_names(files, options)
    for path, file_format in files:
        with _explained(path, options):
            if file_format == "jsonl":
                yield from read_lines(path, options)
            else:
                from streaming.files.tabular import read_table  # `--help` must not load the table libraries

                yield from read_table(path, file_format, options)


def _check_formats(present: set[str], options: FileOptions) -> None:
    defaults = FileOptions()
    for name, formats in _FORMATS_OF.items():
        if (
            (given := getattr(options, name))
            and given != getattr(defaults, name)
            and present.isdisjoint(formats)
        ):
            flag = name.replace("_", "-")
            raise UsageError(f"--{flag} is for {' and '.join(formats)} files, and none is given")


def _check_names(files: list[tuple[Path, str]], options: FileOptions) -> None:
    """A misspelt name would otherwise load the rows as if the option had not been given."""
    named = {f"--columns {ours}={theirs}": theirs for ours, theirs in options.columns.items()}
    named |= {f"--text-columns {name}": name for name in options.text_columns}
    named |= {f"--list-columns {name}": name for name in options.list_columns}
    if not named:
        return
    from streaming.files.columns import key
    from streaming.files.tabular import open_table

    found: dict[str, str] = {}
    for path, file_format in files:
        if file_format != "jsonl":
            with _explained(path, options):
                found |= {key(name): name for name in open_table(path, file_format, options).header}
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
