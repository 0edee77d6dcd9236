"""What each part costs on S3, Redis and PostgreSQL when every user's state is full, and the sizing table.

python -m benchmarks.sizing [--users 400]
"""

import argparse
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from dataclasses import replace as redial
from math import ceil
from pathlib import Path

import msgspec
import psutil
import redis
from deltalake import DeltaTable

from benchmarks import stream_rig as rig
from benchmarks.request_time import call, serving
from feature_repo.materialize import materialize
from feature_repo.offline.uris import table_uris
from feature_repo.online import open_online
from feature_repo.users.ingest import Ingest
from infra.child import Child
from slatewise import clock
from slatewise.api import RankRequest
from slatewise.kafka import Producer
from slatewise.registry import Registry
from slatewise.settings import Settings
from slatewise.state import MAX_CLICKS, MAX_LISTS
from slatewise.storage import Storage
from streaming.simulator import Scenario, simulate
from streaming.topics import create_topics
from tests.servers import S3, Kafka, Postgres, Redis

LIST_SIZE, CANDIDATES, ITEMS_A_USER, PEAK = 20, 200, 100, 4
VOLUMES = {"1 million": 10**6, "100 million": 10**8, "1 billion": 10**9, "10 billion": 10**10}
LISTS_A_USER, DAYS, TRAINING_DAYS = 160, 8, 4  # so that every list trained on has a full history
NEW_LISTS_A_USER, ROUNDS = 5, 3


@dataclass
class Costs:
    """CPU-seconds and bytes. A list is one request, its record, its impression and one click."""

    request: float = 0
    stream_a_list: float = 0
    materialize_a_list: float = 0
    train_a_row: float = 0
    redis_a_user: float = 0
    tables_a_list: float = 0


def measure(folder: Path, users: int) -> Costs:
    costs, midnight = Costs(), clock.now() // clock.DAY * clock.DAY
    world = Scenario(users=users, user_skew=0, items=2000, list_size=LIST_SIZE, one_click=True)
    world = redial(world, profiles=False, late=0, repeated=0, reordered=0)
    history = redial(world, lists=users * LISTS_A_USER, days=DAYS, end=midnight - clock.DAY)
    with _servers(folder) as settings:
        rig.slatewise(settings, "import", rig.write_lines(folder / "log.jsonl", simulate(history)))
        started = _cpu()
        trained = rig.slatewise(settings, "train", "--no-promote")
        costs.train_a_row = (_cpu() - started) / trained["rows"]
        Registry(settings).promote(trained["model_version"])
        Ingest(settings).reencode()
        materialize(settings)
        costs.redis_a_user = _bytes_a_user(settings, [f"u{number}" for number in range(users)])

        lists, stored = users * NEW_LISTS_A_USER, _table_bytes(settings)
        create_topics(settings)
        with serving(settings) as server, _running(rig.worker(settings)) as worker:
            process = psutil.Process(worker.pid)
            for turn in range(ROUNDS):  # the first warms every part up, and is not counted
                share = bool(turn) / (ROUNDS - 1) / lists
                process.suspend()
                started = _cpu(server.child)
                for user in range(users):
                    items = [f"i{(user * 7 + number) % world.items}" for number in range(CANDIDATES)]
                    call(server, RankRequest(f"u{user}", [*items]), NEW_LISTS_A_USER)
                costs.request += (_cpu(server.child) - started) * share
                end = history.end + (turn + 1) * 6 * clock.HOUR
                _produce(settings, redial(world, lists=lists, episode=turn + 1, days=0.2, end=end))
                started = _cpu(worker)
                process.resume()
                rig.drain(settings, worker)
                costs.stream_a_list += (_cpu(worker) - started) * share
        started = _cpu()
        materialize(settings)
        costs.materialize_a_list = (_cpu() - started) / (ROUNDS * lists)
        costs.tables_a_list = (_table_bytes(settings) - stored) / (ROUNDS * lists)
    return costs


