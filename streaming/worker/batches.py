"""Faust, changed to hand its agent whole fetches and to commit only what the agent has stored.

Faust's own path costs a third of a millisecond a message, acknowledges the messages of an agent that raises,
and can drop fetched ones in a rebalance. Here one rule keeps any offset from being skipped: the next batch
is not taken until the agent has acknowledged this one, and nothing else can discard it.

These classes override private methods, hence the exact pins on Faust and aiokafka.
"""

import asyncio
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError
from faust.app import base
from faust.transport.drivers import aiokafka as driver
from mode.utils.queues import FlowControlEvent, ThrowableQueue

from slatewise.kafka import connection, topics
from slatewise.settings import Settings
from streaming.expired import Gap

MAX_BATCH_RECORDS = 20_000  # about a full fetch, so that a backlog folds a list and its click together
MAX_BATCH_BYTES = 8_000_000
MIN_BATCH_SECONDS = 0.025  # each batch is a file in the log, so a trickle is gathered
COMMIT_SECONDS = 0.2
TURN_MS = 500  # after which an empty batch shows that the consumer is alive
POLL_MS = 1000  # for which the broker holds a fetch that finds nothing

Offsets = Mapping[TopicPartition, int]


@dataclass
class Batch:
    """Messages of any partitions, and the offsets to commit once they are stored."""

    records: list[ConsumerRecord]
    positions: Offsets
    expired: list[Gap]
    acknowledged: asyncio.Event = field(default_factory=asyncio.Event)


class BatchApp(faust.App):
    """An app of one agent, whose stream yields a `Batch` at a time."""

    consumer: BatchConsumer

    class BootStrategy(base.BootStrategy):
        enable_kafka_producer = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            settings.kafka_group,
            web_enabled=False,  # it would listen on every interface
            topic_allow_declare=False,
            topic_disable_leader=True,
            broker_commit_interval=COMMIT_SECONDS,
        )
        self.settings = settings
        self.transport.Consumer = BatchConsumer  # type: ignore[misc]

    def FlowControlQueue(self, maxsize: int | None = None, **_: Any) -> ThrowableQueue[Batch]:
        """A queue that rebalances neither empty nor block."""
        return ThrowableQueue(maxsize or 0, flow_control=FlowControlEvent(initially_suspended=False))

    def _create_directories(self) -> None:
        """There are no tables to keep."""


