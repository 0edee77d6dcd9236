"""Workers that are stopped, paused, or cut off from what they need."""

import os
import signal
import sys
import time

import psutil
import pytest
from msgspec.structs import replace

from benchmarks import stream_rig as rig
from benchmarks.faults import clean_import, fault_run
from benchmarks.faults_traffic import traffic
from feature_repo.online import open_online
from slatewise.errors import SlatewiseError
from slatewise.heartbeat import read_heartbeats
from slatewise.kafka import Producer, open_admin
from slatewise.registry import Registry
from streaming.topics import create_topics
from streaming.worker.batches import MAX_BATCH_RECORDS
from tests.servers import Redis, lag
from tests.streaming.conftest import click, impression

pytestmark = pytest.mark.slow

PAUSE_AT_FIRST_FOLD = """
import os, signal
from slatewise.state import UserState

def pause_once(*arguments):
    UserState.fold = fold
    os.kill(os.getpid(), signal.SIGSTOP)
    return fold(*arguments)

fold, UserState.fold = UserState.fold, pause_once
"""
NEVER_FETCH = """
from aiokafka.consumer.fetcher import Fetcher
actions = Fetcher._get_actions_per_node
Fetcher._get_actions_per_node = lambda *arguments: ([], *actions(*arguments)[1:])
"""
JOIN_AS = """
from streaming.worker import batches
consumer = batches.AIOKafkaConsumer
batches.AIOKafkaConsumer = lambda **options: consumer(**options | dict(client_id={!r}))
"""


def altered(code):
    """The command of a worker that runs `code` first."""
    return sys.executable, "-c", f"{code}\nfrom infra.cli import main\nmain(['stream'])"


def produce(settings, *messages):
    with Producer(settings) as producer:
        for message in messages:
            producer.send(message)


def last_words(settings, worker):
    worker.wait_until(lambda: worker.exit_status is not None)
    assert worker.exit_status == 1
    [beat] = read_heartbeats(settings)
    return beat.problem


def test_sigterm_commits_all_that_was_stored_and_nothing_else(bus, start_worker):
    users = [f"u{number}" for number in range(MAX_BATCH_RECORDS + 5000)]
    produce(bus, *(impression(user, "r") for user in users))
    worker = start_worker(bus)
    worker.wait_until(lambda: lag(bus) < len(users))
    os.kill(worker.pid, signal.SIGTERM)
    worker.wait_until(lambda: worker.exit_status is not None)
    assert (worker.exit_status, read_heartbeats(bus)) == (0, [])
    assert sum(not row.state.lists for row in open_online(bus).read(users)) == lag(bus)


def test_a_worker_that_cannot_write_says_so_and_skips_nothing(bus, start_worker, tmp_path):
    with Redis(tmp_path / "redis", "--requirepass", "hidden-word") as redis:
        url = redis.url.replace("//", "//:hidden-word@")
        settings = replace(bus, redis_url=url, kafka_session_seconds=2)
        worker = start_worker(settings)
        worker.wait_until(lambda: rig.is_ready(settings, worker))
        redis.kill()
        produce(settings, impression("u", "r"), click("u", "r", "b"))
        problem = last_words(settings, worker)
        assert problem.startswith("cannot write")
        assert "hidden-word" not in problem + worker.log.read_text()

        redis.start()
        assert lag(settings) == 2
        rig.drain(settings, start_worker(settings))
        assert len(open_online(settings).read(["u"])[0].state.clicks) == 1


def test_a_worker_that_has_stopped_consuming_says_so_and_ends(bus, start_worker):
    settings = replace(bus, kafka_session_seconds=2)
    produce(settings, impression("u", "r"))
    worker = start_worker(settings, "stuck", altered(NEVER_FETCH))
    assert "messages wait and its offsets do not move" in last_words(settings, worker)


def test_a_worker_paused_between_read_and_write_undoes_nothing(bus, redis_url, start_worker):
    settings = replace(bus, redis_url=redis_url, kafka_session_seconds=2)

    def stored():
        state = open_online(settings).read(["u"])[0].state
        return [slate.impression_id for slate in state.lists], [click.item_id for click in state.clicks]

    produce(settings, impression("u", "first"))
    paused = start_worker(settings, "paused", altered(PAUSE_AT_FIRST_FOLD))
    paused.wait_until(lambda: psutil.Process(paused.pid).status() == psutil.STATUS_STOPPED)
    produce(settings, click("u", "first", "b"), impression("u", "second"))
    successor = start_worker(settings, "successor")
    rig.drain(settings, successor)
    assert stored() == (["first", "second"], ["b"])

    successor.stop()
    os.kill(paused.pid, signal.SIGCONT)
    produce(settings, impression("u", "third"))
    rig.drain(settings, paused)
    assert stored() == (["first", "second", "third"], ["b"])


def test_a_worker_that_loses_every_partition_stands_by(bus, start_worker):
    settings = replace(bus, impressions_topic="all", clicks_topic="all", catalog_topic="all")
    settings = replace(settings, answers_topic="all", kafka_partitions=1)
    workers = [start_worker(settings, "first", altered(JOIN_AS.format("z")))]
    workers[0].wait_until(lambda: rig.is_ready(settings, workers[0]))
    produce(settings, impression("u", "first"))
    rig.drain(settings, workers[0])
    # The partition goes to the member whose name sorts first.
    workers.append(start_worker(settings, "second", altered(JOIN_AS.format("a"))))
    workers[1].wait_until(lambda: rig.is_ready(settings, workers[1]))
    produce(settings, impression("u", "second"))
    rig.drain(settings, workers[1])
    time.sleep(1)  # several commit intervals
    assert all(rig.is_ready(settings, worker) for worker in workers)


@pytest.fixture(scope="module")
def without_faults(trained, tmp_path_factory):
    events, registry = traffic(1500), Registry(trained)
    bundle = registry.folder(registry.deployment().serving)
    return events, clean_import(tmp_path_factory.mktemp("faults"), events, bundle)


@pytest.mark.parametrize("store", ["sqlite", "s3"])
def test_the_short_fault_run(without_faults, tmp_path, store):
    result = fault_run(tmp_path, store, *without_faults, session=3)
    assert result["passed"] and result["materializations"], result


def test_a_worker_goes_on_without_the_answers_topic_and_says_so(bus, start_worker):
    # A broker refuses a name that differs from an existing one only by `_` for `.`.
    with open_admin(bus) as admin:
        admin.create_topics({f"{bus.topic_prefix}taken.name": {}}, wait_for_metadata=True)
    with pytest.raises(SlatewiseError, match="refuses to create"):
        create_topics(replace(bus, answers_topic="taken_name", clicks_topic="taken_name"))
    settings = replace(bus, answers_topic="taken_name")
    worker = start_worker(settings)
    produce(settings, impression("u", "r"))
    rig.drain(settings, worker)
    assert len(open_online(settings).read(["u"])[0].state.lists) == 1
    worker.wait_until(lambda: rig.is_ready(settings, worker))
    assert read_heartbeats(settings)[0].facts["missing_topics"] == [f"{bus.topic_prefix}taken_name"]
    assert "answers_topic" in worker.log.read_text()
