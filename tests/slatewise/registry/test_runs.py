import sys

import pytest

from slatewise.locks import lock
from slatewise.registry import Registry, runs
from tests.slatewise.registry.processes import spawn


def outcomes(registry):
    return [(run.due, run.outcome) for run in registry.runs("train")]


def test_a_due_time_is_claimed_once_and_a_job_runs_once_at_a_time(registry, deployed):
    replica = Registry(deployed)
    run = registry.start_run("train", 1)
    assert replica.start_run("train", 1) is None
    assert replica.start_run("train", 2) is None
    replica.finish_run(replica.start_run("materialize", 1), "done")
    assert outcomes(replica) == [(1, "running")]
    registry.finish_run(run, "failed", "no clicks")
    assert replica.start_run("train", 1) is None
    replica.finish_run(replica.start_run("train", 2), "done")
    assert outcomes(registry) == [(2, "done"), (1, "failed")]
    assert registry.runs("train")[1].detail == "no clicks"


def test_history_is_bounded_for_each_job(registry, monkeypatch):
    monkeypatch.setattr(runs, "RUNS_KEPT", 3)
    for job, due in ("train", 0), *(("materialize", due) for due in range(5)):
        registry.finish_run(registry.start_run(job, due), "done")
    assert [run.due for run in registry.runs("materialize", 100)] == [4, 3, 2]
    assert outcomes(registry) == [(0, "done")]


@pytest.mark.slow
def test_a_run_blocks_the_job_for_as_long_as_its_process_or_that_ones_child_lives(registry, deployed):
    code = f"""
import subprocess
registry = Registry(settings)
lock = registry.lock_of(registry.start_run("train", 1))
subprocess.run([{sys.executable!r}, "-uc", "print('training'); open(0).read()"], pass_fds=[lock])
"""
    with spawn(deployed, code) as scheduler:
        assert scheduler.stdout.readline() == "training\n"
        scheduler.kill()
        scheduler.wait()
        assert registry.start_run("train", 2) is None
        scheduler.communicate()
    with lock(deployed, "job-train"):
        pass  # waits for the child's end
    assert outcomes(registry) == [(1, "abandoned")]
    registry.finish_run(registry.start_run("train", 2), "done")
