"""Records on their way to a real Kafka."""

import json
import time
from collections import defaultdict
from contextlib import closing

import pytest
from kafka import KafkaConsumer
from msgspec.json import encode
from msgspec.structs import replace
from prometheus_client import REGISTRY

from serving import recorder
from slatewise import buffer
from slatewise.errors import SlatewiseError
from slatewise.events import Answer
from slatewise.kafka import KafkaSink, open_admin, open_client, topics
from tests.servers import wait_for
from tests.slatewise.test_kafka import read
from tests.streaming.conftest import on_kafka

pytestmark = pytest.mark.slow


def dropped():
    return REGISTRY.get_sample_value("slatewise_unrecorded_answers_total")


def answer(number, size=100):
    return Answer("u", str(number), 1, ["x" * size])


def stored(settings, count):
    consumer = open_client(KafkaConsumer, settings, auto_offset_reset="earliest", consumer_timeout_ms=60_000)
    try:
        consumer.subscribe([topics(settings).answers])
        return [int(json.loads(next(consumer).value)["impression_id"]) for _ in range(count)]
    finally:
        consumer.close()


def test_records_wait_for_kafka_within_a_bound(settings, kafka, monkeypatch, caplog):
    monkeypatch.setattr(buffer, "MAX_BYTES", 105_000)
    known, before = on_kafka(settings, kafka), dropped()
    sender, started = recorder.Recorder(replace(known, kafka_bootstrap=None)), time.monotonic()
    for number in range(1000):
        sender.record(answer(number, 10_000))
    assert time.monotonic() - started < 3 and dropped() - before == 990
    wait_for(lambda: "no Kafka" in caplog.text)

    (settings.home / "run").mkdir(parents=True)
    (settings.home / "run" / "kafka").write_text(kafka)
    with pytest.raises(SlatewiseError, match=r"^events dropped: 990"):
        sender.buffer.flush(60)
    assert stored(known, 10) == list(range(10))
    sender.record(answer(10, 100_000))
    sender.buffer.close(60)
    assert sorted(stored(known, 11)) == list(range(11)) and dropped() - before == 990


def test_each_delivery_takes_the_next_partition_and_keeps_the_users_as_keys(settings, kafka):
    settings, users = on_kafka(settings, kafka), [f"u{number}" for number in range(20)]
    with closing(KafkaSink(settings, ordered=False)) as sink:
        for turn in range(settings.kafka_partitions):
            assert sink.deliver([encode(replace(answer(turn), user_id=user)) for user in users]) == []
    keys = defaultdict(list)
    for record in read(settings, topics(settings).answers):
        keys[record.partition].append(record.key.decode())
    assert list(keys.values()) == [users] * settings.kafka_partitions


def test_a_record_that_kafka_refuses_is_counted_and_holds_up_no_other(settings, kafka):
    settings, before = on_kafka(settings, kafka), dropped()
    with open_admin(settings) as admin:
        narrow = {"num_partitions": 1, "configs": {"max.message.bytes": "2000"}}
        admin.create_topics({topics(settings).answers: narrow}, wait_for_metadata=True)
    sender = recorder.Recorder(settings)
    sender.record(answer(0, 5000))
    wait_for(lambda: dropped() > before)
    sender.record(answer(1))
    with pytest.raises(SlatewiseError, match="TooLarge"):
        sender.buffer.close(60)
    assert (stored(settings, 1), dropped() - before) == ([1], 1)
