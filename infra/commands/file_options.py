"""The arguments of the commands that read files."""

import argparse
import dataclasses
from pathlib import Path

from slatewise.settings import Settings
from streaming.files.rows import FORMATS, TABLES, FileOptions


def add_file_options(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        type=Path,
        nargs="+" if required else "*",
        help="JSON, CSV, TSV or Parquet, plain or compressed, or a folder of them",
    )
    add = parser.add_argument_group("reading files", argument_default=argparse.SUPPRESS).add_argument
    add("--format", choices=FORMATS, help="where the name does not tell")
    add("--mapping", metavar="NAME", help="of another tool's events: yours, or a preset such as ga4")
    add("--table", choices=TABLES, help="what the rows are, where the columns do not tell")
    add("--encoding", metavar="NAME", help="such as cp1252 (UTF-8, or what a byte-order mark says)")
    pairs, names = {"type": _pairs, "action": "extend"}, {"type": _names, "action": "extend"}
    for flag, kind, metavar, meaning in (
        ("--columns", pairs, "OURS=THEIRS,...", "columns with other names, as in user_id=visitor"),
        ("--text-columns", names, "NAME,...", "take these columns as text, whatever they look like"),
        ("--list-columns", names, "NAME,...", "split these columns into lists, at | ; or ,"),
        ("--click-types", names, "TYPE,...", "Metarank interactions that count as clicks (click)"),
    ):
        add(flag, metavar=metavar, help=meaning, **kind)  # type: ignore[arg-type]
    add(
        "--delimiter",
        metavar="CHAR",
        type=lambda text: text.replace(r"\t", "\t"),
        help="between cells (the one that the header uses)",
    )
    add("--decimal", choices=(".", ","), metavar="CHAR", help="the decimal mark, . or ,")
    add("--date-format", metavar="FORMAT", help="dmy, mdy, excel, epoch or a strptime pattern")
    add("--time-zone", metavar="ZONE", help="of a table's times that name none (UTC)")


def file_options(settings: Settings, arguments: argparse.Namespace) -> FileOptions:
    names = {option.name for option in dataclasses.fields(FileOptions)}
    given = {name: value for name, value in vars(arguments).items() if name in names}
    given["columns"] = dict(given.get("columns", ()))
    return FileOptions(**given, first_position=settings.first_position, mappings=settings.mappings)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _pairs(text: str) -> list[tuple[str, str]]:
    pairs = [(ours, theirs) for ours, _, theirs in (name.partition("=") for name in _names(text))]
    if not all(ours and theirs for ours, theirs in pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not like user_id=visitor,item_id=sku")
    return pairs
