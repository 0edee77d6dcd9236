"""Events through Kafka for users whose state is full: their cost, their delay, and requests beside them."""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, partial
from multiprocessing import get_context
from statistics import median
from typing import Any

import numpy as np
import psutil
from aiokafka import AIOKafkaProducer
from redis import Redis

from benchmarks.speed.bench import SHOP, Bench, Row, at_once
from benchmarks.speed.home import PATIENCE_SECONDS, Home, cpu_seconds, paused
from benchmarks.speed.running import Load, Running, up
from slatewise import clock
from slatewise.kafka import Producer, connection, route, topics
from slatewise.settings import Settings
from tests import servers

BACKLOG = 15_000  # events
WARM_UP = 30_000  # an import leaves the rows' heads empty, and events are cheaper until those have filled
PROBES, PROBE_SECONDS, POLL_SECONDS = 500, 0.03, 0.01
STEADY_RATE, STEADY_SECONDS, MATERIALIZE_SECONDS = 1000, 25, 10
_same = partial(math.isclose, rel_tol=1e-5)


class Shop:
    """Both releases get the same live events, in the same order."""

    def __init__(self, running: Running, stores: dict[Home, psutil.Process]) -> None:
        self.running, self._stores = running, stores
        self._events = running.bench.live_events().read_bytes().splitlines()
        self._taken = dict.fromkeys(running.homes, 0)
        self.kafka = {
            home: Settings(home=home.path, kafka_bootstrap=home.run("status")["kafka"])
            for home in running.homes
        }
        at_once(partial(self._rate, count=running.bench.scaled(WARM_UP)), running.homes)

    @cached_property
    def rates(self) -> list[list[float]]:
        """Events per CPU-second."""
        return self.running.in_turns(partial(self._rate, count=self.running.bench.scaled(BACKLOG)))

    @contextmanager
    def flowing(self, home: Home, rate: float, seconds: float) -> Iterator[None]:
        """Another process produces events evenly, from the start of the block."""
        processes = get_context("spawn")
        events, started = self._take(home, round(rate * seconds)), processes.Event()
        producer = processes.Process(target=_produce, args=(self.kafka[home], events, rate, started.set))
        producer.daemon = True
        producer.start()
        started.wait(PATIENCE_SECONDS)
        yield
        producer.join()
        if producer.exitcode:
            raise RuntimeError("the events were not produced")

    def _take(self, home: Home, count: int) -> list[bytes]:
        self._taken[home] += count
        if self._taken[home] > len(self._events):
            raise RuntimeError("the live events have run out")
        return self._events[self._taken[home] - count : self._taken[home]]

    def _rate(self, home: Home, count: int) -> float:
        worker = home.role("stream")
        counted = [worker, self._stores[home]] if self._stores else [worker]
        with paused(worker):
            with Producer(self.kafka[home]) as producer:
                for event in self._take(home, count):
                    producer.send(event)
            before = cpu_seconds(*counted)
        home.drain()
        return count / (cpu_seconds(*counted) - before)


@contextmanager
def _shop(bench: Bench, *, in_redis: bool = False, **settings: object) -> Iterator[Shop]:
    homes, stores = bench.homes("shop", bench.small_log(), models=2, then=bench.history()), {}
    users, items = [f"u{n}" for n in range(bench.users)], [f"i{n}" for n in range(SHOP.items)]
    with ExitStack() as stack:
        for home in homes:
            home.settings |= settings
            if in_redis:
                server = stack.enter_context(servers.Redis(home.path.with_suffix(".redis")))
                home.settings["redis_url"], stores[home] = server.url, psutil.Process(server.child.pid)
        if in_redis:
            at_once(lambda home: home.run("materialize", "--all"), homes)
        yield Shop(stack.enter_context(up(bench, homes, users, items)), stores)


def on_sqlite(bench: Bench) -> AbstractContextManager[Shop]:
    return _shop(bench)


def on_redis(bench: Bench) -> AbstractContextManager[Shop]:
    return _shop(bench, in_redis=True)


def materializing_often(bench: Bench) -> AbstractContextManager[Shop]:
    return _shop(bench, materialize_seconds=MATERIALIZE_SECONDS)


def sqlite(shop: Shop) -> Iterator[Row]:
    old, new = shop.rates
    yield Row("Stream on SQLite, events per CPU-second", old, new, "more")


def redis(shop: Shop) -> Iterator[Row]:
    def kilobytes_a_user(home: Home) -> float:
        with Redis.from_url(str(home.settings["redis_url"])) as store:
            used = sum(store.memory_usage(key, samples=0) or 0 for key in store.scan_iter())
        return used / 1000 / len(shop.running.users)

    old, new = shop.rates
    yield Row("Stream on Redis, events per CPU-second of both", old, new, "more")
    old, new = ([kilobytes_a_user(home)] for home in shop.running.homes)
    yield Row("Redis for a user at full state, KB", old, new)