def table(costs: Costs) -> str:
    def cores(seconds: float, lists: float) -> str:
        return f"{ceil(seconds * lists * PEAK / 86_400):,}"

    rows = {
        "Stream workers, one core each": (
            f"{costs.stream_a_list * 1000:.2f} CPU-ms a list",
            lambda lists: cores(costs.stream_a_list, lists),
        ),
        "Cores for serving": (
            f"{costs.request * 1000:.1f} CPU-ms a request",
            lambda lists: cores(costs.request, lists),
        ),
        "Redis, for one day's users": (
            f"{_size(costs.redis_a_user)} a user",
            lambda lists: _size(costs.redis_a_user * lists * LIST_SIZE / ITEMS_A_USER),
        ),
        "Tables, each day": (
            f"{_size(costs.tables_a_list)} a list",
            lambda lists: _size(costs.tables_a_list * lists),
        ),
        "Materializing a whole day once": (
            f"{costs.materialize_a_list * 1000:.2f} CPU-ms a list",
            lambda lists: _duration(costs.materialize_a_list * lists),
        ),
        "Training one epoch on a whole day": (
            f"{costs.train_a_row * 1e6:.0f} CPU-µs a displayed item",
            lambda lists: _duration(costs.train_a_row * lists * LIST_SIZE),
        ),
    }
    lines = [["Displayed items a day", "Measured", *(f"*{name}*" for name in VOLUMES)]]
    lines.append(["---"] * len(lines[0]))
    for name, (cost, scaled) in rows.items():
        lines.append([name, cost, *(f"*{scaled(items / LIST_SIZE)}*" for items in VOLUMES.values())])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n\nFigures in italics are extrapolated."


@contextmanager
def _servers(folder: Path) -> Iterator[Settings]:
    with ExitStack() as stack:
        yield Settings(
            home=folder / "home",
            kafka_bootstrap=stack.enter_context(Kafka(folder / "kafka")).address,
            redis_url=stack.enter_context(Redis(folder / "redis")).url,
            database_url=stack.enter_context(Postgres()).new_database(),
            **stack.enter_context(S3(folder / "s3")).new_prefix(),
            training_days=TRAINING_DAYS,
            kafka_session_seconds=300,  # the worker is paused while its backlog is made
            store_deadline_ms=5000,
            epochs=1,
            denoise_strength=0.0,
        )


@contextmanager
def _running(child: Child) -> Iterator[Child]:
    child.start()
    try:
        yield child
    finally:
        child.stop(grace=0)


def _produce(settings: Settings, scenario: Scenario) -> None:
    with Producer(settings) as producer:
        for message in simulate(redial(scenario, catalog=False)):
            producer.send(msgspec.json.encode(message))
    time.sleep(0.5)  # the server sends its last records


def _cpu(child: Child | None = None) -> float:
    """Of a child and its descendants, or else of this process and the children that have ended."""
    return sum(sum(one.cpu_times()[:2]) for one in child.family()) if child else sum(os.times()[:4])


def _bytes_a_user(settings: Settings, users: list[str]) -> float:
    """By Redis's own count, from the keys that end in a user's id."""
    for row in open_online(settings).read(users):
        assert (len(row.state.lists), len(row.state.clicks), len(row.vectors)) == (
            MAX_LISTS,
            *[MAX_CLICKS] * 2,
        )
    with redis.Redis.from_url(settings.redis_url or "") as server:
        names = {user.encode() for user in users}
        keys = [key for key in server.scan_iter(count=1000) if key.rpartition(b":")[2] in names]
        assert len(keys) >= len(users)
        return sum(server.memory_usage(key, samples=0) for key in keys) / len(users)


def _table_bytes(settings: Settings) -> int:
    """Of the files in each table's current version."""
    options = Storage(settings).options
    uris = [uri for uri in table_uris(settings).values() if DeltaTable.is_deltatable(uri, options)]
    actions = (DeltaTable(uri, storage_options=options).get_add_actions() for uri in uris)
    return sum(sum(files.column("size_bytes").to_pylist()) for files in actions)


def _size(count: float) -> str:
    units = {"TB": 1e12, "GB": 1e9, "MB": 1e6, "KB": 1e3, "bytes": 1}
    name, unit = next(((name, unit) for name, unit in units.items() if count >= unit), ("bytes", 1))
    return f"{_rounded(count / unit)} {name}"


def _duration(seconds: float) -> str:
    name, unit = ("hours", 3600) if seconds >= 3600 else ("minutes", 60) if seconds >= 60 else ("seconds", 1)
    return f"{_rounded(seconds / unit)} CPU-{name}"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):,g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--users", type=int, default=400)
    users = parser.parse_args().users
    with rig.scratch() as folder:
        print(table(measure(folder, users)))


if __name__ == "__main__":
    main()
