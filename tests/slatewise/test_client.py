"""The client's own behaviour. The serving tests run it against TorchServe."""

import json
import subprocess
import sys
import threading
import time
from contextlib import closing
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import polars as pl
import pytest
from kafka import KafkaConsumer
from msgspec.structs import replace

from slatewise import buffer
from slatewise.api import RANK_PATH, Candidate, InvalidRequest, RankedItem, RankRequest
from slatewise.client import Client
from slatewise.errors import InvalidEvent, SlatewiseError
from slatewise.http_client import HttpSink
from slatewise.kafka import connection, open_admin, topics
from tests.servers import Kafka, wait_for
from tests.slatewise.test_kafka import read
from tests.streaming.conftest import on_kafka

RANKING = 200, b'{"impression_id": "r", "model_version": null, "items": [{"item_id": "a", "score": 0.5}]}'


class Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.client_address, self.path, self.headers["Authorization"], body))
        status, answer = self.server.script.pop(0)
        self.close_connection = status is None
        if status:
            self.wfile.write(b"HTTP/1.1 %d \r\nContent-Length: %d\r\n\r\n%s" % (status, len(answer), answer))


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_requests_share_a_connection_and_survive_its_loss(server):
    server.script = [RANKING, (None, b""), RANKING]
    with Client(server.url + RANK_PATH, "secret\n") as client:
        assert client.rank(7, ["a", Candidate("b", bid=2)], k=1).items == [RankedItem("a", 0.5)]
        assert client.rank(items=[], objective={"cart": 2}, ordered=False).impression_id == "r"
    first, dropped, retried = server.seen
    body = {"user_id": 7, "items": ["a", {"item_id": "b", "bid": 2}], "k": 1}
    assert first[1:] == (RANK_PATH, "Bearer secret", body)
    assert first[0] == dropped[0] != retried[0] and retried[3] == {
        "items": [],
        "ordered": False,
        "objective": {"cart": 2},
    }


@pytest.mark.parametrize(
    ("answer", "error", "cause"),
    [
        ((422, b'{"code": 422, "type": "", "message": "k: too small"}'), InvalidRequest, "^k: too small"),
        ((401, b'{"code": 401, "type": "", "message": "wrong key"}'), SlatewiseError, "401: wrong key"),
        ((502, b"<html>"), SlatewiseError, "502"),
        ((None, b""), SlatewiseError, "Connection aborted"),
    ],
)
def test_a_failure_names_its_cause(server, answer, error, cause):
    server.script = [answer] * 2
    with Client(server.url, "secret") as client, pytest.raises(error, match=cause):
        client.rank("u")


def test_what_is_invalid_is_refused_before_anything_is_sent(server, settings):
    client = Client(server.url, "secret", settings=settings)
    with pytest.raises(InvalidEvent, match=r"^items"):
        client.log_impression("u", "r", [])
    with pytest.raises(InvalidRequest, match="not one string"):
        client.rank("u", "abc")
    assert not server.seen


@pytest.mark.slow
def test_logged_and_simulated_events_reach_kafka(server, settings, kafka, cli, monkeypatch):
    settings = replace(settings, kafka_bootstrap=kafka, topic_prefix="client-")
    monkeypatch.setenv("SLATEWISE_KAFKA_BOOTSTRAP", kafka)
    monkeypatch.setenv("SLATEWISE_TOPIC_PREFIX", "client-")
    cli("simulate", "--send", "--lists", 3, "--one-click", "--repeated", 0, "--no-catalog")
    with Client(server.url, "secret", settings=settings) as client:
        client.log_impression("u", "r", ["a"], model_version="7", timestamp=5)
        client.log_click("u", "r", "a", timestamp=datetime(2026, 3, 1, tzinfo=UTC))
    names = topics(settings)
    options = {"auto_offset_reset": "earliest", "consumer_timeout_ms": 30_000}
    consumer = KafkaConsumer(names.impressions, names.clicks, **connection(settings), **options)
    records = [next(consumer) for _ in range(8)]
    consumer.close()
    own = {record.topic: json.loads(record.value) for record in records if record.key == b"u"}
    assert own[names.impressions]["model_version"] == "7"
    assert datetime.fromisoformat(own[names.clicks]["timestamp"]) == datetime(2026, 3, 1, tzinfo=UTC)


def test_every_key_of_a_request_is_passed_on_and_arrays_are_lists(server):
    server.script = [RANKING] * 2
    keys = {name: name for name in RankRequest.__struct_fields__}
    with Client(server.url, "secret") as client:
        client.rank(**keys | {"items": None})
        client.rank(np.int64(7), pl.Series(["a"]), exclude=np.array(["b"]), k=np.int8(1), explain=False)
    assert server.seen[0][3].keys() == keys.keys() - {"items"}
    assert server.seen[1][3] == {"user_id": 7, "items": ["a"], "exclude": ["b"], "k": 1, "explain": False}


