"""Shards in one process, on local processes, and on a real Ray cluster of two nodes."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from polars.testing import assert_frame_equal

from infra.ports import free_ports
from serving.bulk import recommend
from slatewise import shards
from slatewise.errors import SlatewiseError, UsageError
from slatewise.registry import Registry
from slatewise.settings import Settings
from slatewise.shards import map_shards
from slatewise.storage import Storage
from streaming.files import FileOptions, read_rows
from streaming.importing.importer import import_rows
from streaming.simulator import Scenario, simulate
from tests.feature_repo.homes import counts, states
from tests.servers import wait_for
from tests.serving.homes import feed
from tests.trained import CUT, SCENARIO, write_events
from tests.training.ray_cluster import TwoNodes, node_of
from training.dataset import RELATED
from training.evaluate import evaluate
from training.pipeline import train
from training.prepare import prepare

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    with TwoNodes() as nodes:
        yield nodes


@pytest.fixture
def sharded(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 10_000)


@pytest.fixture(scope="module")
def log_on_s3(s3, redis_server, postgres_server, tmp_path_factory):
    """That of `trained`."""
    urls = {"redis_url": redis_server.new_database(), "database_url": postgres_server.new_database()}
    settings = Settings(home=tmp_path_factory.mktemp("home"), denoise_strength=0.0, **urls, **s3.new_prefix())
    feed(settings, *simulate(SCENARIO))
    return settings


@pytest.fixture
def on_ray(cluster, log_on_s3, monkeypatch):
    """With a shard for each node."""
    monkeypatch.setattr(shards, "SHARD_ROWS", SCENARIO.lists * SCENARIO.list_size * 2 // 3)
    yield replace(log_on_s3, ray_address=cluster.address)
    storage = Storage(log_on_s3)
    storage.delete(*(entry.path for entry in storage.list("training")))


def built(settings, folder):
    folder.mkdir()
    prepared = prepare(settings, folder, CUT)
    chunks = prepared.dataset.chunks()
    arrays = [one for chunk in chunks for one in (*chunk.examples, *chunk.outcomes, *chunk[2:])]
    return prepared, [(array.shape, array.tobytes()) for array in arrays]


def test_processes_and_nodes_build_the_training_set_of_one_process(on_ray, tmp_path):
    local = replace(on_ray, ray_address=None)
    one, arrays = built(replace(local, processes=1), tmp_path / "one")
    assert len(one.dataset.files) > 1 and not Storage(local).list("training")
    for name, settings in {"two": replace(local, processes=2), "ray": on_ray}.items():
        other, its_arrays = built(settings, tmp_path / name)
        assert (other.split, other.dataset.schema) == (one.split, one.dataset.schema)
        assert its_arrays == arrays
    chunk = other.dataset.load(0)
    other.dataset.add(chunk.examples, chunk.outcomes, chunk.parts)  # as a task that runs twice does
    other.dataset.put_related(other.related)  # as for sampled lists
    assert other.dataset.related().tobytes() == other.related.tobytes() != b""
    stored = {Path(entry.path).name for entry in Storage(local).list("training")}
    assert stored == {RELATED, *(file.name for file in other.dataset.files[:-1])}


def test_nodes_import_count_and_recommend_as_one_process_does(cluster, settings, tmp_path, monkeypatch):
    file = write_events(tmp_path / "events.jsonl", simulate(Scenario(lists=200, users=30, items=50, days=1)))
    monkeypatch.setattr("feature_repo.offline.event_rows.BATCH_BYTES", file.stat().st_size // 6)
    monkeypatch.setattr("feature_repo.items.recount.TASK_ROWS", 1000)
    monkeypatch.setattr("serving.bulk.SHARD_ROWS", 1500)
    here = replace(settings, processes=1)
    there = replace(settings, home=tmp_path / "there", ray_address=cluster.address)
    on_ray, jobs = shards._on_ray, []
    monkeypatch.setattr(shards, "_on_ray", lambda *job: jobs.append(job) or on_ray(*job))
    for own in here, there:
        import_rows(own, read_rows([file], FileOptions()))
        recommend(own, own.home / "top.parquet")
    assert len(jobs) == 4  # validating, loading, counting and recommending
    assert counts(there) == counts(here) and states(there) == states(here)
    assert_frame_equal(*(pl.read_parquet(own.home / "top.parquet") for own in (here, there)))


def test_the_number_of_shards_changes_no_example_and_no_figure(trained, tmp_path, request):
    settings = replace(trained, processes=1)

    def run(name):
        prepared, _ = built(settings, tmp_path / name)
        examples = np.concatenate([chunk.examples.features for chunk in prepared.dataset.chunks()])
        figures = evaluate(settings, scores=tmp_path / f"{name}.csv")
        return prepared, examples, pl.json_normalize(figures), pl.read_csv(tmp_path / f"{name}.csv")

    whole, examples, figures, scores = run("whole")
    request.getfixturevalue("sharded")
    parted, its_examples, its_figures, its_scores = run("parted")
    assert len(parted.split.shards) > len(whole.split.shards) == 1
    assert parted.split.gate_from == whole.split.gate_from
    assert parted.validation.checks == whole.validation.checks
    assert parted.dataset.schema == whole.dataset.schema
    np.testing.assert_allclose(its_examples, examples, atol=1e-5)
    assert_frame_equal(its_figures, figures, abs_tol=1e-5)
    assert_frame_equal(its_scores, scores, abs_tol=1e-5)


def test_a_sample_of_the_users_reads_only_its_shards(trained, sharded, tmp_path):
    most = SCENARIO.lists * SCENARIO.list_size // 4
    prepared, _ = built(replace(trained, processes=1, max_training_rows=most), tmp_path / "sample")
    assert len(prepared.split.shards) < prepared.split.shards[0][1]
    assert 0.4 * most < sum(map(sum, prepared.dataset.rows)) < 1.8 * most


def test_a_fit_on_ray_survives_a_killed_node_and_is_as_good(on_ray, cluster, trained, tmp_path):
    on_ray = replace(on_ray, epochs=2)
    assert train(on_ray, until=CUT)["promoted"]
    with ThreadPoolExecutor(1) as thread:
        with pytest.MonkeyPatch.context() as patch:  # the nodes have just shown that they can build the set
            patch.setattr(shards, "_on_ray", lambda _, work, own: map(work, own))
            run = thread.submit(train, on_ray, until=CUT, promote=False)
            wait_for(lambda: run.done() or cluster.fitting() == 2, 300)
        assert not run.done(), run.result()
        with cluster.worker_killed():
            assert run.result()["model_version"] == "2"
    assert not Storage(on_ray).list("training")
    # The same log is read several times faster from a folder.
    here = replace(trained, home=shutil.copytree(trained.home, tmp_path / "here"), epochs=2, processes=1)
    assert train(here, until=CUT, promote=False)["model_version"] == "2"
    for version in "12":
        copy = partial(shutil.copytree, Registry(on_ray).folder(version), dirs_exist_ok=True)
        Registry(here).register(copy, Registry(on_ray).facts(version))
    local, *others = (evaluate(here, since=CUT, version=version) for version in "234")
    assert local["auc"] > local["baseline"]["auc"] + 0.02
    for found in others:
        assert found["auc"] == pytest.approx(local["auc"], abs=0.01)
        assert found["log_loss"] == pytest.approx(local["log_loss"], abs=0.005)


def test_the_shards_of_a_killed_node_run_again(cluster, settings, tmp_path):
    (started := tmp_path / "started").mkdir()
    results = map_shards(replace(settings, ray_address=cluster.address), partial(node_of, started), range(6))
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(list, results)
        wait_for(lambda: run.done() or len(list(started.iterdir())) == 2)
        with cluster.worker_killed():
            (started / "go").touch()
            assert run.result() == [(shard, cluster.head) for shard in range(6)]


def test_a_tasks_own_error_and_storage_out_of_reach_are_named(cluster, settings, tmp_path, monkeypatch):
    settings = replace(settings, ray_address=cluster.address)
    with pytest.raises(UsageError, match=r"^there is no shard -1$"):
        list(map_shards(settings, partial(node_of, tmp_path), [-1]))
    monkeypatch.chdir(tmp_path)  # the nodes work in another folder, as if on other machines
    with pytest.raises(SlatewiseError, match="does not reach the storage at elsewhere: set storage_url"):
        list(map_shards(replace(settings, home=Path("elsewhere")), abs, [1]))


def test_a_cluster_that_is_away_and_a_missing_extra_are_named(tmp_path, monkeypatch):
    settings = Settings(home=tmp_path, ray_address=f"127.0.0.1:{free_ports(0)[0]}")
    program = f"from {shards.__name__} import *; from slatewise.settings import load_settings as s\n"
    program += "list(map_shards(s(), abs, [1]))"
    done = subprocess.run([sys.executable, "-c", program], env=settings.environment(), capture_output=True)
    assert b"cannot join the Ray cluster at 127.0.0.1" in done.stderr
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UsageError, match=r"slatewise\[ray\]"):
        list(map_shards(settings, abs, [1]))


def test_building_needs_no_torch():
    program = "import sys, training.pipeline; sys.exit('torch' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", program]) == 0
