"""The `simulate` command."""

import argparse
import dataclasses
import gzip
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from infra.command import Commands, Result, timestamp
from slatewise.errors import UsageError
from slatewise.settings import Settings
from streaming import simulator
from streaming.simulator import Scenario

COUNTED = {kind: kind + "s" for kind in ("impression", "click", "action", "item", "user")} | {
    "identify": "logins"
}


def declare(commands: Commands) -> None:
    parser = commands.add("simulate", simulate)
    target = parser.add_mutually_exclusive_group()
    target.add_argument(
        "out", metavar="OUT", nargs="?", type=Path, help="a .jsonl or .jsonl.gz file (stdout)"
    )
    target.add_argument("--send", action="store_true", help="produce to Kafka instead")
    add = parser.add_argument_group("dials", argument_default=argparse.SUPPRESS).add_argument
    add("--end", metavar="T", type=timestamp, help="when the history ends (two to three hours ago)")
    for dial in dataclasses.fields(Scenario):
        flag, meaning = "--" + dial.name.replace("_", "-"), f"{dial.metadata.get('meaning')} ({dial.default})"
        if dial.type is bool:
            add(flag, action=argparse.BooleanOptionalAction, help=meaning)
        elif dial.metadata:
            add(flag, metavar="N", type=dial.type, help=meaning)


def simulate(settings: Settings, arguments: argparse.Namespace) -> Result | None:
    """Write or send synthetic traffic."""
    dials = {dial.name for dial in dataclasses.fields(Scenario)}
    scenario = Scenario(**{name: value for name, value in vars(arguments).items() if name in dials})
    counts = Counter(dict.fromkeys(COUNTED.values(), 0))
    lines = _lines(scenario, counts)
    if arguments.send:
        from slatewise.kafka import Producer
        from streaming.topics import create_topics

        create_topics(settings)
        with Producer(settings) as producer:
            for line in lines:
                producer.send(line)
    elif arguments.out:
        out = arguments.out
        if not out.name.removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json")):
            raise UsageError(f"{out}: simulate writes JSON Lines; end the name in .jsonl or .jsonl.gz")
        with gzip.open(out, "wb", compresslevel=1) if out.suffix == ".gz" else out.open("wb") as file:
            file.writelines(line + b"\n" for line in lines)
    elif hasattr(arguments, "json") or sys.stdout.isatty():
        raise UsageError("name a file to write, pipe the events on, or give --send")
    else:
        sys.stdout.buffer.writelines(line + b"\n" for line in lines)
        return None
    return Result(dict(counts))


def _lines(scenario: Scenario, counts: Counter[str]) -> Iterator[bytes]:
    from tqdm import tqdm

    for message in tqdm(simulator.simulate(scenario), "simulating", unit=" events", delay=1, disable=None):
        counts[COUNTED[message["type"]]] += 1
        yield msgspec.json.encode(message)
