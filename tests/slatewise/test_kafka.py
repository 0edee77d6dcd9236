import gc
import json
import socket
import threading
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError
from kafka.partitioner import murmur2
from msgspec.structs import replace

from slatewise.errors import SlatewiseError, UsageError
from slatewise.kafka import Producer, bootstrap, connection, open_admin, open_client, open_producer, topics
from streaming.topics import create_topics
from tests.streaming.conftest import on_kafka


def read(settings, topic):
    """Every message that a topic holds."""
    with closing(
        open_client(KafkaConsumer, settings, auto_offset_reset="earliest", fetch_max_wait_ms=50)
    ) as consumer:
        partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
        consumer.assign(partitions)
        ends, records = consumer.end_offsets(partitions), []
        while any(consumer.position(partition) < end for partition, end in ends.items()):
            records += [record for batch in consumer.poll(100).values() for record in batch]
        return records


def test_the_setting_comes_before_the_local_broker(settings):
    (settings.home / "run").mkdir(parents=True)
    (settings.home / "run" / "kafka").write_text("127.0.0.1:1\n")
    assert bootstrap(settings) == "127.0.0.1:1"
    assert connection(replace(settings, kafka_bootstrap="a:1, b:2"))["bootstrap_servers"] == ["a:1", "b:2"]


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"kafka_security_protocol": "SASL_PLAINTEXT"}, "kafka_sasl_username"),
        ({"kafka_security_protocol": "SSL", "kafka_ca_file": Path("absent.pem")}, "kafka_ca_file"),
    ],
)
def test_an_incomplete_sign_in_names_the_setting(settings, changes, named):
    with pytest.raises(UsageError, match=named):
        connection(replace(settings, kafka_bootstrap="a:1", **changes))


@pytest.mark.parametrize("kind", [KafkaProducer, KafkaAdminClient])
def test_a_client_that_cannot_connect_leaves_nothing_open(settings, kind, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings = replace(settings, kafka_bootstrap=f"127.0.0.1:{closed.getsockname()[1]}")
        files, threads = psutil.Process().num_fds(), set(threading.enumerate())
        for _ in range(3):
            with pytest.raises(SlatewiseError, match="cannot connect"):
                open_client(kind, settings, bootstrap_timeout_ms=200)
        assert psutil.Process().num_fds() <= files and set(threading.enumerate()) <= threads


def test_dead_letters_cannot_feed_the_stream(settings):
    with pytest.raises(UsageError, match="dead_letters_topic"):
        topics(replace(settings, dead_letters_topic="clicks"))


@pytest.mark.slow
def test_flush_raises_when_the_broker_refused_a_message(settings, kafka):
    settings = replace(settings, kafka_bootstrap=kafka, clicks_topic="narrow")
    with open_admin(settings) as admin:
        admin.create_topics({"narrow": {"configs": {"max.message.bytes": "200"}}}, wait_for_metadata=True)
    with Producer(settings) as producer:
        producer.send({"type": "click", "user_id": "u" * 300})
        with pytest.raises(SlatewiseError, match="TooLarge"):
            producer.flush()
        producer.send({"type": "click", "user_id": "u"})


@pytest.mark.slow
def test_compaction_can_drop_only_a_record_that_is_repeated(settings, kafka):
    settings = on_kafka(settings, kafka)
    records = [
        {"type": "item", "item_id": 7, "fields": {"price": 5}, "timestamp": 20},
        {"type": "item", "item_id": 7, "fields": {"price": 9}, "timestamp": 10},
        {"type": "item", "item_id": "7", "available": False},
        {"type": "user", "user_id": 7, "fields": {"city": "Lyon"}},
    ]
    create_topics(settings)
    with Producer(settings) as producer:
        for record in records * 2:
            producer.send(record)
    stored = read(settings, topics(settings).catalog)
    last_of_each_key = {one.key: json.loads(one.value) for one in stored}
    assert len(stored) == 8 and list(last_of_each_key.values()) == records
    assert {one.partition for one in stored} == {(murmur2(b"7") & 0x7FFFFFFF) % 4}  # where 0.1.0 put them


@pytest.mark.slow
def test_no_producer_has_the_broker_make_a_topic(settings, kafka):
    settings = replace(settings, kafka_bootstrap=kafka)
    with closing(open_producer(settings, max_block_ms=500)) as producer, pytest.raises(KafkaError):
        producer.send("never-created", b"{}").get()
    with open_admin(settings) as admin:
        assert "never-created" not in admin.list_topics()
