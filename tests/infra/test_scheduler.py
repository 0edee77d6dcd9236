"""When runs happen and what is recorded. `test_compose` has the jobs do their real work."""

import json
import os
import subprocess
import sys
import threading

import pytest
from prometheus_client import CollectorRegistry

from infra.child import Child
from infra.jobs import Materialization, Reencoding, Training
from infra.scheduler import RegistryMetrics, attempt
from slatewise import clock
from slatewise.errors import SlatewiseError
from slatewise.registry import Registry
from tests.servers import wait_for

PROMOTED = {"model_version": "4", "promoted": True, "reason": "better"}


@pytest.fixture
def registry(settings):
    return Registry(settings)


@pytest.fixture
def at(monkeypatch):
    def move(text):
        monkeypatch.setattr(clock, "now", lambda: clock.parse_time(text))
        return clock.now()

    move("2027-01-01T12:00")
    return move


def training(settings, registry, script=None):
    job = Training(settings, registry)
    job.command = ("sh", "-c", script or f"echo '{json.dumps(PROMOTED)}'")
    return job


def promote(registry):
    version = registry.register(lambda folder: (folder / "weights").write_text("1"), {})
    registry.promote(version)


def test_the_first_start_does_not_train_and_the_night_does_once(settings, registry, at):
    job = training(settings, registry)
    times = "01T12:00", "02T02:59:59", "02T03:00", "02T03:00:01", "03T02:00", "03T03:00:07"
    ran = [attempt(job, registry, at(f"2027-01-{time}")) for time in times]
    assert ran == [False, False, True, False, False, True]


def test_a_week_of_missed_runs_makes_one_and_a_restart_makes_none(settings, registry, at):
    training(settings, registry)
    at("2027-01-01T20:00")
    assert not attempt(training(settings, registry), registry, clock.now())
    at("2027-01-08T09:00")
    assert [attempt(training(settings, registry), registry, clock.now()) for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("script", "outcome", "detail"),
    [
        (None, "promoted", "better"),
        (
            """echo '{"model_version": "5", "promoted": false, "reason": "no"}'""",
            "not promoted",
            "no",
        ),
        ("""echo '{"model_version": null, "promoted": false, "reason": "same"}'""", "skipped", "same"),
        ("echo epoch 1 >&2; echo slatewise: no clicks >&2; exit 1", "failed", "no clicks"),
        ("kill -9 $$", "failed", "its process was ended by signal 9"),
        ("echo ValueError: hunter2 >&2; exit 1", "failed", "its process ended with status 1: see the log"),
    ],
)
def test_the_outcome_is_recorded(settings, registry, at, script, outcome, detail):
    job = training(settings, registry, script)
    attempt(job, registry, at("2027-01-02T03:00"))
    assert not attempt(job, registry, at("2027-01-02T04:00"))
    assert [(run.outcome, run.detail) for run in registry.runs("train")] == [(outcome, detail)]


def test_a_run_excludes_other_replicas_and_is_tried_once_more_if_cut_short(settings, registry, at):
    other = Registry(settings)
    jobs = [training(settings, registry, "exec sleep 60") for _ in range(3)]
    at("2027-01-02T03:00")
    for job in jobs[:2]:
        thread = threading.Thread(target=attempt, args=(job, registry, clock.now()))
        thread.start()
        wait_for(lambda: [run for run in other.runs("train") if run.outcome == "running"])
        assert not attempt(training(settings, other), other, clock.now() + clock.DAY)
        job.interrupt()
        thread.join()
    assert not attempt(jobs[2], registry, clock.now())
    assert [run.outcome for run in registry.runs("train")] == ["interrupted"] * 2


@pytest.mark.slow
def test_a_trainer_keeps_its_claim_when_its_scheduler_is_killed(settings, registry, at):
    job = training(settings, registry)
    script = (
        "from infra.scheduler import *; from slatewise.settings import load_settings\n"
        "settings = load_settings(); registry = Registry(settings); job = Training(settings, registry)\n"
        "job.command = 'sleep', '60'; attempt(job, registry, 2**62)"
    )
    log = settings.home / "logs" / "log"
    scheduler = Child("scheduler", [sys.executable, "-c", script], log, settings.environment())
    scheduler.start()
    try:
        scheduler.wait_until(lambda: "sleep" in [process.name() for process in scheduler.family()])
        scheduler.family()[0].kill()
        wait_for(lambda: scheduler.pid is None)
        assert not attempt(job, registry, at("2027-01-02T03:01"))
    finally:
        scheduler.stop(grace=0)
    assert attempt(job, registry, clock.now())
    assert [run.outcome for run in registry.runs("train")] == ["promoted", "abandoned"]


def test_replicas_share_each_interval_of_materialization(settings, registry, at):
    one, other = Materialization(settings, registry), Materialization(settings, Registry(settings))
    registry.finish_run(registry.start_run("materialize", one.due(at("2027-01-01T12:00:05"))), "done")
    assert other.due(at("2027-01-01T12:00:59")) is None
    assert other.due(at("2027-01-01T12:01:00")) == clock.now()


@pytest.mark.parametrize("job", [Training, Materialization, Reencoding])
def test_each_job_runs_at_low_priority(settings, registry, monkeypatch, job):
    monkeypatch.setattr("infra.jobs.SLATEWISE", (sys.executable, "-c", "import os; print(os.nice(0))"))
    assert int(subprocess.check_output(job(settings, registry).command)) > os.nice(0)


def test_reencoding_is_due_once_there_is_a_model(settings, registry):
    job = Reencoding(settings, registry)
    assert job.due(clock.now()) is None
    promote(registry)
    assert job.due(clock.now())


@pytest.mark.slow
def test_the_jobs_leave_no_heavy_library_in_the_scheduler(settings, registry):
    script = (
        "from infra.scheduler import *; from slatewise.settings import load_settings; import sys\n"
        "settings = load_settings(); registry = Registry(settings)\n"
        "attempt(Materialization(settings, registry), registry, clock.now())\n"
        "run = registry.start_run('reencode', 1)\n"
        "registry.finish_run(run, *Reencoding(settings, registry).run(run))\n"
        "assert not {'duckdb', 'feast', 'numba', 'polars'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], env=settings.environment(), check=True)
    [materialized], [encoded] = registry.runs("materialize"), registry.runs("reencode")
    assert (materialized.outcome, encoded.outcome, encoded.detail) == ("done", "done", "0 users")
    assert materialized.detail.startswith("events 0, ")


class Failing(Materialization):
    error = SlatewiseError("the store is down")

    def due(self, now):
        return now

    def run(self, run):
        raise self.error


def test_a_library_s_error_stays_out_of_the_registry(settings, registry):
    job = Failing(settings, registry)
    job.error = ValueError("redis://:hunter2@127.0.0.1")
    attempt(job, registry, 1)
    assert registry.runs("materialize")[0].detail == "ValueError: see the log"


def test_metrics_give_the_model_s_age_and_the_last_finished_run(settings, registry, at):
    promote(registry)
    attempt(Failing(settings, registry), registry, at("2027-01-01T12:30"))
    running = registry.start_run("materialize", at("2027-01-01T13:00"))
    metrics = CollectorRegistry()
    metrics.register(RegistryMetrics(registry))
    assert metrics.get_sample_value("slatewise_model_age_seconds") == 3600
    assert metrics.get_sample_value("slatewise_last_run", {"task": "materialize", "outcome": "failed"}) == 1
    assert metrics.get_sample_value("slatewise_last_run_age_seconds", {"task": "materialize"}) == 1800
    registry.finish_run(running, "done")
