"""Time this tree and release 0.1.0 in turns, and print each row when it is done. Needs Linux and wrk."""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from benchmarks.ranklens import EVENTS
from benchmarks.speed import commands, requests, stream
from benchmarks.speed.bench import Bench, Row
from benchmarks.stream_rig import scratch


def din(bench: Bench) -> Iterator[Row]:
    from benchmarks.speed.din import training_rates  # only this row loads PyTorch

    return training_rates(bench)


# What to start, and the measurements that share it.
PLAN: list[tuple[Callable[[Bench], AbstractContextManager[Any]], list[Callable[[Any], Iterator[Row]]]]] = [
    (requests.on_ranklens, [requests.requests, requests.callers]),
    (stream.on_sqlite, [stream.sqlite, stream.click]),
    (stream.on_redis, [stream.redis]),
    (stream.materializing_often, [stream.steady]),
    (nullcontext, [commands.ranklens, commands.import_, commands.memory, din, commands.train]),
]


def name(measure: Callable[..., object]) -> str:
    return measure.__name__.rstrip("_")


def main() -> None:
    names = [name(measure) for _, measures in PLAN for measure in measures]
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full sizes, from 0.05 to 1")
    parser.add_argument("--ranklens", type=Path, default=EVENTS, help="its events.jsonl.gz")
    arguments = parser.parse_args()
    if not 0.05 <= arguments.scale <= 1:
        parser.error("--scale must be from 0.05 to 1")
    if {"requests", "callers", "ranklens"} & {*arguments.only} and not arguments.ranklens.exists():
        parser.error(f"{arguments.ranklens} is missing: give --ranklens (see docs/accuracy.md)")
    print(f"At {arguments.scale:.0%} of the full sizes, on {os.cpu_count()} cores.\n")
    print("| Work | Baseline | This tree | Times better |\n| --- | --- | --- | --- |", flush=True)
    with scratch() as folder:
        bench = Bench(folder, arguments.scale, arguments.ranklens)
        for start, measures in PLAN:
            if wanted := [measure for measure in measures if name(measure) in arguments.only]:
                since = time.monotonic()
                with start(bench) as started:
                    for measure in wanted:
                        for row in measure(started):
                            print(row, flush=True)
                        print(f"{name(measure)} took {time.monotonic() - since:.0f} s", file=sys.stderr)
                        since = time.monotonic()


if __name__ == "__main__":
    main()
