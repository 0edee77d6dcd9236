"""The `stream` role: a Faust agent that stores batches, with its upkeep in background threads."""

import asyncio
import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import AsyncIterable, Callable
from contextlib import suppress
from typing import NoReturn

import uvloop

from slatewise.errors import SlatewiseError
from slatewise.garbage import freeze_heap
from slatewise.heartbeat import Heartbeat, serve_metrics
from slatewise.kafka import open_admin, topics
from slatewise.settings import Settings
from streaming.expired import Expired
from streaming.feeds import stopped_feeds
from streaming.topics import create_topics
from streaming.worker import metrics
from streaming.worker.batches import Batch, BatchApp, Offsets
from streaming.worker.intake import Intake
from streaming.worker.watchdog import Watchdog

TICK_SECONDS = 0.5
STOP_SECONDS = 10
SURVEY_SECONDS = 30
REBUILD_SHARE = 0.2  # of the time, while events are coming in
REBUILD_NICENESS = 10  # a rebuild can keep two cores busy, and batches come first

logger = logging.getLogger(__name__)


class Worker:
    def __init__(self, settings: Settings) -> None:
        self._missing_topics = create_topics(settings)
        self._settings = settings
        self._heartbeat = Heartbeat(settings, "stream")
        self._metrics_url = serve_metrics(settings)
        self._watchdog = Watchdog(settings)
        self._intake = Intake(settings)
        self._expired = Expired(settings)
        self._problems: dict[str, str] = {}
        self._busy_until = 0.0

    def run(self) -> NoReturn:
        """Consume until SIGTERM or SIGINT, and end the process: with status 1 if the work cannot go on."""
        # Faust logs each step and each late timer. The watchdog says when it matters.
        for name in "mode", BatchApp.__module__:
            logging.getLogger(name).setLevel(logging.CRITICAL)
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # other threads would spin between batches
        with suppress(SlatewiseError):  # the upkeep tries again, and reports it
            self._intake.ingest.models.refresh()
        freeze_heap()
        uvloop.run(self._run())

    async def _run(self) -> NoReturn:
        app = BatchApp(self._settings)
        inputs = topics(self._settings).inputs - self._missing_topics
        app.agent(app.topic(*inputs), name="store")(self._agent)
        stop = asyncio.Event()
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        running = asyncio.create_task(app.start())
        self._start_upkeep(app)
        try:
            while not stop.is_set():
                self._report(app)
                if running.done():
                    running.result()
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), TICK_SECONDS)
        except Exception as error:
            self._end(_describe(error))
        threading.Timer(STOP_SECONDS, self._end).start()  # what is left uncommitted is read again
        if app.consumer.batches:
            await app.consumer.finish()
            with suppress(SlatewiseError):
                self._expired.save_positions(app.consumer.stored)
            await app.stop()
        self._end()

    async def _agent(self, batches: AsyncIterable[Batch]) -> None:
        async for batch in batches:
            self._busy_until = math.inf
            await asyncio.to_thread(self._store, batch)
            self._busy_until = time.monotonic()
            batch.acknowledged.set()

    def _store(self, batch: Batch) -> None:
        """Try for as long as a session, then end the process: the batch is never passed over."""
        waited, pause = 0.0, 0.1
        while True:
            try:
                if batch.expired:
                    self._expired.record(batch.expired)
                    metrics.EXPIRED.set(self._expired.count()[1])
                if batch.records:
                    self._intake.store(batch.records)
            except Exception as error:
                metrics.WRITE_FAILURES.inc()
                problem = self._note("cannot write", error)
                if waited >= self._settings.kafka_session_seconds:
                    self._end(problem)
                time.sleep(pause)
                waited, pause = waited + pause, min(2 * pause, 1)
            else:
                self._problems.pop("cannot write", None)
                return

    def _start_upkeep(self, app: BatchApp) -> None:
        ingest, consumer = self._intake.ingest, app.consumer
        self._repeat(
            "cannot measure lag",
            lambda: self._watchdog.inspect(consumer.batches, consumer.stored),
            max(1, self._settings.kafka_session_seconds / 10),
        )
        self._repeat("cannot load the model", ingest.models.refresh)
        self._repeat("cannot rebuild users", self._rebuild)
        self._repeat("cannot look for lost events", lambda: self._survey(consumer.stored), SURVEY_SECONDS)

    def _survey(self, positions: Offsets) -> None:
        with suppress(SlatewiseError):  # the writes and the watchdog report a store or a broker that is away
            self._expired.save_positions(positions)
            metrics.EXPIRED.set(self._expired.count()[1])
            with open_admin(self._settings) as admin:
                for topic, problem in stopped_feeds(admin, self._settings).items():
                    metrics.FEED_STOPPED.labels(topic).set(bool(problem))

    def _rebuild(self) -> None:
        if sys.platform == "linux":  # where a priority is that of a thread, and of those that it starts
            os.setpriority(os.PRIO_PROCESS, 0, max(os.nice(0), REBUILD_NICENESS))
        ingest, rebuilt = self._intake.ingest, 1
        while rebuilt:
            metrics.DIRTY.set(ingest.online.dirty_count())
            start, spent = time.monotonic(), time.thread_time()
            rebuilt = ingest.rebuild()
            if self._busy_until > start:
                time.sleep((time.thread_time() - spent) * (1 / REBUILD_SHARE - 1))

    def _repeat(self, failure: str, job: Callable[[], object], seconds: float = 1) -> None:
        """Run `job` again and again in a thread of its own. While it fails, the heartbeat says so."""

        def loop() -> NoReturn:
            while True:
                try:
                    job()
                    self._problems.pop(failure, None)
                except Exception as error:
                    self._note(failure, error)
                time.sleep(seconds)

        threading.Thread(target=loop, name=failure, daemon=True).start()

    def _note(self, failure: str, error: Exception) -> str:
        problem = f"{failure}: {_describe(error)}"
        if self._problems.get(failure) != problem:
            logger.error("%s", problem, exc_info=not isinstance(error, SlatewiseError | OSError))
        self._problems[failure] = problem
        return problem

    def _report(self, app: BatchApp) -> None:
        if app.crash_reason:
            raise SlatewiseError(f"the consumer failed: {_describe(app.crash_reason)}")
        problems = [*self._problems.values(), self._watchdog.tick(TICK_SECONDS)]
        problem = "; ".join(filter(None, problems)) or None
        if problem or app.consumer.batches:
            self._heartbeat.beat(
                problem, metrics_url=self._metrics_url, missing_topics=sorted(self._missing_topics)
            )

    def _end(self, problem: str | None = None) -> NoReturn:
        if problem:
            logger.critical("%s", problem)
        self._heartbeat.beat(problem)
        self._heartbeat.close()
        # Threads that wait on a dead server cannot be joined. Every write is safe to cut short.
        os._exit(1 if problem else 0)


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, SlatewiseError | OSError) else repr(error)
