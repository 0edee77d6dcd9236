"""The fault run: events go through Kafka while every part fails, and must end as a clean import does.

python -m benchmarks.faults [--events 100000] [--stores s3 redis sqlite]
"""

import argparse
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from tqdm import tqdm

from benchmarks import stream_rig as rig
from benchmarks.faults_traffic import Traffic, scatter, scenario, traffic
from feature_repo.materialize import materialize
from feature_repo.online import open_online
from feature_repo.users.ingest import Ingest
from infra.child import Child
from slatewise import clock
from slatewise.errors import SlatewiseError
from slatewise.heartbeat import read_heartbeats
from slatewise.kafka import open_producer, topics
from slatewise.messages import parse
from slatewise.registry import Registry
from slatewise.settings import Settings
from streaming.dead_letters import Pending
from streaming.topics import create_topics
from streaming.worker.lag import lag
from tests.servers import S3, Kafka, Postgres, Redis

Fault = Callable[[], None]
STORES = "s3", "redis", "sqlite"
MATERIALIZE_SECONDS = 5


class Cluster:
    """Workers that are restarted when they end, as under `up`, and the faults that can befall them."""

    def __init__(self, settings: Settings, kafka: Kafka, redis: Redis | None, s3: S3 | None) -> None:
        self.settings, self.restarts = settings, 0
        self._kafka, self._redis, self._s3 = kafka, redis, s3
        self._workers = [self._worker(f"stream-{number}") for number in range(2 if redis else 1)]

    def _worker(self, name: str) -> Child:
        """On S3, each has an empty folder of its own."""
        home = self.settings.home.with_name(name) if self._s3 else self.settings.home
        return rig.worker(replace(self.settings, home=home), name)

    def faults(self) -> list[Fault]:
        faults = [self.kill_worker, self.pause_worker, self.kill_broker]
        faults += [self.kill_storage if self._s3 else self.make_log_read_only]
        return [*faults, self.add_worker, self.kill_redis, self.remove_worker] if self._redis else faults

    def kill_worker(self) -> None:
        self._workers[0].stop(grace=0)

    def pause_worker(self) -> None:
        if pid := self._workers[-1].pid:
            os.kill(pid, signal.SIGSTOP)
            time.sleep(self.settings.kafka_session_seconds * 1.5)
            os.kill(pid, signal.SIGCONT)

    def add_worker(self) -> None:
        self._workers.append(self._worker("stream-added"))

    def remove_worker(self) -> None:
        self._workers.pop(0).stop()

    def kill_broker(self) -> None:
        self._kafka.restart()

    def kill_redis(self) -> None:
        assert self._redis
        self._redis.kill()
        time.sleep(1)
        self._redis.start()

    def kill_storage(self) -> None:
        assert self._s3
        self._s3.kill()
        self._await_last_words("cannot use the storage")
        self._s3.start()

    def make_log_read_only(self) -> None:
        folders = [Path(folder) for folder, _, _ in os.walk(self.settings.home / "tables")]
        _set_modes(folders, 0o555)
        self._await_last_words("Permission denied")
        _set_modes(folders, 0o755)

    def _await_last_words(self, reason: str) -> None:
        """Until a worker has given up, with the reason in its heartbeat."""
        self.wait(
            lambda: any(
                not beat.running and reason in str(beat.problem) for beat in read_heartbeats(self.settings)
            )
        )

    def ready(self) -> bool:
        return all(rig.is_ready(self.settings, worker) for worker in self._workers)

    def wait(self, done: Callable[[], bool], seconds: float = 900) -> None:
        deadline = time.monotonic() + seconds
        while not done():
            for worker in self._workers:
                if worker.pid is None:
                    self.restarts += worker.exit_status is not None
                    worker.start()
            if time.monotonic() > deadline:
                raise self._workers[0].failure("did not recover")
            time.sleep(0.25)

    def close(self) -> None:
        for worker in self._workers:
            worker.stop(grace=0)


def _set_modes(folders: list[Path], mode: int) -> None:
    for folder in folders:
        with suppress(FileNotFoundError):
            folder.chmod(mode)


@contextmanager
def materializing(settings: Settings) -> Iterator[list[bool]]:
    """Materialize again and again meanwhile, as the scheduler does. Yields whether each run succeeded."""
    stop, outcomes = threading.Event(), []

    def repeat() -> None:
        while not stop.wait(MATERIALIZE_SECONDS):
            try:
                materialize(settings)
                outcomes.append(True)
            except SlatewiseError:
                outcomes.append(False)

    with ThreadPoolExecutor(1) as background:
        running = background.submit(repeat)
        try:
            yield outcomes
        finally:
            stop.set()
        running.result()


