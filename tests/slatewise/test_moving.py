import os
import socket
import subprocess
import sys

import msgspec
import pytest
from msgspec.structs import replace

from slatewise import clock
from slatewise.disk import locked
from slatewise.errors import SlatewiseError, UsageError
from slatewise.heartbeat import Beat, Heartbeat, read_heartbeats
from slatewise.key import api_key
from slatewise.moving import move_home, unmoved
from slatewise.old_roles import refuse_if_old_roles
from slatewise.registry import Registry
from slatewise.registry.database import Database
from slatewise.storage import Storage, StorageError
from tests.slatewise.registry.test_models import add


@pytest.fixture
def used(settings):
    """A local home with two models, an experiment, a key and a table."""
    registry = Registry(settings)
    add(registry, 2)
    registry.promote("1")
    for _ in range(2):
        registry.start_experiment("2", 0.5)
        registry.stop_experiment()
    registry.start_experiment("2", 0.3)
    Storage(settings).put("tables/t/_delta_log/0.json", b"commit")
    return registry.deployment(), api_key(settings)


@pytest.mark.slow
def test_a_move_that_is_cut_short_holds_replicas_back_and_then_ends_whole(
    used, settings, s3_settings, tmp_path, monkeypatch
):
    replica, put = replace(s3_settings, home=tmp_path / "empty"), Storage.put

    def failing(storage, path, content):
        if path.startswith("tables"):
            raise StorageError("away")
        put(storage, path, content)

    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(Storage, "put", failing)
        move_home(s3_settings)
    with pytest.raises(SlatewiseError, match="not yet wholly in the storage"):
        Registry(replica)
    with pytest.raises(UsageError, match="partly moved"):
        move_home(replace(s3_settings, storage_url=s3_settings.storage_url + "-other"))

    move_home(s3_settings)
    registry = Registry(replica)
    assert (registry.deployment(), api_key(replica)) == used
    assert (registry.folder("2") / "weights").read_text() == "w"
    assert Storage(replica).get("tables/t/_delta_log/0.json") == b"commit"
    registry.stop_experiment()
    assert registry.start_experiment("2", 0.1).id == 4
    assert not unmoved(s3_settings)
    with pytest.raises(UsageError, match="set storage_url"):
        move_home(settings)


@pytest.mark.slow
def test_nothing_moves_under_a_running_role_or_into_a_storage_with_data(used, settings, s3_settings):
    heartbeat = Heartbeat(settings, "stream")
    heartbeat.beat()
    with pytest.raises(SlatewiseError, match="stop them first"):
        move_home(s3_settings)
    heartbeat.close()
    Storage(s3_settings).put("tables/t/_delta_log/0.json", b"another's")
    with pytest.raises(UsageError, match="cannot be merged"):
        move_home(s3_settings)
    move_home(settings)
    assert (Registry(settings).deployment(), api_key(settings)) == used


def test_an_old_role_or_trainer_holds_the_migration_back_only_while_it_lives(settings):
    def beat(host, pid, seconds_ago):
        written = Beat("stream", host, pid, clock.now() - seconds_ago * clock.SECOND, None, {})
        Storage(settings).put("run/stream.beat", msgspec.json.encode(written))

    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        pass
    here = socket.gethostname()
    for alive in (here, os.getpid(), 0), ("elsewhere", 1, 5):
        beat(*alive)
        for opening in refuse_if_old_roles, Registry:
            with pytest.raises(SlatewiseError, match=r"0\.1\.0 is still running.*stream"):
                opening(settings)
    for gone in (here, ended.pid, 0), (here, os.getpid(), 10**6), ("elsewhere", 1, 40):
        beat(*gone)
        refuse_if_old_roles(settings)
    with locked(settings.home / ".training.lock"), pytest.raises(SlatewiseError, match="training"):
        refuse_if_old_roles(settings)
    refuse_if_old_roles(settings)


@pytest.mark.slow
def test_a_database_of_the_first_release_holds_replicas_back_until_its_home_has_moved(s3_settings, tmp_path):
    local = replace(s3_settings, storage_url=None)
    add(Registry(local))
    with Database(local).write() as connection:
        connection.exec_driver_sql("DROP TABLE slatewise_values, slatewise_heartbeats")
        connection.exec_driver_sql("UPDATE slatewise_schema SET version_num = '1'")
    replica = replace(s3_settings, home=tmp_path / "empty")
    assert read_heartbeats(replica) == []
    with pytest.raises(SlatewiseError, match=r"home of release 0\.1\.0 is not yet"):
        Registry(replica)
    move_home(s3_settings)
    assert Registry(replica).promote("1")
