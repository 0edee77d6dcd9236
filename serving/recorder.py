"""Takes the records of answers to Kafka. A request only puts one in a buffer, and never waits."""

import msgspec

from serving import metrics
from slatewise.buffer import Buffer
from slatewise.events import Answer
from slatewise.kafka import KafkaSink
from slatewise.messages import MAX_EVENT_BYTES
from slatewise.settings import Settings

LINGER_SECONDS = 0.1  # each batch costs the requests' thread some time at the interpreter


class Recorder:
    """Holds records for as long as Kafka is away. Those that do not fit, or that it refuses, are counted."""

    def __init__(self, settings: Settings) -> None:
        self.buffer = Buffer(
            lambda: KafkaSink(settings, ordered=False), linger=LINGER_SECONDS, on_drop=metrics.UNRECORDED.inc
        )

    def record(self, answer: Answer) -> None:
        if len(event := msgspec.json.encode(answer)) > MAX_EVENT_BYTES:
            metrics.UNRECORDED.inc()
        else:
            self.buffer.put(event)
