"""The real TorchServe."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import psutil
import pytest
import urllib3
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from infra.child import Child
from infra.ports import free_ports
from infra.status import role_status
from serving.archive import archived_settings, write_archive
from serving.scorer import Scorer
from serving.server import wait_for_storage
from slatewise import clock
from slatewise.api import RANK_PATH, Candidate, InvalidRequest, RankKeys
from slatewise.client import Client
from slatewise.errors import SlatewiseError
from slatewise.heartbeat import Heartbeat, read_heartbeats
from slatewise.key import api_key
from tests.infra.web.console.visitor import marked_items, visiting, words
from tests.servers import Kafka, lag, program, wait_for
from tests.serving.calls import ITEMS, post
from tests.serving.homes import (
    ask,
    backtest_scores,
    ids,
    item,
    scores,
    search_results,
    stream,
    with_two_models,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(home):
    from benchmarks.request_time import serving

    # A second worker would come whenever the machine is slow, and see each new item at another moment.
    with serving(replace(home, serving_workers=1)) as running:
        yield running


def measured(server):
    text = urllib3.request("GET", server.facts["metrics_url"], timeout=60).data.decode()
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def test_answers_and_refusals_follow_the_openapi_file_and_are_counted(server):
    url, key = server.facts["rank_url"], f"Bearer {server.key}"
    status, answer = post(url, key, {"user_id": "u0", "explain": True, "explore": 0.2})
    assert (status, len(answer["items"]), len(answer["items"][0]["explanation"])) == (200, 10, 3)
    assert post(url, key, {"items": []})[1]["items"] == []
    assert [post(url, wrong, {})[0] for wrong in (None, key[:-1], server.key, "Bearer é")] == [401] * 4
    for body, field in ({"k": "ten"}, "k"), ({"items": list(range(5001))}, "items"), (b"{", "request"):
        status, refusal = post(url, key, body)
        assert (status, refusal["message"].partition(":")[0]) == (400, field)
    for form in "application/x-www-form-urlencoded", "multipart/form-data; boundary=b":
        assert post(url, key, b"body={}", form)[0] == 415
    for method in "GET", "TRACE":
        refusal = urllib3.request(method, url, headers={"authorization": key}, timeout=120)
        assert (refusal.status, refusal.json()["code"], refusal.headers["allow"]) == (405, 405, "POST")

    wait_for(lambda: measured(server)["slatewise_request_seconds_count",] >= 11)  # it counts after answering
    counts = measured(server)
    assert [counts["slatewise_requests_total", status] for status in ("200", "400", "401")] == [2, 3, 4]
    assert counts["slatewise_request_seconds_count",] == 11
    assert counts["slatewise_predicted_clicks_total", "1"] == pytest.approx(answer["items"][0]["score"])
    assert counts["slatewise_serving_model", "1"] == 1
    assert server.key not in server.child.log.read_text()
    assert "allowed_urls" not in server.child.log.read_text()


def test_fields_that_only_requests_or_only_the_model_have_are_counted_and_shown(server, home):
    def counted():
        return next(role for role in role_status(home, "serve").roles if role["running"])["fields"]

    items = [{"item_id": "i1", "fields": {"Price": 2, "unitPrice": 2}}]
    for fields in {"Device": "ios", "colour": "red"}, {"colour": "red"}:
        post(server.facts["rank_url"], f"Bearer {server.key}", {"items": items, "fields": fields})
    wait_for(lambda: counted()["unknown"] == {"request.colour": 2, "item.unitprice": 2})
    assert counted()["missing"]["request.device"] == counted()["requests"] - 1
    assert measured(server)["slatewise_unknown_fields_total", "request.colour", "1"] == 2
    assert "'request.colour' 2" in role_status(home, "serve").text()


def test_the_client_gets_the_scorers_answer(server, home):
    with Client(server.facts["rank_url"], server.key, timeout=120) as client:
        expected = scores(ask(Scorer(home), user_id="u0", items=ITEMS))
        assert scores(client.rank("u0", ITEMS)) == pytest.approx(expected, abs=1e-5)
        assert len(client.rank("u0", list(range(5000)), explain=True).items) == 5000
        with pytest.raises(InvalidRequest, match="items"):
            client.rank("u0", [""])


def test_a_new_item_is_recommended_and_found_similar_within_a_minute(server, home):
    with Client(server.facts["rank_url"], server.key, timeout=120) as client:
        stream(home, item("shrek-4", title="Shrek the ogre"), item("shrek-5", title="Shrek the ogre returns"))
        wait_for(lambda: ids(client.rank(similar_to=["shrek-4"], k=1)) == ["shrek-5"], 60)
        assert "shrek-5" in ids(client.rank("u0", k=1000))
        stream(home, item("shrek-4", False), item("shrek-5", False))
        wait_for(lambda: not client.rank(items=["shrek-4", "shrek-5"]).items)


def test_a_sold_out_item_goes_and_comes_back_with_no_materialization(server, home):
    with Client(server.facts["rank_url"], server.key, timeout=120) as client:
        for available in False, True:
            stream(home, item("i7", available))
            wait_for(lambda: bool(client.rank(items=["i7"]).items) == available)  # noqa: B023


def test_the_console_shows_the_servers_answer_with_its_reasons_and_is_not_counted(server, home):
    def counted():
        return {key: value for key, value in measured(server).items() if key[0].endswith("_total")}

    rules = {"objective": {"click": 2}, "pin": {"i7": 2}, "limit_per": {"category": 1}, "k": 5}
    scorer, before = Scorer(home), counted()
    expected = ask(scorer, user_id="u0", items=ITEMS, explain=True, **rules)
    form = {key: json.dumps(value) for key, value in rules.items()}
    with visiting(home) as console:
        page = console.get("/rank", user_id="u0", items=", ".join(ITEMS), surface="", **form)
        assert marked_items(page) == ids(expected)
        first, text = expected.items[0], words(page)
        assert f"came in at {ITEMS.index(first.item_id) + 1} {first.score:.4f} score" in text
        assert f"{first.factors[0].effect:+.4f}" in text and "pinned to slot 2" in text
        assert f"{first.explanation[0].item_id}, chosen over {first.explanation[0].chosen_over[0]}" in text
        page = console.get("/rank", query="brand-1")
        assert marked_items(page) == ids(ask(scorer, query="brand-1"))
        assert page.count("its match multiplies its score by ") == 10
        similar = ids(ask(scorer, similar_to=["i3"], k=12))
        assert len(similar) == 12 and marked_items(console.get("/item", id="i3")) == similar
        assert marked_items(console.get("/rank", similar_to='["i3"]', k=12)) == similar
        assert "'price'" in console.read("/rank", filter='{"prise": 1}')  # the server's own refusal
        assert "pin: JSON is malformed" in console.read("/rank", pin="i7")
        assert "at most 100 items" in console.read("/rank", k=101)
    assert counted() == before


def test_a_new_item_is_found_by_a_search_with_no_materialization(server, home):
    """The record stays, and changes what a fresh scorer finds similar. So this follows the console's test."""
    with Client(server.facts["rank_url"], server.key, timeout=120) as client:
        for available, expected in (True, ["late"]), (False, []):
            stream(home, item("late", available, title="Acoustic guitar"))
            wait_for(lambda: ids(client.rank("u0", query="guitars")) == expected, 60)  # noqa: B023


