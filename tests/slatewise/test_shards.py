import os
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from infra.child import is_alive
from slatewise.errors import SlatewiseError, UsageError
from slatewise.settings import Settings
from slatewise.shards import SHARD_ROWS, in_order, map_shards, same_workers, shards_for


def where(offset, shard):
    if shard == "bad":
        raise UsageError("line 7 has no user_id")
    if shard == "fatal":
        os.kill(os.getpid(), signal.SIGKILL)
    return offset + shard, os.getpid()


def hang(folder, _shard):
    (folder / str(os.getpid())).touch()
    time.sleep(60)


def test_the_size_of_the_data_decides_the_shards():
    counts = [len(shards_for(rows)) for rows in (0, SHARD_ROWS, SHARD_ROWS + 1, 5 * SHARD_ROWS, 10**13)]
    assert counts == [1, 1, 2, 8, 4096]
    assert [len(shards_for(size * SHARD_ROWS)) for size in (16, 64, 65)] == [16, 16, 32]
    assert shards_for(11, 10) == [(0, 2), (1, 2)]


def test_jobs_can_share_their_processes(tmp_path):
    settings = Settings(home=tmp_path, processes=2)
    with same_workers(settings):
        found = [one for _ in range(3) for one in map_shards(settings, partial(where, 0), range(4))]
    pids = {pid for _, pid in found}
    assert len(pids) <= 2
    assert not any(map(psutil.pid_exists, pids))


def test_a_single_shard_goes_to_a_worker_if_there_is_something_to_do_meanwhile(tmp_path):
    done, settings = [], Settings(home=tmp_path, processes=2)
    [(_, pid)] = map_shards(settings, partial(where, 0), [1], meanwhile=lambda: done.append(os.getpid()))
    assert done == [os.getpid()] != [pid]


def test_only_a_few_tasks_are_started_ahead():
    started = []
    results = in_order((started.append(n) or n for n in range(100)), str, 4)
    assert (next(results), len(started)) == ("0", 5)
    assert list(results) == list(map(str, range(1, 100)))


@pytest.mark.parametrize(
    ("processes", "shards", "here"), [(2, [1], True), (1, [1, 2], True), (2, range(9), False)]
)
def test_results_come_in_order_and_small_jobs_stay_here(tmp_path, processes, shards, here):
    found = list(map_shards(Settings(home=tmp_path, processes=processes), partial(where, 10), shards))
    assert [value for value, _ in found] == [10 + shard for shard in shards]
    assert {pid == os.getpid() for _, pid in found} == {here}


@pytest.mark.parametrize(
    ("shard", "kind", "text"), [("bad", UsageError, "^line 7 has"), ("fatal", SlatewiseError, "`processes`")]
)
def test_a_failure_is_clear(tmp_path, shard, kind, text):
    with pytest.raises(kind, match=text):
        list(map_shards(Settings(home=tmp_path, processes=2), partial(where, 0), [1, shard, 2]))


def test_workers_die_with_their_parent(tmp_path):
    program = f"""
from {__name__} import *
from pathlib import Path
home = Path({str(tmp_path)!r})
list(map_shards(Settings(home=home, processes=2), partial(hang, home), [1, 2]))
"""
    deadline = time.monotonic() + 50
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as parent:
        while len(files := list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        workers = [psutil.Process(int(file.name)) for file in files]
        parent.kill()
    while any(map(is_alive, workers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(workers) == 2 and not any(map(is_alive, workers))


def test_a_script_needs_no_main_guard(tmp_path):
    (script := tmp_path / "script.py").write_text("""
from slatewise.settings import load_settings
from slatewise.shards import map_shards
print(list(map_shards(load_settings(processes=2), abs, [-1, -2, -3])))
""")
    assert subprocess.check_output([sys.executable, script], text=True, timeout=120) == "[1, 2, 3]\n"
