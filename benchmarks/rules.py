"""Each rule's request time, and the delay from a sell-out's event to a ranking without the item.

python -m benchmarks.rules [--items 1000 1000000] [--stores sqlite redis] [--folder KEEP]

A sell-out goes through Kafka and `slatewise stream`, and is looked for over HTTP in `slatewise serve`. The
model is trained on 1,000 items, and the others are added after it.
"""

import argparse
import dataclasses
import math
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from benchmarks import stream_rig as rig
from benchmarks.request_time import Samples, Server, serving
from benchmarks.retrieval import deploy, load
from feature_repo.materialize import materialize
from feature_repo.online.store import batches
from feature_repo.users.ingest import Ingest
from serving.scorer import Scorer
from slatewise import clock
from slatewise.api import parse_request
from slatewise.client import Client
from slatewise.events import ItemRecord
from slatewise.kafka import Producer
from slatewise.registry import Registry
from slatewise.settings import Settings
from streaming.simulator import Scenario, simulate
from tests.servers import Kafka, Redis

SCENARIO = Scenario(items=1000, lists=3000, list_size=20, users=40)
USER, GIVEN = "u0", [f"i{number}" for number in range(200)]
RULES: dict[str, dict[str, Any]] = {
    "No rule": {},
    "`filter`, one value": {"filter": {"category": "category-3"}},
    "`filter`, `not`": {"filter": {"brand": {"not": ["brand-1", "brand-2"]}}},
    "`filter`, dates": {"filter": {"listed": {"min": "now-180d"}}},
    "`hide`": {"hide": {"purchase": "30d", "click": "30d", "shown": "1d"}},
    "`limit_per`": {"limit_per": {"brand": 2}},
    "`boost`": {"boost": [{"filter": {"category": "category-3"}, "by": 1.5}]},
    "`pin`": {"pin": {"i7": 3}},
}
RULES["The last five together"] = {key: one for name in list(RULES)[3:] for key, one in RULES[name].items()}
RULES["`limit_per`, one of each of 20 categories"] = {"limit_per": {"category": 1}}
ROUNDS, USERS = 6, 10
EDITS_PER_SECOND = 100


def grow(settings: Settings, items: int) -> None:
    """Give the home a model if it has none, and a catalogue of this size."""
    if not Registry(settings).deployment().serving:
        load(settings, SCENARIO)
        deploy(settings)
    ingest, now = Ingest(settings, "more items"), clock.now()
    messages = (
        one for one in simulate(dataclasses.replace(SCENARIO, items=items, lists=0)) if one["type"] == "item"
    )
    for batch in batches(enumerate(islice(messages, items)), 50_000):
        listed = ({"listed": clock.to_iso(now - number % 360 * clock.DAY)} for number, _ in batch)
        fields = ((one["fields"] if number >= SCENARIO.items else {}) | next(listed) for number, one in batch)
        ingest.write([ItemRecord(one["item_id"], timestamp=now, fields=next(fields)) for _, one in batch])
    materialize(settings, feast=False)


def request_times(settings: Settings) -> Iterator[str]:
    """From a request's JSON to its answer's, by CPU time. The rules take turns, and the best round counts."""
    scorer = Scorer(settings, warm=True)
    seconds = {(name, given): math.inf for name in RULES for given in (True, False)}
    for _ in range(ROUNDS):
        for name, given in seconds:
            keys = {"k": 10, "items": GIVEN if given else None, **RULES[name]}
            bodies = [msgspec.json.encode(keys | {"user_id": f"u{number}"}) for number in range(USERS)]
            started = time.process_time()
            for body in bodies:
                msgspec.json.encode(scorer.rank(parse_request(body)))
            seconds[name, given] = min(seconds[name, given], (time.process_time() - started) / USERS)
    for name in RULES:
        yield f"| {name} | {1000 * seconds[name, True]:.1f} | {1000 * seconds[name, False]:.1f} |"


def sell_outs(settings: Settings, server: Server, items: int, seconds: float) -> Iterator[str]:
    """One caller asks without pause. Each item that it gets is sold out, and another put back on sale."""
    spawn, random = get_context("spawn"), np.random.default_rng(0)
    with Producer(settings) as producer, Client(server.facts["rank_url"], server.key, timeout=30) as client:

        def measure(name: str, edits_per_second: int, seconds: float) -> str:
            delays, times, edits, start = Samples(), Samples(), 0, time.monotonic()
            while time.monotonic() < start + seconds or other.is_alive():
                gone, sent = client.rank(USER, GIVEN, k=1, explore=0).items[0].item_id, time.monotonic()
                producer.send({"type": "item", "item_id": gone, "available": False})
                returned = [gone]
                while gone in returned:
                    if (asked := time.monotonic()) > sent + 60:
                        raise TimeoutError("the item is still returned")
                    returned = [one.item_id for one in client.rank(USER, GIVEN, explore=0).items]
                    times.append(time.monotonic() - asked)
                    while edits < edits_per_second * (asked - start):
                        edits, price = edits + 1, {"price": random.random() * 100}
                        producer.send(
                            {"type": "item", "item_id": f"i{random.integers(items)}", "fields": price}
                        )
                delays.append(time.monotonic() - sent)
                producer.send({"type": "item", "item_id": gone, "available": True})
                time.sleep(random.random() / 10)  # not in step with the workers
            median, p99, most = 1000 * np.percentile(times, [50, 99, 100])
            delay = f"{statistics.median(delays):.2f} s, {max(delays):.2f} s of {len(delays)}"
            return f"| {name} | {delay} | {median:.1f}, {p99:.0f}, {most:.0f} ms |"

        other = spawn.Process(target=materialize, args=(settings,), kwargs={"feast": False})
        measure("The first event also connects to Kafka", 0, 1)
        yield measure("Nothing else", 0, seconds / 2)
        yield measure(f"{EDITS_PER_SECOND} prices a second", EDITS_PER_SECOND, seconds / 2)
        other.start()
        yield measure("Those, and a materialization", EDITS_PER_SECOND, 2 * seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[1000, 1_000_000])
    parser.add_argument("--stores", nargs="+", choices=["sqlite", "redis"], default=["sqlite", "redis"])
    parser.add_argument("--folder", type=Path, help="an empty one, in which to leave the homes")
    parser.add_argument("--seconds", type=float, default=10, help="of sell-outs")
    arguments = parser.parse_args()
    with rig.scratch() as scratch, Kafka(scratch / "kafka") as kafka:
        for items, store in (
            (items, store) for items in sorted(arguments.items) for store in arguments.stores
        ):
            with ExitStack() as stack:
                home = (arguments.folder or scratch) / store
                settings = Settings(home=home, epochs=1, denoise_strength=0.0, store_deadline_ms=10_000)
                settings = replace(
                    settings, kafka_bootstrap=kafka.address, topic_prefix=home.name, kafka_group=home.name
                )
                if store == "redis":
                    settings = replace(settings, redis_url=stack.enter_context(Redis(home / "redis")).url)
                grow(settings, items)
                print(f"\n{items:,} items on {store}\n| Rule | 10 of 200 given, ms | 10 of all, ms |")
                print(*request_times(settings), sep="\n", flush=True)
                (worker := rig.worker(settings)).start()
                stack.callback(worker.stop)
                server = stack.enter_context(serving(settings))
                worker.wait_until(lambda: rig.is_ready(settings, worker), 300)  # noqa: B023
                print("| Meanwhile | Delay: median, longest | Requests: median, p99, longest |", flush=True)
                print(*sell_outs(settings, server, items, arguments.seconds), sep="\n", flush=True)


if __name__ == "__main__":
    main()
