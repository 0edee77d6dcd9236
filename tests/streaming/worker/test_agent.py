"""One worker on the real broker, shared by tests that each have their own users."""

import asyncio
import os
import urllib.request
from contextlib import closing

import msgspec
import psutil
import pytest
from aiokafka import AIOKafkaProducer
from kafka import KafkaProducer
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import stream_rig as rig
from feature_repo.online import open_online
from slatewise.client import Client
from slatewise.heartbeat import read_heartbeats
from slatewise.kafka import Producer, connection, open_admin, open_producer, topics
from slatewise.mapping import Mapping
from slatewise.settings import Settings
from streaming.dead_letters import Pending
from streaming.send import replay
from streaming.topics import create_topics, unread
from tests.conftest import INPUTS
from tests.streaming.conftest import click, impression, on_kafka
from tests.streaming.mapping.manual import EVENTS, SHOP

pytestmark = pytest.mark.slow
encode = msgspec.json.encode


class Stream:
    def __init__(self, settings):
        self.settings, self.topics, self.worker = settings, topics(settings), rig.worker(settings)

    def state(self, user):
        rig.drain(self.settings, self.worker)
        return open_online(self.settings).read([user])[0].state

    def letters(self):
        rig.drain(self.settings, self.worker)
        return set(Pending(self.settings))

    def metrics(self):
        rig.drain(self.settings, self.worker)
        [beat] = read_heartbeats(self.settings)
        with urllib.request.urlopen(beat.facts["metrics_url"]) as page:
            families = list(text_string_to_metric_families(page.read().decode()))
        return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


@pytest.fixture(scope="module")
def stream(kafka, tmp_path_factory):
    """Three topics exist already, under other names and with their own partition counts and limits."""
    names = {"impressions_topic": "views", "clicks_topic": "taps", "dead_letters_topic": "bin"}
    settings = on_kafka(Settings(home=tmp_path_factory.mktemp("home")), kafka, **names)
    own = {"shop": SHOP, "metarank": Mapping()}
    mappings = {name: replace(one, topics=[f"{settings.kafka_group}-{name}"]) for name, one in own.items()}
    stream = Stream(replace(settings, mappings=mappings))
    existing = {
        stream.topics.impressions: {"num_partitions": 3, "configs": {"max.message.bytes": "5000000"}},
        stream.topics.clicks: {"num_partitions": 7},
        stream.topics.dead_letters: {"num_partitions": 2, "configs": {"compression.type": "lz4"}},
    }
    with open_admin(stream.settings) as admin:
        admin.create_topics(existing, wait_for_metadata=True)
    stream.worker.start()
    stream.worker.wait_until(lambda: rig.is_ready(stream.settings, stream.worker))
    yield stream
    stream.worker.stop(grace=0)


def contexts(state):
    return [
        (c.item_id, c.position, list(zip(c.context, c.context_positions, strict=True))) for c in state.clicks
    ]


def test_missing_topics_are_created_and_existing_ones_kept(stream):
    with open_admin(stream.settings) as admin:
        found = {topic["name"]: len(topic["partitions"]) for topic in admin.describe_topics(stream.topics)}
    assert [found[name] for name in stream.topics[:5]] == [3, 7, 4, 4, 2]


def test_no_topic_asks_for_a_setting_that_a_managed_broker_may_refuse(settings, monkeypatch):
    asked = {}
    monkeypatch.setattr("streaming.topics.create_missing", lambda _, wanted: asked.update(wanted) or {})
    create_topics(settings)
    assert "dead-letters" in asked and all(options.keys() == {"num_partitions"} for options in asked.values())


def test_the_awkward_file_gives_its_results_sent_or_produced_raw_in_reverse(stream):
    def check():
        state = stream.state("7")
        assert contexts(state) == [("b", 2, [("a", 1), ("c", 3)]), ("41", 21, [("ü/1", 23)])]
        assert contexts(stream.state("007")) == [("a", 1, [])]
        assert len(state.lists) + len(stream.state("007").lists) == 4

    before = stream.letters()
    lines = [line for line in (INPUTS / "awkward.jsonl").read_bytes().splitlines() if line.strip()]
    with Producer(stream.settings) as producer:
        for line in reversed(lines):
            producer.send(line)
    check()
    assert {one.event.encode() for one in stream.letters() - before} == set(lines[-3:])

    assert rig.slatewise(stream.settings, "send", INPUTS / "awkward.jsonl") == {"sent": 13, "rejected": 3}
    check()
    rig.slatewise(stream.settings, "materialize")
    ranked = rig.slatewise(stream.settings, "rank", "anyone", "a", "c", "new", "--explore=0")["items"]
    assert {item["item_id"] for item in ranked} == {"a", "new"}


def test_what_is_not_an_event_is_kept_whole_and_the_stream_goes_on(stream):
    before = stream.letters()
    large, too_large_for_the_topic = b"x" * 1_500_000, os.urandom(1_500_000)
    values = [None, b"", b"\xff\xfe", b"[]", large, too_large_for_the_topic]
    with closing(open_producer(stream.settings, max_request_size=5_000_000)) as producer:
        sent = [producer.send(stream.topics.impressions, value, b"key").get() for value in values]
        producer.send(stream.topics.impressions, encode(impression("after", "r")), b"key").get()
    assert len(stream.state("after").lists) == 1

    letters = {one.origin: one for one in stream.letters() - before}
    null, empty, binary, array, big, huge = (letters[f"{m.topic}[{m.partition}]@{m.offset}"] for m in sent)
    assert (null.event, null.reason) == (None, "event: the message has no value")
    assert (empty.event, binary.event_base64, array.event) == ("", b"\xff\xfe", "[]")
    assert (big.event.encode(), big.reason) == (large, "event: larger than 1,000,000 bytes")
    assert (stream.settings.home / huge.event_file).read_bytes() == too_large_for_the_topic


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_messages_are_read(stream, codec):
    async def produce():
        async with AIOKafkaProducer(**connection(stream.settings), compression_type=codec) as producer:
            message = impression(codec, "r") | {"fields": {"text": "a" * 1000}}
            await producer.send_and_wait(stream.topics.impressions, encode(message))

    asyncio.run(produce())
    assert len(stream.state(codec).lists) == 1


