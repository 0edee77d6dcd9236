"""Notices a worker that is running but no longer consuming, by asking the broker rather than the worker."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack

from kafka import KafkaAdminClient

from slatewise.errors import SlatewiseError
from slatewise.kafka import explained, open_admin, topics
from slatewise.settings import Settings
from streaming.expired import Partition
from streaming.topics import Span, unread
from streaming.worker import metrics


class Watchdog:
    """One thread calls `inspect` and another `tick`, so that an inspection that hangs counts as a stall."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._admin: KafkaAdminClient | None = None
        self._open = ExitStack()
        self._batches = 0
        self._spans: Mapping[Partition, Span] = {}
        self._cause = ""
        self._stalled = self._unobserved = 0.0

    def inspect(self, batches: int, own: Collection[Partition]) -> None:
        """`batches` counts the consumer's turns, empty ones too; `own` are its partitions."""
        settings = self._settings
        try:
            self._admin = self._admin or self._open.enter_context(open_admin(settings))
            with explained(settings):
                spans = unread(self._admin, settings.kafka_group, topics(settings).inputs)
        except SlatewiseError:
            self._admin = None
            self._open.close()
            return
        metrics.LAG.set(sum(end - start for start, end in spans.values()))
        self.observe(batches, own, spans)

    def observe(self, batches: int, own: Collection[Partition], spans: Mapping[Partition, Span]) -> None:
        # Only what was already waiting at the last look must have moved since.
        waiting = {tp: span.start for tp, span in self._spans.items() if tp in own and span.start < span.end}
        if batches == self._batches:
            self._cause = "it has taken no batch"
        elif waiting and all(tp in spans and spans[tp].start == start for tp, start in waiting.items()):
            self._cause = "messages wait and its offsets do not move"
        else:
            self._stalled = 0
        self._batches, self._spans, self._unobserved = batches, spans, 0

    def tick(self, seconds: float) -> str | None:
        """The problem to report, if any; raises when it has lasted too long.

        Time is counted in ticks, so a process that was paused is not blamed for the pause.
        """
        self._stalled += seconds
        self._unobserved += seconds
        session = self._settings.kafka_session_seconds
        cause = "Kafka does not answer" if self._unobserved > session else self._cause
        problem = f"stopped consuming for {self._stalled:.0f} s: {cause}"
        sessions = self._stalled / session  # taking over from a dead worker is a stall of one
        if sessions > 4:
            raise SlatewiseError(problem)
        return problem if sessions > 1.5 else None
