"""From Kafka messages to the stores and the dead letters."""

from collections import Counter
from collections.abc import Mapping, Sequence

from aiokafka import ConsumerRecord
from msgspec.structs import replace

from feature_repo.users.ingest import Ingest
from slatewise import clock
from slatewise.errors import InvalidEvent
from slatewise.events import Event, Record
from slatewise.kafka import topics
from slatewise.messages import MAX_AHEAD, message_type, parse
from slatewise.settings import Settings
from streaming.dead_letters import DeadLetters
from streaming.letters import Letter, letter
from streaming.mapping import Translator, open_mapping
from streaming.worker import metrics

BEFORE_KAFKA = clock.parse_time("2010-01-01")


class Intake:
    def __init__(self, settings: Settings) -> None:
        self._mappings = mappings_by_topic(settings)
        self.ingest = Ingest(settings)
        self._first_position = settings.first_position
        self._dead_letters = DeadLetters(settings)

    def store(self, records: Sequence[ConsumerRecord]) -> None:
        """Return once every message is in the stores or among the dead letters. Safe to repeat."""
        events, letters = decode(records, self._first_position, self._mappings)
        try:
            joined = self.ingest.write(events)
        except Exception:
            for mapping in self._mappings.values():
                mapping.logins.clear()
            raise
        self._dead_letters.put(letters)

        now = clock.now()
        oldest = arrival(min(record.timestamp or 0 for record in records), now)
        metrics.FRESHNESS.observe(max(0, now - oldest) / clock.SECOND)
        metrics.JOINED.inc(len(joined))
        metrics.TOP_CLICKS.inc(sum(click.position == 1 for click in joined))
        for kind, count in Counter(map(message_type, events)).items():
            metrics.EVENTS.labels(kind).inc(count)
        for one in letters:
            metrics.DEAD_LETTERS.labels(metrics.field_at_fault(one.reason)).inc()


def mappings_by_topic(settings: Settings) -> dict[str, Translator]:
    named = topics(settings).mapped.items()
    return {topic: open_mapping(name, settings.mappings, settings.first_position) for topic, name in named}


def decode(
    records: Sequence[ConsumerRecord], first_position: int, mappings: Mapping[str, Translator]
) -> tuple[list[Event], list[Letter]]:
    events: list[Event] = []
    letters: list[Letter] = []
    now = clock.now()
    for record in records:
        mapping = mappings.get(record.topic)
        try:
            if record.value is None:
                raise InvalidEvent("event: the message has no value")
            for message in mapping.translate(record.value) if mapping else (record.value,):
                # Our clock judges what lies in the future, since producers choose a message's timestamp.
                event = parse(message, arrival=now, sequence=record.offset, first_position=first_position)
                if isinstance(event, Record) and event.sequence is not None:
                    # An undated record takes its message's time, which a replay does not change.
                    event = replace(event, timestamp=arrival(record.timestamp, now))
                events.append(event)
        except InvalidEvent as reason:
            origin = f"{record.topic}[{record.partition}]@{record.offset}"
            letters.append(letter(origin, str(reason), record.value, mapping.name if mapping else None))
    return events, letters


def arrival(stamp: int | None, now: int) -> int:
    """A message's timestamp in whichever unit its producer used, or `now` if it cannot be the real time."""
    timestamp = clock.parse_time(max(stamp or 0, 0))
    return timestamp if BEFORE_KAFKA < timestamp <= now + MAX_AHEAD else now