def click(shop: Shop) -> Iterator[Row]:
    def p99(home: Home, rate: float) -> list[float]:
        delays = shop.running.turn(partial(_delays, shop, rate=rate), home)
        return [1000 * float(np.quantile(delays, 0.99))]

    (old, new), (old_half, new_half) = shop.running.homes, (median(rates) / 2 for rates in shop.rates)
    shop.running.warm_up()
    title, baseline = "Click to changed ranking, p99, ms", p99(old, old_half)
    yield Row(f"{title}, both at {old_half:,.0f} events a second", baseline, p99(new, old_half))
    rates = f"{old_half:,.0f} and {new_half:,.0f}"
    yield Row(f"{title}, each at half its top rate ({rates})", baseline, p99(new, new_half))


def _delays(shop: Shop, home: Home, rate: float) -> list[float]:
    """Visitors who were shown the same list click the same item, at a fixed pace."""
    first, second = shop.running.items[:2]
    names = [f"visitor-{clock.now()}-{number}" for number in range(2 + shop.running.bench.scaled(PROBES))]
    visits = deque({"user_id": name, "impression_id": name, "timestamp": SHOP.end} for name in names)
    waiting, delays = deque[tuple[object, float]](), list[float]()
    with Producer(shop.kafka[home]) as producer:
        for visit in visits:
            producer.send(visit | {"type": "impression", "items": shop.running.items[:20]})
        idle, clicker = visits.popleft(), visits.popleft()
        producer.send(clicker | {"type": "click", "item_id": first})
        producer.flush()
        home.drain()
        probe = _Probe(home, second, idle["user_id"], clicker["user_id"])
        with shop.flowing(home, rate, 2 + len(visits) * PROBE_SECONDS):
            time.sleep(1)
            due = time.perf_counter()
            while visits or waiting:
                while visits and time.perf_counter() >= due:
                    waiting.append((visits[0]["user_id"], time.perf_counter()))
                    producer.send(visits.popleft() | {"type": "click", "item_id": first})
                    due += PROBE_SECONDS
                if waiting and probe.has_clicked(waiting[0][0]):
                    delays.append(time.perf_counter() - waiting.popleft()[1])
                elif time.perf_counter() > due + PATIENCE_SECONDS:
                    raise TimeoutError(f"{home.release}: a click changed no ranking")
                else:
                    time.sleep(POLL_SECONDS)
    return delays


class _Probe:
    """Tells whether a visitor's click has arrived, by whether an item scores as for one whose click has.

    An explanation would name the click, but takes so long that the probes would queue behind each other.
    """

    def __init__(self, home: Home, item: str, idle: object, clicker: object) -> None:
        self._home, self._item, self._idle, self._clicker = home, item, idle, clicker
        self._calibrate()

    def has_clicked(self, visitor: object) -> bool:
        score = self._score(visitor)
        if not (_same(score, self._before) or _same(score, self._after)):
            self._calibrate()  # scores move with everyone's counts
        return _same(score, self._after)

    def _calibrate(self) -> None:
        self._before, self._after = self._score(self._idle), self._score(self._clicker)
        if _same(self._before, self._after):
            raise RuntimeError(f"{self._home.release}: a click does not change the score")

    def _score(self, user: object) -> float:
        return float(self._home.rank(user_id=user, items=[self._item])["items"][0]["score"])


def steady(shop: Shop) -> Iterator[Row]:
    def disturbed(home: Home) -> Load:
        with ThreadPoolExecutor() as pool, shop.flowing(home, STEADY_RATE, STEADY_SECONDS):
            since = clock.now()
            load = pool.submit(shop.running.wrk, home, 100, STEADY_SECONDS)
            time.sleep(STEADY_SECONDS / 5)
            home.run("promote", 2)
        started = [run["started"] for run in home.run("status")["runs"] if run["job"] == "materialize"]
        if home.rank(items=[])["model_version"] != "2" or clock.parse_time(max(started)) < since:
            raise RuntimeError(f"{home.release} did not both change its model and materialize")
        return load.result()

    shop.running.warm_up()
    [old], [new] = shop.running.in_turns(disturbed, turns=1)
    title = "Request p99 during events, materialization and a promotion"
    yield Row(f"{title}, ms", [old.p99_ms], [new.p99_ms])
    yield Row("That p99 over its median", [old.p99_ms / old.median_ms], [new.p99_ms / new.median_ms], None)


def _produce(kafka: Settings, events: Sequence[bytes], rate: float, started: Callable[[], None]) -> None:
    """The load shares the cores, so it is routed beforehand, and what is due goes as whole batches."""
    names = topics(kafka)
    routes = [route(names, event) for event in events]
    places = [(to.topic, to.partition(kafka.kafka_partitions)) for to in routes]

    async def produce() -> None:
        async with AIOKafkaProducer(**connection(kafka), acks="all", max_batch_size=10**6) as producer:
            started()
            start, done = time.monotonic(), 0
            while done < len(events):
                await asyncio.sleep(POLL_SECONDS - (time.monotonic() - start) % POLL_SECONDS)
                due = min(int((time.monotonic() - start) * rate), len(events))
                batches = defaultdict[tuple[str, int], Any](producer.create_batch)
                while done < due and batches[places[done]].append(
                    key=routes[done].key, value=events[done], timestamp=None
                ):
                    done += 1
                await asyncio.gather(
                    *[
                        await producer.send_batch(one, topic, partition=at)
                        for (topic, at), one in batches.items()
                    ]
                )

    asyncio.run(produce())
