"""Ranking requests on RankLens."""

import gzip
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks.speed.bench import Bench, Row
from benchmarks.speed.running import Running, up

TURNS = 9  # many short ones, since a shared machine changes its speed from one second to the next


@contextmanager
def on_ranklens(bench: Bench) -> Iterator[Running]:
    with gzip.open(bench.ranklens()) as lines:
        events = [json.loads(line) for line in lines]
    users = sorted({event["user"] for event in events if event["event"] == "ranking"})
    films = sorted({event["item"] for event in events if event["event"] == "item"})
    del events
    with up(bench, bench.homes("ranklens", bench.ranklens(), models=1), users, films) as running:
        running.warm_up()
        yield running


def requests(running: Running) -> Iterator[Row]:
    for candidates in 24, 100, 200:
        loads = running.in_turns(partial(running.wrk, candidates=candidates, seconds=1), TURNS)
        old, new = ([load.median_ms for load in side] for side in loads)
        yield Row(f"Request of {candidates} candidates, median, ms", old, new)


def callers(running: Running) -> Iterator[Row]:
    old, new = running.in_turns(lambda home: running.wrk(home, 100, 2, callers=16).rate, TURNS)
    yield Row("Requests a second, 100 candidates, 16 callers", old, new, "more")
