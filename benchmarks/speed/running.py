"""Both releases after `slatewise up`, and the load that wrk puts on one."""

import json
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.speed.bench import Bench, at_once, in_turns
from benchmarks.speed.home import KEY, Home, paused
from infra.cron import daily_from_tomorrow
from slatewise.api import RANK_PATH


class Load(NamedTuple):
    median_ms: float
    p99_ms: float
    rate: float


class Running:
    def __init__(self, bench: Bench, homes: list[Home], users: Sequence[str], items: Sequence[str]) -> None:
        self.bench, self.homes, self.users, self.items = bench, homes, users, items
        self._schedulers = {home: home.role("schedule") for home in homes}

    def turn[Result](self, measure: Callable[[Home], Result], home: Home) -> Result:
        """The other release has nothing to do meanwhile, and its scheduled jobs wait."""
        [other] = [scheduler for owner, scheduler in self._schedulers.items() if owner is not home]
        with paused(other):
            result = measure(home)
            home.drain()
        return result

    def in_turns[Result](self, measure: Callable[[Home], Result], turns: int = 3) -> list[list[Result]]:
        return in_turns(lambda home: self.turn(measure, home), self.homes, turns)

    def wrk(self, home: Home, candidates: int, seconds: int, callers: int = 1) -> Load:
        """Every user in turn, each request with its own candidates."""
        chance, bodies = Random(0), home.path.with_suffix(f".{candidates}.jsonl")
        if not bodies.exists():
            users = islice(cycle(self.users), max(len(self.users), 2000))
            requests = ({"user_id": user, "items": chance.sample(self.items, candidates)} for user in users)
            bodies.write_text("\n".join(map(json.dumps, requests)))
        command = ["wrk", "-t1", f"-c{callers}", f"-d{seconds}s", "--timeout=60s"]
        command += ["-s", str(Path(__file__).with_name("rank.lua"))]
        command += [f"http://127.0.0.1:{home.port}{RANK_PATH}", "--", str(bodies), KEY]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        *figures, answers, failed, degraded = map(float, output.splitlines()[-1].split())
        if failed or degraded > answers / 100:
            raise RuntimeError(f"{home.release}: {failed:.0f} requests failed, {degraded:.0f} had no history")
        return Load(*figures)

    def warm_up(self) -> None:
        """The JVM compiles what runs often, and today's server adds its workers."""
        self.in_turns(lambda home: self.wrk(home, 1, self.bench.scaled(20), callers=4), turns=1)


@contextmanager
def up(bench: Bench, homes: list[Home], users: Sequence[str], items: Sequence[str]) -> Iterator[Running]:
    """Each release runs all its roles, and its own Kafka."""
    try:
        at_once(lambda home: home.run("up", "--detach", schedule=daily_from_tomorrow()), homes)
        at_once(lambda home: home.drain(jobs=True), homes)
        yield Running(bench, homes, users, items)
    finally:
        at_once(lambda home: home.run("down"), homes)
