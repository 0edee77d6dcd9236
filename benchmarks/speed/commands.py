"""Whole commands, each a new process: their time from start to end, and the memory that the demo leaves."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from benchmarks.speed.bench import ONE_EPOCH, SHOP, Bench, Row, at_once, in_turns
from benchmarks.speed.home import Home
from infra.child import SLATEWISE, Child, with_descendants

IDLE_SECONDS = 10


def ranklens(bench: Bench) -> Iterator[Row]:
    def file_to_answer(home: Home) -> float:
        def answers() -> bool:
            with suppress(OSError):
                return bool(home.rank(items=[]).get("model_version"))
            return False

        server = Child("serve", [*SLATEWISE, "serve"], home.path / "logs" / "serve.log", home.environment())
        started = time.perf_counter()
        home.run("import", log)
        if not (trained := home.run("train"))["promoted"]:
            raise RuntimeError(f"{home.release}: {trained['reason']}")
        server.start()
        try:
            server.wait_until(answers)
            return time.perf_counter() - started
        finally:
            server.stop()

    log = bench.ranklens()
    bench.warm_up()
    old, new = in_turns(file_to_answer, bench.new_homes(), turns=1)
    yield Row("RankLens from file to a model that serves, s", old, new)


def import_(bench: Bench) -> Iterator[Row]:
    log = bench.large_log()
    with log.open("rb") as lines:
        events = sum(1 for _ in lines)
    bench.warm_up()
    old, new = (_seconds(home.run, "import", log) for home in bench.new_homes())
    yield Row(f"`import` of {events:,} events, events a second", [events / old], [events / new], "more")


def train(bench: Bench) -> Iterator[Row]:
    bench.warm_up()
    old, new = (_seconds(home.run, "train", **ONE_EPOCH) for home in bench.homes("large", bench.large_log()))
    yield Row(f"`train` on {bench.scaled(500_000) * SHOP.list_size:,} displayed items, s", [old], [new])


def memory(bench: Bench) -> Iterator[Row]:
    def gigabytes(home: Home) -> float:
        launcher = home.role("schedule").parent()
        return float(sum(process.memory_info().rss for process in with_descendants([launcher])) / 1e9)

    bench.warm_up()
    homes = bench.new_homes()
    try:
        at_once(lambda home: home.run("demo", "--home", home.path), homes)
        samples = []
        for _ in range(IDLE_SECONDS):
            time.sleep(1)
            samples.append([*map(gigabytes, homes)])
        old, new = zip(*samples, strict=True)
    finally:
        at_once(lambda home: home.run("down"), homes)
    yield Row("Resident memory of all parts, idle after the demo, GB", old, new)


def _seconds(work: Callable[..., object], *arguments: object, **settings: object) -> float:
    started = time.perf_counter()
    work(*arguments, **settings)
    return time.perf_counter() - started
