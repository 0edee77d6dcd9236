"""What a command is made of: its declaration, and the result that it hands back for printing."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from slatewise import clock
from slatewise.objective import Objective
from slatewise.settings import Settings


@dataclass(frozen=True)
class Result:
    """`data` is printed under `--json`. Otherwise `text` is, or a line for each key of `data`."""

    data: Any
    text: str | None = None
    exit_status: int = 0


Run = Callable[[Settings, argparse.Namespace], Result | None]


class Commands:
    """Declares commands under one parser, each with the options that all of them take."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._add_shared(parser)
        self._parsers = parser.add_subparsers(metavar="COMMAND", required=True)

    def add(self, name: str, run: Run) -> argparse.ArgumentParser:
        """The docstring of `run` is the command's help."""
        parser = self._parsers.add_parser(name, help=run.__doc__, description=run.__doc__)
        parser.set_defaults(run=run)
        self._add_shared(parser)
        return parser

    def group(self, name: str, summary: str) -> Commands:
        return Commands(self._parsers.add_parser(name, help=summary, description=summary))

    @staticmethod
    def _add_shared(parser: argparse.ArgumentParser) -> None:
        # Without a default, a value given before the command's name survives the command's own parser.
        unset = argparse.SUPPRESS
        parser.add_argument("--home", metavar="DIR", default=unset, help="state folder (./.slatewise)")
        parser.add_argument("--json", action="store_true", default=unset, help="print one JSON document")


def timestamp(text: str) -> int:
    """The argument type of `T`."""
    try:
        return clock.parse_time(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def objective(text: str) -> Objective:
    """The argument type of `--objective`."""
    try:
        found: Objective = msgspec.convert(
            msgspec.json.decode(text) if text.lstrip().startswith("{") else text, Objective
        )
    except msgspec.DecodeError as error:
        raise argparse.ArgumentTypeError(f'{error}; weights look like {{"click": 1, "like": 5}}') from None
    return found