def test_only_the_ranking_and_metrics_ports_are_open_and_neither_manages_models(server):
    connections = (one for process in server.child.family() for one in process.net_connections())
    found = {
        (one.laddr.ip.removeprefix("::ffff:"), one.laddr.port)
        for one in connections
        if one.status == "LISTEN"
    }
    assert found == {("127.0.0.1", urlsplit(server.facts[url]).port) for url in ("rank_url", "metrics_url")}
    model = server.facts["rank_url"].replace("predictions", "models")
    assert urllib3.request("PUT", f"{model}?min_worker=0", timeout=60).status >= 400
    assert post(server.facts["rank_url"], f"Bearer {server.key}", {"items": ["a"]})[0] == 200


def test_stalled_uploads_give_way_to_callers(server):
    url = urlsplit(server.facts["rank_url"])
    [jvm] = [process for process in server.child.family() if process.name() == "java"]
    stalled = f"POST {url.path} HTTP/1.1\r\nContent-Length: 6000000\r\n\r\n".encode() + bytes(5_900_000)
    before = jvm.memory_info().rss
    with ExitStack() as held:
        for _ in range(200):
            upload = held.enter_context(socket.create_connection((url.hostname, url.port), 60))
            with suppress(ConnectionError):
                upload.sendall(stalled)
        large = json.dumps({"items": ITEMS}).encode() + b" " * 3_000_000
        assert post(url.geturl(), f"Bearer {server.key}", large)[0] == 200
        assert jvm.memory_info().rss - before < 600e6  # they sent 1,180 MB


