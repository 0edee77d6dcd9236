"""Reads messages by their offsets, in no consumer group."""

import asyncio
from collections.abc import Collection, Generator, Iterator, Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from slatewise.errors import SlatewiseError
from slatewise.kafka import connection, open_admin
from slatewise.settings import Settings
from streaming.topics import Span, retained


def newest(settings: Settings, names: Collection[str], count: int) -> Iterator[ConsumerRecord]:
    """The last `count` messages of each partition of the topics."""
    with open_admin(settings) as admin:
        spans = retained(admin, names)
    return read_spans(
        settings, {tp: Span(max(start, end - count), end) for tp, (start, end) in spans.items()}
    )


def read_spans(settings: Settings, spans: Mapping[Any, Span]) -> Generator[ConsumerRecord]:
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
                    yield from (record for record in records if record.offset < end)
                    offset = position
        finally:
            runner.run(consumer.stop())