def test_aborted_transactions_are_left_out_and_their_gaps_passed(stream):
    with closing(KafkaProducer(**connection(stream.settings), transactional_id="gaps")) as producer:
        producer.init_transactions()
        for name in "kept 1", "aborted 1", "kept 2", "aborted 2":
            producer.begin_transaction()
            producer.send(stream.topics.impressions, encode(impression("gaps", name)), partition=0).get()
            (producer.commit_transaction if name.startswith("kept") else producer.abort_transaction)()
    assert [slate.impression_id for slate in stream.state("gaps").lists] == ["kept 1", "kept 2"]


def test_undated_records_keep_their_order(stream):
    with Producer(stream.settings) as producer:
        for number in range(300, -1, -1):
            producer.send({"type": "user", "user_id": "mover", "fields": {"floor": number}})
    assert stream.state("mover").stamps["floor"][2] == 0


def test_metrics_count_events_joins_and_dead_letters(stream):
    before = stream.metrics()
    with Producer(stream.settings) as producer:
        producer.send(impression("counted", "r"))
        for item in "a", "b", "not shown":
            producer.send(click("counted", "r", item))
        producer.send(click("counted", "r", "a", timestamp="yesterday"))
    added = {key: value - before.get(key, 0) for key, value in stream.metrics().items()}
    assert added["slatewise_stream_events_total", "impression"] == 1
    assert added["slatewise_stream_events_total", "click"] == 3
    assert added["slatewise_stream_joined_clicks_total",] == 2
    assert added["slatewise_stream_top_clicks_total",] == 1
    assert added["slatewise_dead_letters_total", "timestamp"] == 1
    assert added["slatewise_stream_freshness_seconds_count",] >= 1


def test_actions_logins_and_answers_take_their_topics_and_reach_the_account(stream):
    def produced():
        with open_admin(stream.settings) as admin:
            spans = unread(admin, "nobody", stream.topics.inputs)
        return [sum(end for tp, (_, end) in spans.items() if tp.topic == name) for name in stream.topics[:4]]

    before, counted, start = produced(), stream.metrics(), 1772359200
    with Client("http://127.0.0.1", "unused", settings=stream.settings) as client:
        client.log_impression("device", "r", ["a", "b"], ordered=False, timestamp=start)
        client.log_click("device", None, "b", timestamp=start + 5)
        client.identify("account", "device", timestamp=start + 10)
        client.log_action("account", "Purchase", "b", revenue=49.9, timestamp=start + 20)
    with Producer(stream.settings) as producer:
        producer.send(impression("device", "r") | {"type": "answer", "candidates": ["b", "a"]})
    assert [now - then for now, then in zip(produced(), before, strict=True)] == [1, 3, 0, 1]

    state = stream.state("account")
    assert contexts(state) == [("b", 2, [("a", 1)])]
    assert [(one.item_id, one.revenue) for one in state.actions["purchase"]] == [("b", 49.9)]
    added = {key: value - counted.get(key, 0) for key, value in stream.metrics().items()}
    for kind in "impression", "click", "action", "identify", "answer":
        assert added["slatewise_stream_events_total", kind] == 1


def test_answers_that_come_alone_are_stored_and_so_is_what_follows_them(stream):
    before = stream.metrics()["slatewise_stream_events_total", "answer"]
    with Producer(stream.settings) as producer:
        for number in range(2):
            producer.send(impression("asker", f"r{number}") | {"type": "answer", "candidates": ["a"]})
            producer.flush()
            assert stream.metrics()["slatewise_stream_events_total", "answer"] == before + number + 1
        producer.send(impression("asker", "r1"))
    assert len(stream.state("asker").lists) == 1


def test_it_listens_for_metrics_alone_and_on_loopback(stream):
    sockets = psutil.Process(stream.worker.pid).net_connections()
    assert [one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN] == ["127.0.0.1"]


def test_a_teams_own_topics_need_no_translating_consumer(stream):
    shop, metarank = stream.topics.mapped
    renamed = EVENTS[1] | {"sku": None, "product": "a", "at": "2026-03-14T10:00:09Z"}
    seen = {"id": "m", "user": "mia", "timestamp": 1773482400000}
    ranking = seen | {"event": "ranking", "items": [{"id": "x"}, {"id": "y"}]}
    clicked = seen | {"event": "interaction", "type": "click", "ranking": "m", "item": "y"}
    before = stream.letters()
    with closing(open_producer(stream.settings)) as producer:
        for topic, event in [*((shop, one) for one in [*EVENTS, renamed]), (metarank, [ranking, clicked])]:
            producer.send(topic, encode(event)).get()
    assert contexts(stream.state("mia")) == [("y", 2, [("x", 1)])]
    state = stream.state("41")
    assert contexts(state) == [("b", 2, [("a", 1)])]
    assert [(one.item_id, one.revenue) for one in state.actions["purchase"]] == [("b", 80)]
    [letter] = stream.letters() - before
    assert (letter.reason, letter.mapping, letter.raw) == ("item_id: nothing at sku", "shop", encode(renamed))

    replay(replace(stream.settings, mappings={"shop": replace(SHOP, item_id=["sku", "product"])}))
    assert [one.item_id for one in stream.state("41").clicks] == ["b", "a"]
    assert letter not in stream.letters()