def test_callers_that_hang_up_leave_nothing_in_the_log(server):
    url, before = urlsplit(server.facts["rank_url"]), server.child.log.read_text()
    head = f"POST {url.path} HTTP/1.1\r\nauthorization: Bearer {server.key}\r\ncontent-length: 2\r\n\r\n"
    for resets, body in product([False, True], ["{", "{}"]):
        with socket.create_connection((url.hostname, url.port)) as caller:
            caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
            caller.sendall((head + body).encode())
    assert post(url.geturl(), f"Bearer {server.key}", {})[0] == 200
    assert "ERROR" not in server.child.log.read_text().removeprefix(before)


def test_on_ipv6_records_outlast_kafkas_absence_and_a_stop_and_give_the_served_scores(trained, tmp_path):
    from benchmarks import stream_rig as rig
    from benchmarks.request_time import serving
    from feature_repo.materialize import materialize
    from streaming.topics import create_topics

    program("java")
    kafka, since, answers = Kafka(tmp_path / "kafka"), clock.now(), {}
    settings = replace(with_two_models(trained, tmp_path), kafka_bootstrap=kafka.address, kafka_partitions=1)
    if "::1" in [one.address for one in psutil.net_if_addrs()["lo"]]:  # a server of its own would be slow
        settings = replace(settings, host="::1")
    candidates = msgspec.convert(search_results(), list[str | Candidate])

    def rank(*users):
        started = time.monotonic()
        for user in users:
            answers[user] = client.rank(user, candidates, k=10, fields={"device": "ios"}, surface="search")
        assert time.monotonic() - started < 10  # waiting for Kafka would take 5 s for each

    with ExitStack() as running:
        with serving(settings) as server, Client(server.facts["rank_url"], server.key, timeout=120) as client:
            rank("u0", "u1", "u2", "u3")
            running.enter_context(kafka)
            create_topics(settings)
            wait_for(lambda: lag(settings) == 4)
            os.kill(kafka.child.pid, signal.SIGSTOP)
            rank("u4", "u5", "u6", "nobody")
            os.kill(kafka.child.pid, signal.SIGCONT)
            wait_for(lambda: lag(settings) == 8)
            assert measured(server)["slatewise_unrecorded_answers_total",] == 0
            rank("u7")
        assert lag(settings) == 9

        with Client("http://unused", "key", settings=settings) as client:
            for user, answer in answers.items():
                client.log_impression(user, answer.impression_id, ids(answer))
                client.log_click(user, answer.impression_id, ids(answer)[0])
        worker = rig.worker(settings)
        worker.start()
        running.callback(worker.stop, 0)
        wait_for(lambda: lag(settings) == 0)
    materialize(settings, feast=False)
    served = {
        (answer.impression_id, one.item_id): one.score for answer in answers.values() for one in answer.items
    }
    assert len(served) == 90 and served == pytest.approx(backtest_scores(settings, since, tmp_path), abs=1e-5)


def test_serve_ends_with_the_reason_when_its_handler_cannot_start(settings):
    program("java")
    unusable = replace(settings, redis_url="not a URL")
    command = [sys.executable, "-m", "infra", "serve"]
    ended = subprocess.run(command, env=unusable.environment(), capture_output=True, text=True, timeout=300)
    assert ended.returncode == 1 and "redis_url" in ended.stderr.splitlines()[-1]
    assert not [one for one in psutil.process_iter(["environ"]) if str(settings.home) in str(one.info)]


