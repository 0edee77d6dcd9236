"""`up`, `status` and `down` with every part real."""

import os
import socket
import subprocess
import sys

import psutil
import pytest

from infra.child import SLATEWISE, Child, is_alive, with_descendants
from infra.cron import daily_from_tomorrow
from infra.launcher import down
from infra.roster import Roster
from infra.status import status
from slatewise.heartbeat import ROLES, Heartbeat
from slatewise.registry import Registry
from slatewise.settings import Settings, load_settings
from tests.conftest import INPUTS
from tests.servers import need_kafka, wait_for


def postpone_training(home):
    """So that the test passes at three in the morning too."""
    home.mkdir()
    (home / "slatewise.toml").write_text(f'schedule = "{daily_from_tomorrow()}"')


@pytest.fixture
def home(settings):
    need_kafka()
    postpone_training(settings.home)
    with (settings.home / "slatewise.toml").open("a") as file:
        file.write("\nkafka_session_seconds = 10")  # for which a killed worker keeps its partitions
        file.write("\nmaterialize_seconds = 1e8")  # one run: a killed one is a problem until the next
    yield settings.home
    down(settings.home)


def processes(home):
    return with_descendants([Roster.read(home).live_launcher()])


def listens_on(process):
    try:
        sockets = process.net_connections()
    except psutil.NoSuchProcess:  # a scheduled job that has ended
        return []
    return [one.laddr.ip.removeprefix("::ffff:") for one in sockets if one.status == "LISTEN"]


def healthy(settings):
    found = status(settings)
    return found.healthy and found.lag == 0 and found


def addresses(found):
    urls = found.rank_url, found.events_url, found.console_url
    assert all(urls)
    return found.kafka, urls, {(role["role"], role["metrics_url"]) for role in found.roles}


@pytest.mark.slow
def test_parts_are_restarted_and_none_outlives_down(cli, settings, home):
    log = home.parent / "logs" / "up.log"
    foreground = Child("up", [*SLATEWISE, "up"], log, load_settings(home).environment())
    foreground.start()
    foreground.wait_until(lambda: Roster.read(home).ready)
    again = subprocess.run([*SLATEWISE, "up"], env=settings.environment(), capture_output=True)
    assert (again.returncode, b"is up already" in again.stderr) == (1, True)
    first, before = processes(home), wait_for(lambda: healthy(settings))
    assert {ip for process in first for ip in listens_on(process)} == {"127.0.0.1"}
    roles = {role["role"]: psutil.Process(role["pid"]) for role in before.roles}
    scheduler, [torchserve] = roles["schedule"], roles["serve"].children()
    assert os.getsid(scheduler.pid) == os.getsid(torchserve.pid)  # or its jobs' low priority would not count

    wait_for(
        lambda: [run["outcome"] for run in status(settings).runs if run["job"] == "materialize"] == ["done"]
    )
    for part in first[0].children():
        part.kill()
    wait_for(lambda: not any(map(is_alive, first[1:])))
    wait_for(lambda: healthy(settings))
    cli("send", INPUTS / "awkward.jsonl", status=3)
    assert addresses(wait_for(lambda: healthy(settings))) == addresses(before)
    assert len(cli("user", "7")["clicks"]) == 2
    assert "train" not in [run["job"] for run in status(settings).runs]

    second = processes(home)
    cli("down")
    assert foreground.exit_status == 0
    assert not any(map(is_alive, second))

    started = cli("up", "--detach")
    assert started["model_version"] is None
    assert all(one.startswith(("kafka:", "feeds: no answer")) for one in started["problems"])  # it is cold
    assert cli("up", "--detach")["roles"] == started["roles"]
    assert addresses(wait_for(lambda: healthy(settings))) == addresses(before)

    with socket.create_server(("127.0.0.1", 0)) as taken:
        other = Settings(home=home.with_name("other"), port=taken.getsockname()[1])
        failed = subprocess.run([*SLATEWISE, "up", "--detach"], env=other.environment(), capture_output=True)
    assert failed.returncode == 1
    assert b"serve failed to start" in failed.stderr
    assert b"cannot listen on" in failed.stderr
    assert Roster.read(other.home) == Roster()
    assert wait_for(lambda: healthy(settings))

    third = processes(home)
    third[0].kill()
    wait_for(lambda: not is_alive(third[0]))
    assert "the launcher has died" in cli("status", status=1)["problems"][0]
    cli("down")
    assert not any(map(is_alive, third))
    assert cli("down") == {"stopped": 0}


def test_status_and_down_do_not_create_a_home(cli, settings):
    found = cli("status", status=1)
    assert found["problems"] == [f"{role}: not running" for role in ROLES if role != "web"]
    assert [found[key] for key in ("kafka", "rank_url", "model_version", "lag")] == [None] * 4
    assert cli("down") == {"stopped": 0}
    assert not settings.home.exists()


def test_a_role_s_check_looks_at_that_role_alone(cli, settings):
    heartbeat = Heartbeat(settings, "stream")
    heartbeat.beat()
    cli("status", "--role", "stream")
    cli("status", "--role", "serve", status=1)
    heartbeat.beat("cannot write")
    cli("status", "--role", "stream", status=1)


@pytest.mark.slow
def test_status_tells_every_problem_and_loads_no_heavy_library(settings):
    Heartbeat(settings, "stream").beat("cannot write")
    registry = Registry(settings)
    registry.finish_run(registry.start_run("train", 1), "failed", "no clicks for a day")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        (settings.home / "run" / "kafka").write_text(f"127.0.0.1:{deaf.getsockname()[1]}")
        command = [sys.executable, "-X", "importtime", "-m", "infra", "status"]
        done = subprocess.run(command, env=settings.environment(), capture_output=True, text=True)
    assert done.returncode == 1
    for problem in "cannot write", "serve: not running", "no clicks for a day", "  kafka: ", "lag: -":
        assert problem in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "sqlalchemy" in imported
    assert not imported & {"alembic", "duckdb", "faust", "feast", "pandas", "polars", "torch"}