class _KafkaThread(driver.AIOKafkaConsumerThread):
    app: BatchApp
    _assignment: object = None
    _expected: dict[TopicPartition, int | None]
    _resting: Collection[str] = ()  # the topics that the next fetch leaves out

    def _create_worker_consumer(self, transport: driver.Transport) -> AIOKafkaConsumer:
        settings = self.app.settings
        session_ms = round(settings.kafka_session_seconds * 1000)
        return AIOKafkaConsumer(
            **connection(settings),
            client_id="slatewise",
            group_id=settings.kafka_group,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",  # Faust would read the events of aborted transactions
            fetch_max_wait_ms=POLL_MS,
            fetch_max_bytes=MAX_BATCH_BYTES,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 4),
            request_timeout_ms=session_ms + 10_000,  # a request to join can wait a whole session
            metadata_max_age_ms=30_000,  # how soon added partitions are found
        )

    async def fetch(self) -> Batch:
        """Wait briefly for messages, then take those that are ready, up to the limits.

        Partitions are paused while a batch is stored, since what aiokafka fetched ahead would be stale.
        """
        consumer = self._ensure_consumer()
        consumer.resume(*(tp for tp in consumer.paused() if tp.topic not in self._resting))
        records: list[ConsumerRecord] = []
        runs: list[tuple[TopicPartition, int, int]] = []
        size, wait_ms, moved, self._resting = 0, TURN_MS, set[TopicPartition](), ()
        while len(records) < MAX_BATCH_RECORDS and size < MAX_BATCH_BYTES:
            # A few at a time, since the size of compressed messages is not known until they are read.
            if fetched := await consumer.getmany(timeout_ms=wait_ms, max_records=100):
                wait_ms = 0
                for tp, part in fetched.items():
                    moved.add(tp)
                    records += part
                    runs.append((tp, part[0].offset, part[-1].offset + 1))
                    size += sum(record.serialized_value_size for record in part)
            elif self._has_more(moved):
                wait_ms, moved = TURN_MS, set()
            else:
                # Answers change no ranking, so those that come alone wait for other events, or for a poll.
                if (found := {tp.topic for tp, *_ in runs}) == topics(self.app.settings).answers_only:
                    self._resting = found
                break
        if records:
            consumer.pause(*consumer.assignment())
        # Positions, unlike the messages' offsets, also pass the markers that end transactions.
        positions = {tp: state.position for tp, state in self._states().items()}
        assignment = consumer._subscription.subscription.assignment
        if assignment is not self._assignment:
            self._assignment, self._expected = assignment, {}
        runs += [(tp, position, position) for tp, position in positions.items()]
        return Batch(records, positions, await self._expired(runs))

    def _states(self) -> dict[TopicPartition, Any]:
        """Of the assigned partitions that have a position."""
        consumer = self._ensure_consumer()
        assignment = consumer._subscription.subscription.assignment
        states = {tp: assignment.state_value(tp) for tp in consumer.assignment()}
        return {tp: state for tp, state in states.items() if state.has_valid_position}

    def _has_more(self, partitions: set[TopicPartition]) -> bool:
        """Whether the last fetch of any of them left messages with the broker."""
        return any(one.position < (one.lso or 0) for tp, one in self._states().items() if tp in partitions)

    async def _expired(self, runs: list[tuple[TopicPartition, int, int]]) -> list[Gap]:
        """aiokafka passes silently over what retention has deleted. Each run is a range of offsets read."""
        consumer, gaps = self._ensure_consumer(), []
        for tp, start, end in runs:
            expected = self._expected[tp] if tp in self._expected else await consumer.committed(tp)
            self._expected[tp] = end
            # Transactions and compaction leave gaps too, but not before the partition's oldest message.
            if start > (expected or 0):
                oldest = min(start, (await consumer.beginning_offsets([tp]))[tp])
                if oldest > (expected or 0):
                    gaps.append(Gap(tp, expected, oldest))
        return gaps

    async def commit_positions(self, positions: Offsets) -> bool:
        try:
            await self._ensure_consumer().commit(dict(positions))
        except CommitFailedError, IllegalStateError:
            return False  # the partitions have moved, and their next owner repeats these messages
        return True


class BatchConsumer(driver.Consumer):
    _thread: _KafkaThread

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.batches = 0
        self.stored: Offsets = {}
        self._committed: Offsets = {}
        self._delivering = asyncio.Lock()

    async def finish(self) -> None:
        """Take no more batches, wait for the one in hand, and commit it."""
        await self._delivering.acquire()
        await self.maybe_wait_for_commit_to_finish()
        await self.commit()

    async def force_commit(self, *_: Any, **__: Any) -> bool:
        positions = self.stored
        if not positions or positions == self._committed:  # a new assignment starts with none
            return False
        if done := await self._thread.call_thread(self._thread.commit_positions, positions):
            self._committed = positions
        return bool(done)

    async def perform_seek(self) -> None:
        """aiokafka starts each assignment at the committed offsets, and a second seek races with fetches."""

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Faust only logs a stall. The watchdog ends the process."""

    def _new_consumer_thread(self) -> _KafkaThread:
        return _KafkaThread(self, loop=self.loop, beacon=self.beacon)

    async def _drain_messages(self, fetcher: Any) -> None:
        [channel] = self.app.topics
        while not fetcher.should_stop:
            batch = await self._thread.call_thread(self._thread.fetch)
            due = time.monotonic() + MIN_BATCH_SECONDS
            async with self._delivering:
                if batch.records or batch.expired:
                    await channel.put(batch)
                    await batch.acknowledged.wait()
                self.stored = batch.positions
                self.batches += 1
            if batch.records:
                await asyncio.sleep(due - time.monotonic())