def test_an_exported_archive_gives_the_same_scores_and_a_bad_request_spares_its_batch(home, tmp_path):
    write_archive(home, tmp_path / "mine.mar")
    [port] = free_ports(0)
    version = json.loads(zipfile.ZipFile(tmp_path / "mine.mar").read("MAR-INF/MANIFEST.json"))["model"]
    batching = {"batchSize": 3, "maxBatchDelay": 120_000, "minWorkers": 1, "maxWorkers": 1}
    (tmp_path / "config.properties").write_text(
        f"inference_address=http://127.0.0.1:{port}\nmanagement_address=http://127.0.0.1:0\n"
        "grpc_inference_port=0\ngrpc_management_port=0\nenable_metrics_api=false\ndisable_system_metrics=true\n"
        f"models={json.dumps({'slatewise': {version['modelVersion']: batching}})}\n"
    )
    command = [Path(sys.executable).with_name("torchserve"), "--start", "--foreground", "--ncs"]
    command += ["--disable-token-auth", "--model-store", tmp_path, "--models", "mine.mar"]
    command += ["--ts-config", tmp_path / "config.properties"]
    environment = os.environ | {"TMPDIR": str(tmp_path), "TEMP": str(tmp_path)}
    child = Child("torchserve", command, tmp_path / "logs/out.log", environment)
    child.start()
    try:
        child.wait_until(lambda: "Model server started" in child.log.read_text())
        url, key = f"http://127.0.0.1:{port}{RANK_PATH}", f"Bearer {api_key(home)}"
        bodies = {"k": -1}, {"user_id": "u0", "items": ITEMS}, b'{"user_id": "\\ud800"}'
        with ThreadPoolExecutor(3) as pool:
            statuses, answers = zip(*pool.map(lambda body: post(url, key, body), bodies), strict=True)
    finally:
        child.stop(0)
    assert statuses == (400, 200, 400)
    expected = scores(ask(Scorer(home), user_id="u0", items=ITEMS))
    assert {one["item_id"]: one["score"] for one in answers[1]["items"]} == pytest.approx(expected, abs=1e-5)


def test_an_archive_carries_the_settings_of_ranking(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    settings.home.mkdir()
    surfaces = {"cart": RankKeys(objective="revenue", ordered=False, explore=0)}
    settings = replace(settings, objective={"like": 2.0}, surfaces=surfaces, topic_prefix="shop.")
    write_archive(settings, tmp_path / "out.mar")
    zipfile.ZipFile(tmp_path / "out.mar").extractall(tmp_path / "out")
    assert archived_settings(tmp_path / "out") == settings


def test_an_archive_holds_no_secret_and_does_not_start_without_it(settings, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | {"SLATEWISE_REDIS_URL": "redis://:hunter2@127.0.0.1:1"})
    assert "the variable SLATEWISE_REDIS_URL" in cli("export", tmp_path / "out.mar")["needs"]
    zipfile.ZipFile(tmp_path / "out.mar").extractall(tmp_path / "out")
    assert not any("hunter2" in file.read_text() for file in (tmp_path / "out").rglob("*.json"))
    del os.environ["SLATEWISE_REDIS_URL"]
    with pytest.raises(SlatewiseError, match="SLATEWISE_REDIS_URL"):
        archived_settings(tmp_path / "out")
    os.environ["SLATEWISE_REDIS_URL"] = "redis://127.0.0.1:1"
    with pytest.raises(SlatewiseError, match="SLATEWISE_HOME"):
        archived_settings(tmp_path / "out")


def test_a_new_server_says_that_it_waits_for_the_storage_and_keeps_trying(s3_settings, s3):
    heartbeat, [store] = Heartbeat(s3_settings, "serve"), s3.child.family()
    with ThreadPoolExecutor() as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr("serving.server.PROBE_SECONDS", 1)
        store.suspend()
        try:
            started = pool.submit(wait_for_storage, s3_settings, heartbeat, threading.Event())
            [beat] = wait_for(lambda: read_heartbeats(s3_settings))
            assert beat.problem.startswith("waiting to start: cannot use the storage") and not started.done()
        finally:
            store.resume()
        assert started.result()
    heartbeat.close()