def test_events_are_given_up_only_when_the_server_finds_fault_with_them(server, monkeypatch):
    monkeypatch.setattr(buffer, "RETRY_SECONDS", 0)
    problem = b'{"code": 0, "type": "", "message": "no", "refused": %b}'
    taken, refused = (200, b'{"accepted": 1, "refused": []}'), b'[{"index": 0, "reason": "late"}]'
    failures = [
        (503, problem % b"[]"),
        (401, problem % b"[]"),
        (404, b""),
        (200, b"<html>"),
        *[(None, b"")] * 2,
    ]
    server.script = [*failures, taken, (400, problem % refused)]
    with Client("http://unused", "secret", events_url=server.url) as client:
        client.log_click("u", "r", "a")
        client.flush()
        client.log_click("u", "r", "b")
        with pytest.raises(SlatewiseError, match=r"^events dropped: 1 \(late\)"):
            client.flush()
    sent = [(path, event["item_id"]) for _, path, _, [event] in server.seen]
    assert sent == [("/events", "a")] * 7 + [("/events", "b")]


def test_a_batch_that_a_proxy_finds_too_large_is_split(server):
    taken, too_large = (200, b'{"accepted": 1, "refused": []}'), (413, b"<html>")
    server.script = [too_large, too_large, taken]
    with closing(HttpSink(server.url, "secret")) as sink:
        assert len(sink.deliver([b"1", b"2", b"3"])) == 1
    assert [body for *_, body in server.seen] == [[1, 2, 3], [1], [2, 3]]


def test_logging_returns_at_once_with_no_kafka_and_tells_what_was_lost(settings, monkeypatch, caplog):
    monkeypatch.setattr(buffer, "MAX_BYTES", 1000)
    monkeypatch.setenv("SLATEWISE_HOME", str(settings.home))
    monkeypatch.setenv("SLATEWISE_PORT", "tcp://10.0.0.7:8080")
    client, started = Client("http://unused", "key"), time.monotonic()
    for number in range(100):
        client.log_click("u", f"{number:023}", "a", timestamp=5)  # 100 bytes
    assert time.monotonic() - started < 1.9 and client.dropped == 90
    wait_for(lambda: "no Kafka" in caplog.text)
    with pytest.raises(
        SlatewiseError, match=r"waiting after 0.01 s: 10 \(no Kafka.*dropped: 90 \(the buffer"
    ):
        client.flush(0.01)
    with pytest.raises(SlatewiseError, match=r"^events dropped: 10 \(not delivered before closing: no Kafka"):
        client.close(0)
    assert client.dropped == 100


FORKING = """
import multiprocessing, os, sys
from slatewise.client import Client

client = Client(sys.argv[1], "key")
client.rank("parent")
client.log_click("u", "sent", "a")
client.flush()
client.log_click("u", "waiting at the fork", "a")
if not os.fork():
    client.rank("child")
    client.log_click("u", "child", "a")
    client.flush()
    sys.exit()
assert os.wait()[1] == 0
worker = multiprocessing.get_context("fork").Process(target=client.log_click, args=("u", "worker", "a"))
worker.start()
worker.join()
client.log_click("u", "at exit", "a")
"""


@pytest.mark.slow
def test_forked_processes_log_each_event_once_to_a_topic_that_they_make_whole(server, settings, kafka):
    settings, server.script = on_kafka(settings, kafka, kafka_partitions=3), [RANKING] * 2
    script = "import slatewise.buffer; slatewise.buffer.EXIT_SECONDS = 60" + FORKING
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, server.url]
    done = subprocess.run(command, env=settings.environment(), capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    assert len({address for address, *_ in server.seen}) == 2
    found = [json.loads(record.value)["impression_id"] for record in read(settings, topics(settings).clicks)]
    assert sorted(found) == ["at exit", "child", "sent", "waiting at the fork", "worker"]
    with open_admin(settings) as admin:
        assert len(admin.describe_topics([topics(settings).clicks])[0]["partitions"]) == 3


@pytest.mark.slow
def test_events_outlast_an_outage_longer_than_kafkas_own_retries(settings, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("slatewise.kafka.TRY_SECONDS", 2)
    with Kafka(tmp_path / "kafka") as broker:
        settings = on_kafka(settings, broker.address)
        with Client("http://unused", "key", settings=settings) as client:
            client.log_click("u", 0, "a")
            client.flush(120)
            broker.kill()
            for number in range(1, 1000):
                client.log_click("u", number, "a")
            wait_for(lambda: client._own().buffer._failure)
            broker.start()
            client.flush(120)
        found = [json.loads(one.value)["impression_id"] for one in read(settings, topics(settings).clicks)]
    assert list(dict.fromkeys(found)) == list(range(1000)) and "waiting for another try" in caplog.text


@pytest.mark.slow
def test_importing_the_client_loads_nothing_heavy():
    script = "import sys, slatewise.client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "urllib3" in loaded and not loaded & {"torch", "feast", "numpy", "polars", "kafka"}
