"""The `slatewise` command."""

import argparse
import atexit
import logging
import os
import re
import sys
from pathlib import Path

import msgspec

from infra.command import Commands, Result
from infra.commands import backups, demo, keys, log, models, ranking, services, stream, traffic, training
from infra.home import prepare_home
from slatewise.errors import SlatewiseError
from slatewise.garbage import collect_rarely
from slatewise.settings import load_settings


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="slatewise", description="Streaming recommendations that learn from what was shown."
    )
    commands = Commands(parser)
    for group in demo, services, stream, log, traffic, training, models, ranking, keys, backups:
        group.declare(commands)
    return parser


def main(argv: list[str] | None = None) -> int:
    if argv is not None:
        return _status(argv)
    # Of the handlers that libraries add, this one runs last. It spares the second that unloading them takes.
    ended: list[int] = []
    atexit.register(lambda: ended and os._exit(ended[0]))
    ended.append(_status(sys.argv[1:]))
    return ended[0]


def _status(argv: list[str]) -> int:
    try:
        try:
            return _run(argv)
        finally:
            print(end="", flush=True)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has seen enough, as with `| head`
        _discard_output()
        return 141
    except (SlatewiseError, OSError) as error:
        return _fail(error)
    except Exception as error:
        # Each library has its own type for a full disk, and only the system's words are common to them.
        if not re.search("No space left on device|Disk quota exceeded|disk is full", str(error)):
            raise
        return _fail(error)


def _fail(error: Exception) -> int:
    print(f"slatewise: {error}", file=sys.stderr)
    _discard_output()
    return error.exit_status if isinstance(error, SlatewiseError) else 1


def _discard_output() -> None:
    """If stdout takes no more, Python's last flush of it would complain again."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(argv: list[str]) -> int:
    collect_rarely()
    # OpenMP's idle threads spin a hundred times longer by default, which starves a core that others share.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    arguments = _parse(argv)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level=logging.WARNING)
    for package in "feature_repo", "infra", "serving", "slatewise", "streaming", "training":
        logging.getLogger(package).setLevel(logging.INFO)
    for library in "kafka", "aiokafka":  # they log every retry; what matters comes back as an error
        logging.getLogger(library).setLevel(logging.CRITICAL)
    settings = load_settings(getattr(arguments, "home", None))
    if arguments.run not in (demo.demo, services.down, services.status, backups.restore):
        prepare_home(settings)
    result: Result | None = arguments.run(settings, arguments)
    if result is None:
        return 0
    print(_json(result.data) if hasattr(arguments, "json") else _text(result))
    return result.exit_status


def _parse(argv: list[str]) -> argparse.Namespace:
    """argparse ends a list of arguments at the first option, and cannot intermix them under subcommands."""
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    listed = getattr(arguments, "files", getattr(arguments, "items", None))
    if not isinstance(listed, list) or any(word.startswith("-") for word in rest):
        return parser.parse_args(argv)
    listed += map(Path, rest) if hasattr(arguments, "files") else rest
    return arguments


def _json(data: object) -> str:
    return msgspec.json.encode(data).decode()


def _text(result: Result) -> str:
    if result.text is not None:
        return result.text
    lines = msgspec.to_builtins(result.data).items()
    return "\n".join(f"{key}: {value if isinstance(value, str) else _json(value)}" for key, value in lines)
