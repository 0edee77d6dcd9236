"""Events that never reach the stores: those that retention deletes, and those that stop coming."""

import re
import urllib.request
from contextlib import closing

import msgspec
import pytest
from kafka import TopicPartition
from msgspec.structs import replace

from benchmarks import stream_rig as rig
from infra.status import status
from slatewise import clock
from slatewise.clock import DAY, HOUR, MINUTE
from slatewise.heartbeat import read_heartbeats
from slatewise.kafka import open_admin, open_producer, topics
from streaming.expired import Expired, Gap
from streaming.feeds import stopped_feeds
from streaming.topics import create_topics
from tests.servers import wait_for
from tests.streaming.conftest import impression

TP = "clicks_eu-1", 0


def put(settings, topic, count, age=0, partition=0):
    with closing(open_producer(settings)) as producer:
        for number in range(count):
            value = msgspec.json.encode(impression(f"u{number}", "r"))
            producer.send(topic, value, partition=partition, timestamp_ms=(clock.now() - age) // 1000)


def test_a_gap_counts_once_and_alerts_for_a_day(settings, monkeypatch):
    expired = Expired(settings)
    expired.record([Gap(TP, None, 50)])
    assert expired.count() == (0, 0)
    expired.record([Gap(TP, 50, 60), Gap(TP, 50, 70)])
    later = clock.now() + DAY + MINUTE
    monkeypatch.setattr(clock, "now", lambda: later)
    expired.save_positions({TP: 80})
    Expired(replace(settings, kafka_group="new")).record([Gap(TP, None, 83)])
    Expired(settings).record([Gap(TP, None, 83)])
    assert expired.count() == (23, 3)


@pytest.mark.slow
def test_what_retention_deletes_unread_is_counted_also_if_kafka_forgot_the_position(bus, start_worker):
    topic = topics(bus).impressions
    remembered, forgotten = (TopicPartition(topic, number) for number in (0, 1))

    def put_and_delete(count, until):
        for tp in until:
            put(bus, topic, count, partition=tp.partition)
        with open_admin(bus) as admin:
            admin.delete_records(until)

    put_and_delete(5, {remembered: 2, forgotten: 2})  # before the first start, so not ours to read
    worker = start_worker(bus)
    rig.drain(bus, worker)
    worker.stop()
    assert status(bus).expired == 0

    put_and_delete(10, {remembered: 12, forgotten: 15})
    with open_admin(bus) as admin:
        admin.delete_group_offsets(bus.kafka_group, [forgotten])
        assert admin.list_group_offsets({bus.kafka_group: [forgotten]})[bus.kafka_group][forgotten].offset < 0
    worker = start_worker(bus)
    worker.wait_until(lambda: rig.is_ready(bus, worker) and Expired(bus).count()[0] >= 17)
    rig.drain(bus, worker)
    found = status(bus)
    assert found.expired == 17 and "retention: Kafka deleted 17 events" in found.text()
    url = read_heartbeats(bus)[0].facts["metrics_url"]
    wait_for(lambda: b"slatewise_expired_events 17.0" in urllib.request.urlopen(url).read(), 10)


@pytest.mark.slow
def test_a_feed_has_stopped_if_it_is_silent_when_it_used_to_be_busy(bus):
    def stopped(name, *batches):
        settings = replace(bus, clicks_topic=name, kafka_partitions=1)
        create_topics(settings)
        for count, age in batches:
            put(settings, topics(settings).clicks, count, age)
        with open_admin(settings) as admin:
            return stopped_feeds(admin, settings)[topics(settings).clicks]

    bus.home.mkdir()
    yesterday = 100, DAY + HOUR // 2
    assert "for an hour, after 100" in stopped("clicks", yesterday, (1, 2 * HOUR))
    wait_for(lambda: re.search(r"feeds: the topic \S+clicks has had no event", status(bus).text()))
    assert "for a day, after 100" in stopped("long", (100, 3 * DAY))
    assert not stopped("live", yesterday, (1, 50 * MINUTE))
    assert not stopped("night", (100, DAY + 5 * HOUR), (100, 5 * HOUR))
    assert not stopped("small", (99, DAY + HOUR // 2))
