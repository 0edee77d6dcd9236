"""Takes the records of answers to Kafka. A request only puts one in a buffer, and never waits."""

import logging
import threading
import time
from collections import deque
from typing import Any

import msgspec
from kafka import KafkaProducer
from kafka.errors import KafkaError

from serving import metrics
from slatewise.errors import SlatewiseError
from slatewise.events import Answer
from slatewise.kafka import open_producer, topics
from slatewise.messages import MAX_EVENT_BYTES
from slatewise.settings import Settings

BUFFER_BYTES = 32_000_000
BATCH_BYTES = 2_000_000
PAUSE_SECONDS = 0.1  # between batches; each costs the requests' thread some time at the interpreter
RETRY_SECONDS = 1
CLOSE_SECONDS = 3
QUIET_SECONDS = 600  # after a warning

log = logging.getLogger(__name__)


class Recorder:
    """Holds records for as long as Kafka is away. Those that do not fit, or that it refuses, are counted."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._topic = settings, topics(settings).answers
        self._producer: KafkaProducer | None = None
        self._waiting: deque[tuple[bytes, bytes]] = deque()
        self._taken = self._released = 0  # bytes; each has one writer, so no lock is needed
        self._quiet_until = 0.0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def record(self, answer: Answer) -> None:
        value = msgspec.json.encode(answer)
        if len(value) > min(MAX_EVENT_BYTES, BUFFER_BYTES - self._taken + self._released):
            metrics.UNRECORDED.inc()
            return
        self._taken += len(value)
        self._waiting.append((answer.user_id.encode(), value))

    def close(self) -> None:
        """Send what is held, unless Kafka takes over CLOSE_SECONDS."""
        self._closing.set()
        self._thread.join(CLOSE_SECONDS)

    def _run(self) -> None:
        while not self._closing.wait(PAUSE_SECONDS):
            if not self._send_all():
                self._closing.wait(RETRY_SECONDS)
        if self._send_all() and self._producer:
            self._producer.close()

    def _send_all(self) -> bool:
        """Send what waits now. Returns False if Kafka could not be reached."""
        try:
            until = self._taken
            while self._waiting and self._released < until:
                self._send_batch()
        except (KafkaError, SlatewiseError) as error:
            self._report(error)
            return False
        return True

    def _send_batch(self) -> None:
        # The stream creates the topic. One that the broker made for us would have a single partition.
        self._producer = producer = self._producer or open_producer(
            self._settings, allow_auto_create_topics=False
        )
        sent: list[Any] = []
        size = 0
        while len(sent) < len(self._waiting) and size < BATCH_BYTES:
            key, value = self._waiting[len(sent)]
            sent.append(producer.send(self._topic, value, key))
            size += len(value)
        for future in sent:
            try:
                future.get()
            except KafkaError as error:
                if error.retriable:
                    raise  # this one and those after it are sent again: a repeat does no harm
                metrics.UNRECORDED.inc()
                self._report(error)
            self._released += len(self._waiting.popleft()[1])

    def _report(self, error: Exception) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + QUIET_SECONDS
            log.warning("the records of answers do not reach Kafka: %s", error)
