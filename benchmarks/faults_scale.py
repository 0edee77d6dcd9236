"""Faults of size: a bot among ordinary users, and a long backlog. One worker on Redis, with a model.

python -m benchmarks.faults_scale [--events 1000000]
"""

import argparse
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace as redial
from typing import Any

import psutil
from msgspec.structs import replace

from benchmarks import stream_rig as rig
from feature_repo.online import open_online
from infra.child import Child
from slatewise import clock
from slatewise.kafka import Producer
from slatewise.settings import Settings
from streaming.simulator import Scenario, simulate
from streaming.topics import create_topics
from streaming.worker.lag import lag
from tests.servers import Kafka, Redis

WORLD = Scenario(lists=10_000, list_size=20, one_click=True, users=100_000, user_skew=0, items=10_000)
ITEMS = [f"i{number}" for number in range(20)]


def backlog(settings: Settings, events: int) -> dict[str, Any]:
    """The worker's peak memory by the time it has stored each tenth of a backlog."""
    with Producer(settings) as producer:
        for event in simulate(redial(WORLD, lists=events // 2, days=1, profiles=False)):
            producer.send(event)
    total, peaks = lag(settings) or 0, dict[int, int]()
    with _running(settings) as worker:
        process = psutil.Process(worker.pid)

        def drained() -> bool:
            time.sleep(0.5)
            if (left := lag(settings)) is not None:
                tenth = max(0, min(9, 10 * (total - left) // total))
                peaks[tenth] = max(peaks.get(tenth, 0), process.memory_info().rss // 10**6)
            return left == 0

        worker.wait_until(drained, 3600)
    return {"events": total, "peak MB in each tenth": list(peaks.values())}


def bot(settings: Settings, events: int) -> dict[str, Any]:
    """One user sends a thousand lists a second, each with a click. Another waits behind each tenth."""
    online, start, pace, sizes = open_online(settings), clock.now() - clock.DAY, [], []
    with _running(settings) as worker, Producer(settings) as producer:
        process, tenth = psutil.Process(worker.pid), events // 20
        for turn in range(10):
            before, person = sum(process.cpu_times()[:2]), f"person-{turn}"
            for number in range(turn * tenth, (turn + 1) * tenth):
                _visit(producer, "bot", number, start + 1000 * number)
            _visit(producer, person, 0, start)
            producer.flush()
            worker.wait_until(lambda: online.read([person])[0].state.clicks, 3600)  # noqa: B023
            pace.append(round(2 * tenth / (sum(process.cpu_times()[:2]) - before)))
            sizes.append(len(online.snapshot(["bot"]).stored["bot"].body or b""))
        rig.drain(settings, worker, 3600)
        peak = rig.peak_kilobytes(worker.pid)
    newest = [click.impression_id for click in online.read(["bot"])[0].state.clicks]
    return {
        "events per CPU-second in each tenth": pace,
        "bytes of state after each tenth": sizes,
        "peak MB": peak // 1000,
        "holds its newest clicks": newest == [f"r{number}" for number in range(10 * tenth)[-50:]],
    }


def _visit(producer: Producer, user: str, number: int, timestamp: int) -> None:
    event = {"user_id": user, "impression_id": f"r{number}", "timestamp": timestamp}
    producer.send(event | {"type": "impression", "items": ITEMS})
    producer.send(event | {"type": "click", "item_id": ITEMS[number % 20]})


@contextmanager
def _running(settings: Settings) -> Iterator[Child]:
    worker = rig.worker(settings)
    worker.start()
    try:
        worker.wait_until(lambda: rig.is_ready(settings, worker))
        yield worker
    finally:
        worker.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", type=int, default=1_000_000)
    events = parser.parse_args().events
    with rig.scratch() as folder:
        bundle = rig.train_model(folder, WORLD)
        with Kafka(folder / "kafka") as kafka, Redis(folder / "redis") as redis:
            for case in bot, backlog:
                name = case.__name__
                settings = Settings(home=folder / name, kafka_bootstrap=kafka.address, kafka_group=name)
                # One partition, so that everyone queues behind the bot.
                settings = replace(
                    settings, kafka_partitions=1 if case is bot else 4, topic_prefix=f"{name}."
                )
                settings = replace(settings, redis_url=redis.new_database())
                rig.deploy(settings, bundle)
                create_topics(settings)
                print(name, json.dumps(case(settings, events)), flush=True)


if __name__ == "__main__":
    main()
