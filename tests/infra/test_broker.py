import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from infra import kafka_jars
from infra.kafka_jars import BrokerUnavailable, fetch_kafka
from slatewise.java import JavaMissing, find_java
from tests.servers import Kafka, missing


@pytest.mark.slow
def test_acknowledged_messages_survive_a_kill(tmp_path):
    values = [b"%d" % number for number in range(200)]
    with Kafka(tmp_path / "a home, à Zürich") as server:
        sockets = psutil.Process(server.child.pid).net_connections()
        assert {one.laddr.ip.removeprefix("::ffff:") for one in sockets} == {"127.0.0.1"}
        producer = KafkaProducer(bootstrap_servers=server.address, acks="all")
        for sent in [producer.send("events", value) for value in values]:
            sent.get(60)
        server.restart()
        producer.close()
        consumer = KafkaConsumer(
            bootstrap_servers=server.address, auto_offset_reset="earliest", consumer_timeout_ms=60_000
        )
        consumer.assign([TopicPartition("events", 0)])
        assert [next(consumer).value for _ in values] == values
        consumer.close()


def test_jars_come_from_the_mirror_and_only_the_pinned_bytes_are_used(tmp_path, monkeypatch):
    served, pins = tmp_path / "maven/org", tmp_path / "pins"
    served.mkdir(parents=True)
    pins.write_text("".join(f"{hashlib.sha256(n.encode()).hexdigest()}  org/{n}.jar\n" for n in "ab"))
    monkeypatch.setattr(kafka_jars, "PINS", pins)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        mirror = f"http://me:hunter2@127.0.0.1:{server.server_port}/maven/"
        (served / "a.jar").write_text("a")
        with pytest.raises(BrokerUnavailable, match=r"from kafka_mirror: HTTP 404 for org/b\.jar$"):
            fetch_kafka(mirror)
        (served / "b.jar").write_text("forged")
        with pytest.raises(BrokerUnavailable, match=r"b\.jar does not have its pinned SHA-256"):
            fetch_kafka(mirror)
        assert [jar.name for jar in (tmp_path / "cache").rglob("*.jar")] == ["a.jar"]
        (served / "b.jar").write_text("b")
        first, _ = fetch_kafka(mirror)
        first.write_text("changed in the cache")
        first.with_name("stray.jar").touch()
        assert [jar.read_text() for jar in fetch_kafka(mirror)] == ["a", "b"]
        server.shutdown()
    assert len(fetch_kafka(mirror)) == 2
    first.unlink()
    with pytest.raises(BrokerUnavailable, match="cannot fetch") as refusal:
        fetch_kafka(mirror)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("version", [None, "1.8.0_402", "11.0.2"])
def test_a_missing_or_old_java_is_named(tmp_path, monkeypatch, version):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    if version:
        (tmp_path / "java").write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
        (tmp_path / "java").chmod(0o755)
    with pytest.raises(JavaMissing, match=f"Java 25.*{version or 'PATH'}"):
        find_java()


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_a_missing_server_skips_except_under_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="no server") as raised:
        missing("no server")
    assert raised.type is outcome
