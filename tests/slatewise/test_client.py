"""The client's own behaviour. The serving tests run it against TorchServe."""

import json
import subprocess
import sys
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from kafka import KafkaConsumer
from msgspec.structs import replace

from slatewise.api import RANK_PATH, Candidate, InvalidRequest, RankedItem
from slatewise.client import Client
from slatewise.errors import InvalidEvent, SlatewiseError
from slatewise.kafka import connection, topics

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


@pytest.mark.slow
def test_importing_the_client_loads_nothing_heavy():
    script = "import sys, slatewise.client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "urllib3" in loaded and not loaded & {"torch", "feast", "numpy", "polars", "kafka"}
