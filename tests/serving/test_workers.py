"""TorchServe's workers, in a server that may add them. The first test needs it new, and the last kills it."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil
import pytest
import urllib3
from msgspec.structs import replace
from prometheus_client.mmap_dict import MmapedDict

from infra.child import is_alive
from infra.ports import free_ports
from serving import torchserve
from serving.scorer import Scorer
from slatewise.api import RANK_PATH
from slatewise.client import Client
from slatewise.heartbeat import read_heartbeats
from slatewise.key import api_key
from slatewise.registry import Registry
from tests.servers import wait_for
from tests.serving.calls import ITEMS, post
from tests.serving.homes import ask, scores

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(home):
    from benchmarks.request_time import serving

    with serving(home) as running:
        yield running


def workers(server):
    return torchserve.workers_among(server.child.family())


@pytest.mark.skipif(os.process_cpu_count() < 2, reason="needs a second core")
def test_a_worker_is_added_once_requests_queue_and_none_loads_pytorch(server):
    def call():
        with Client(server.facts["rank_url"], server.key, timeout=120) as client:
            while not done.is_set():
                client.rank("u0", list(range(2000)), k=1)

    [first], done = workers(server), threading.Event()
    assert not any("libtorch" in part.path for part in first.memory_maps())
    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(call) for _ in range(3)]
        try:
            wait_for(lambda: len(workers(server)) > 1)
        finally:
            done.set()
    assert not any(caller.exception() for caller in callers)


@pytest.mark.skipif(os.process_cpu_count() < 2, reason="needs a second core")
def test_a_lone_caller_keeps_one_worker_and_an_idle_one_that_dies_is_replaced(server):
    folder = Path(workers(server)[0].parent().cwd()) / "metrics"

    def counted():
        """By the one counter that moves before the answer is sent."""
        files = {file: MmapedDict.read_all_values_from_file(file) for file in folder.glob("counter_*")}
        return {file: sum(one[1] for one in own if "modelled" in one[0]) for file, own in files.items()}

    def answering():
        """The process that counts the next request."""
        before = counted()
        assert post(server.facts["rank_url"], f"Bearer {server.key}", {"user_id": "u0"})[0] == 200
        [file] = [file for file, counts in counted().items() if counts > before.get(file, 0)]
        return int(file.stem.removeprefix("counter_"))

    def beside(stuck):
        """Wait until another process answers, while that one holds a request."""
        stuck.suspend()
        with ThreadPoolExecutor() as pool:
            try:
                held = [pool.submit(post, server.facts["rank_url"], "", {}) for _ in range(2)]
                wait_for(lambda: any(one.done() for one in held))
            finally:
                stuck.resume()

    beside(workers(server)[0])
    pids = [answering() for _ in range(20)]
    assert sum(one != other for one, other in pairwise(pids)) < 10  # taking turns gives 19
    for worker in workers(server):
        if worker.pid != pids[-1]:
            worker.kill()
    beside(psutil.Process(pids[-1]))
    assert answering()


def test_promotion_and_rollback_under_load_fail_no_request_and_mix_nothing(server, home):
    from feature_repo.users.ingest import Ingest

    registry, done, answers = Registry(home), threading.Event(), []

    def load():
        with Client(server.facts["rank_url"], server.key, timeout=120) as client:
            while not done.is_set():
                answers.append(client.rank("u0", ITEMS))

    def settle_on(version):
        wait_for(lambda: answers and answers[-1].model_version == version)
        Ingest(home).reencode()
        enough = len(answers) + 20
        wait_for(lambda: len(answers) > enough)
        return scores(ask(Scorer(home), user_id="u0", items=ITEMS))

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(load) for _ in range(3)]
        try:
            expected = {"1": settle_on("1")}
            registry.promote("2")
            expected["2"] = settle_on("2")
            registry.rollback()
            settle_on("1")
        finally:
            done.set()
            for caller in callers:
                caller.result()
    assert expected["1"] != pytest.approx(expected["2"], abs=1e-3)
    assert all(scores(one) == pytest.approx(expected[one.model_version], abs=1e-5) for one in answers)


def test_a_worker_that_dies_or_stalls_in_a_request_fails_that_one_and_is_replaced(home, monkeypatch, capfd):
    plain, [port] = torchserve._configuration(), free_ports(0)
    home = replace(home, serving_workers=1, api_key="sésame, ouvre-toi!")
    monkeypatch.setattr(torchserve, "_configuration", lambda: f"{plain}default_response_timeout=5\n")
    url, key = f"http://127.0.0.1:{port}{RANK_PATH}", {"authorization": f"Bearer {api_key(home)}"}

    def status():
        with suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("POST", url, json={}, headers=key, timeout=120, retries=False).status

    with torchserve.torchserve(home, port) as (jvm, _):
        for is_killed in True, False:
            wait_for(lambda: status() == 200)
            [worker] = torchserve.workers_among(psutil.Process(jvm.pid).children())
            worker.suspend()
            if is_killed:
                threading.Timer(2, worker.kill).start()
            assert status() == 500
        wait_for(lambda: status() == 200)
        assert not is_alive(worker)
    assert capfd.readouterr().err.count("did not answer in 5 s") == 1


def test_a_stuck_worker_is_reported_and_nothing_outlives_a_killed_serve(server, home):
    family = server.child.family()
    folder = Path(workers(server)[0].parent().cwd())
    for worker in workers(server):
        worker.suspend()
    wait_for(lambda: any("predictions fail" in (beat.problem or "") for beat in read_heartbeats(home)))
    os.kill(server.child.pid, signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, family)))
    assert not folder.exists()
