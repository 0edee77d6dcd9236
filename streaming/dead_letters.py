"""Refused events: how they are set aside, listed and replayed."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import msgspec
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from kafka import OffsetAndMetadata
from kafka.errors import MessageSizeTooLargeError, NoError, RecordListTooLargeError
from msgspec import Struct

from slatewise.errors import SlatewiseError
from slatewise.kafka import connection, explained, open_producer, topics
from slatewise.settings import Settings
from slatewise.storage import Storage
from streaming.topics import MAX_LETTER_BYTES, Span, open_admin, unread


class Letter(Struct, frozen=True, omit_defaults=True):
    """A refused event. It is in one of the last three fields, or in none if its message had no value."""

    origin: str
    reason: str
    event: str | None = None
    event_base64: bytes | None = None
    event_file: str | None = None


def letter(origin: str, reason: str, raw: bytes | None) -> Letter:
    origin, reason = (text.encode(errors="backslashreplace").decode() for text in (origin, reason))
    try:
        return Letter(origin, reason, None if raw is None else raw.decode())
    except UnicodeDecodeError:
        return Letter(origin, reason, event_base64=raw)


class DeadLetters:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topic = topics(settings).dead_letters
        self._producer = open_producer(settings, compression_type="gzip", max_request_size=MAX_LETTER_BYTES)

    def put(self, letters: Sequence[Letter]) -> None:
        """Return once the broker has every letter."""
        with explained(self._settings):
            # A broker refuses a whole batch for its size, so those letters get a second try, one by one.
            for refused in self._send(letters):
                if self._send([refused]) and self._send([self._keep_in_file(refused)]):
                    raise SlatewiseError(f"Kafka refuses even short messages on {self._topic}")

    def close(self) -> None:
        self._producer.close()

    def _send(self, letters: Sequence[Letter]) -> list[Letter]:
        """Returns those that were too large for the topic."""
        too_large, sent = [], []
        for one in letters:
            try:
                sent.append((one, self._producer.send(self._topic, msgspec.json.encode(one))))
            except MessageSizeTooLargeError:
                too_large.append(one)
        for one, future in sent:
            try:
                future.get()
            except (MessageSizeTooLargeError, RecordListTooLargeError):
                too_large.append(one)
        return too_large

    def _keep_in_file(self, one: Letter) -> Letter:
        raw = one.event_base64 or (one.event or "").encode()
        path, storage = f"rejects/{hashlib.sha256(raw).hexdigest()}.event", Storage(self._settings)
        storage.put(path, raw)
        return Letter(one.origin, one.reason, event_file=storage.uri(path))


class Pending:
    """The letters that no replay has handled, up to the topic's end when this was made; each once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._group = f"{settings.kafka_group}-replay"
        with open_admin(settings) as admin:
            self._spans = unread(admin, self._group, [topics(settings).dead_letters])

    def __iter__(self) -> Iterator[Letter]:
        seen: set[int] = set()
        with closing(_values(self._settings, self._spans)) as values:
            for value in values:
                try:
                    one = msgspec.json.decode(value, type=Letter)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    continue  # another program shares the topic
                if (digest := hash(one)) not in seen:
                    seen.add(digest)
                    yield one

    def mark_handled(self) -> None:
        ends = {tp: OffsetAndMetadata(span.end, "", -1) for tp, span in self._spans.items()}
        with open_admin(self._settings) as admin:
            for outcome in admin.alter_group_offsets(self._group, ends).values():
                if outcome is not NoError:
                    raise outcome


def list_letters(settings: Settings, reason: str = "", limit: int = 20) -> dict[str, Any]:
    """Count the pending letters whose reason contains `reason`, and give the oldest `limit` of them."""
    reasons: Counter[str] = Counter()
    letters: list[Letter] = []
    for one in Pending(settings):
        if reason in one.reason:
            reasons[one.reason] += 1
            if len(letters) < limit:
                letters.append(one)
    return {"total": reasons.total(), "reasons": dict(reasons.most_common(limit)), "letters": letters}


def _values(settings: Settings, spans: Mapping[Any, Span]) -> Generator[bytes, None, None]:
    # aiokafka, as in the worker: it reads every compression that a broker may impose on the topic.
    async def start() -> AIOKafkaConsumer:
        started = AIOKafkaConsumer(**connection(settings), auto_offset_reset="earliest")
        await started.start()
        return started

    async def read(tp: TopicPartition, offset: int) -> tuple[list[ConsumerRecord], int]:
        if tp not in consumer.assignment():
            consumer.assign([tp])
            consumer.seek(tp, offset)
        fetched = await consumer.getmany(timeout_ms=10_000, max_records=100)
        return fetched.get(tp, []), await consumer.position(tp)

    with asyncio.Runner() as runner:
        consumer = runner.run(start())
        try:
            for tp, (offset, end) in spans.items():
                while offset < end:
                    records, position = runner.run(read(TopicPartition(*tp), offset))
                    if position == offset:
                        raise SlatewiseError(f"Kafka stopped answering for {tp.topic}")
                    yield from (record.value or b"" for record in records if record.offset < end)
                    offset = position
        finally:
            runner.run(consumer.stop())
