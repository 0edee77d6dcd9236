import subprocess
import sys
from urllib.request import urlopen

import pytest
from prometheus_client import CollectorRegistry, Counter

from slatewise import clock
from slatewise.heartbeat import Heartbeat, read_heartbeats, serve_metrics


def later(monkeypatch, seconds):
    timestamp = clock.now() + seconds * clock.SECOND
    monkeypatch.setattr(clock, "now", lambda: timestamp)


def test_facts_stay_and_a_problem_lasts_one_beat(settings):
    heartbeat = Heartbeat(settings, "serve")
    assert read_heartbeats(settings) == []
    heartbeat.beat("slow", rank_url="here")
    assert [beat.problem for beat in read_heartbeats(settings)] == ["slow"]
    heartbeat.beat(model_version="2")
    [beat] = read_heartbeats(settings)
    assert (beat.problem, beat.facts) == (None, {"rank_url": "here", "model_version": "2"})
    heartbeat.close()
    assert read_heartbeats(settings) == []


def test_silence_is_a_problem_until_it_is_forgotten(settings, monkeypatch):
    later(monkeypatch, 0)
    Heartbeat(settings, "stream").beat()
    later(monkeypatch, 45)
    [beat] = read_heartbeats(settings)
    assert (beat.running, beat.problem) == (False, "no heartbeat for 45 s")
    later(monkeypatch, 600)
    assert read_heartbeats(settings) == []
    Heartbeat(settings, "serve")
    assert not list(settings.home.glob("run/*"))


@pytest.mark.slow
@pytest.mark.parametrize("problem", [None, "the disk is full"])
def test_a_killed_process_leaves_only_its_problem(settings, monkeypatch, problem):
    script = (
        "import os; from slatewise.heartbeat import Heartbeat; from slatewise.settings import load_settings\n"
        f"Heartbeat(load_settings(), 'stream').beat({problem!r}); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], env=settings.environment(), check=True)
    found = [(beat.running, beat.problem) for beat in read_heartbeats(settings)]
    assert found == ([(False, problem)] if problem else [])
    later(monkeypatch, 61)
    assert read_heartbeats(settings) == []


def test_metrics_are_served_on_loopback(settings):
    registry = CollectorRegistry()
    Counter("clicks", "Clicks.", registry=registry).inc(3)
    url = serve_metrics(settings, registry)
    assert url.startswith("http://127.0.0.1:")
    with urlopen(url) as response:
        assert b"clicks_total 3.0" in response.read()