def clean_import(folder: Path, events: Traffic, bundle: Path) -> Settings:
    """The home that a fault run must end up equal to."""
    settings = Settings(home=folder / "clean")
    _stock(settings, events, bundle)
    rig.slatewise(settings, "import", rig.write_lines(folder / "events.jsonl", events.messages))
    return settings


def _stock(settings: Settings, events: Traffic, bundle: Path) -> None:
    Ingest(settings).write([parse(record, arrival=clock.now()) for record in events.catalog])
    materialize(settings, feast=False)
    rig.deploy(settings, bundle)


def fault_run(
    folder: Path, store: str, events: Traffic, clean: Settings, session: float = 6
) -> dict[str, Any]:
    """Two workers on Redis and PostgreSQL, with S3 or a home, or one on SQLite. `passed` is the verdict."""
    with ExitStack() as stack, ThreadPoolExecutor(1) as background:
        # It takes the longest to start, and mostly waits.
        s3_starting = background.submit(stack.enter_context, S3(folder / "s3")) if store == "s3" else None
        # A killed broker cannot start again until its own session has run out.
        kafka = stack.enter_context(
            Kafka(folder / "kafka", {"broker.session.timeout.ms": round(1000 * session)})
        )
        settings = Settings(
            home=folder / "home", kafka_bootstrap=kafka.address, kafka_session_seconds=session
        )
        redis = stack.enter_context(Redis(folder / "redis")) if store != "sqlite" else None
        if redis:
            database = stack.enter_context(Postgres()).new_database()
            settings = replace(settings, redis_url=redis.url, database_url=database)
        if s3 := s3_starting and s3_starting.result():
            settings = replace(settings, **s3.new_prefix())
        registry = Registry(clean)
        _stock(settings, events, registry.folder(str(registry.deployment().serving)))
        create_topics(settings)

        cluster = stack.enter_context(closing(Cluster(settings, kafka, redis, s3)))
        with materializing(settings) as outcomes:
            faults = _send_through_faults(cluster, events.messages)
            cluster.wait(lambda: lag(settings) == 0)
        materialize(settings)
        cluster.wait(lambda: lag(settings) == 0)
        cluster.close()

        result = {"events": len(events.messages), "faults": faults, "worker exits": cluster.restarts}
        result |= {"materializations": len(outcomes), "materializations that failed": outcomes.count(False)}
        return result | _compare(settings, clean, events)


def _send_through_faults(cluster: Cluster, messages: list[bytes]) -> list[str]:
    """Each fault strikes while a share of the messages is being produced and consumed."""
    faults, names = cluster.faults(), topics(cluster.settings)
    share = -(-len(messages) // len(faults))

    def produce(part: list[bytes]) -> None:
        step = -(-len(part) // 20)
        for start in range(0, len(part), step):
            scatter(producer, names, part[start : start + step])
            time.sleep(0.1)

    with closing(open_producer(cluster.settings)) as producer, ThreadPoolExecutor(1) as background:
        for number, fault in enumerate(tqdm(faults, "faults", disable=None)):
            cluster.wait(cluster.ready)
            sending = background.submit(produce, messages[number * share : (number + 1) * share])
            time.sleep(1)
            fault()
            cluster.wait(sending.done)
            sending.result()
    return [fault.__name__ for fault in faults]


def _compare(settings: Settings, clean: Settings, events: Traffic) -> dict[str, Any]:
    logged, expected = rig.logged_events(settings), rig.logged_events(clean)
    letters = {one.event_base64 or str(one.event).encode() for one in Pending(settings)}
    rows = open_online(settings).read(events.users)
    counts = {
        "users": len(events.users),
        "vectors": sum(len(row.vectors) for row in rows if row.vectors is not None),
        "distinct events": len(expected),
        "invalid events": len(events.invalid),
        "actions": sum(b'"type":"action"' in message for message in events.messages),
        "logins": sum(b'"type":"identify"' in message for message in events.messages),
    }
    errors = {
        "users that differ": len(rig.differing_users(settings, clean, events.users)),
        "events lost": len(expected - logged),
        "events added": len(logged - expected),
        "dead letters missing": len(events.invalid - letters),
        "dead letters added": len(letters - events.invalid),
    }
    return counts | errors | {"passed": all(counts.values()) and not any(errors.values())}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    arguments = parser.parse_args()
    with rig.scratch() as folder:
        events, bundle = traffic(arguments.events), rig.train_model(folder, scenario(10_000))
        clean, failed = clean_import(folder, events, bundle), False
        for store in arguments.stores:
            result = fault_run(folder / store, store, events, clean)
            print(store, json.dumps(result, indent=2), flush=True)
            failed |= not result["passed"]
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
