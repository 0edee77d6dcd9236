"""Two replicas with the same settings and no folder in common."""

import zipfile

import pytest
from msgspec.structs import replace

from infra.ports import free_ports
from infra.status import role_status, status
from serving.archive import write_archive
from slatewise.errors import SlatewiseError, UsageError
from slatewise.heartbeat import Heartbeat, read_heartbeats
from slatewise.key import api_key
from slatewise.registry import Registry
from slatewise.settings import load_settings
from slatewise.storage import Storage, StorageError
from streaming.importing.rejects import Rejects, erase_rejects
from tests.servers import wait_for
from tests.slatewise.registry.test_models import add

pytestmark = pytest.mark.slow


@pytest.fixture
def other(s3_settings, tmp_path):
    return replace(s3_settings, home=tmp_path / "other")


def away(settings):
    return replace(settings, storage_endpoint=f"http://127.0.0.1:{free_ports(0)[0]}")


def test_they_agree_on_a_key_that_is_not_in_the_bucket(s3_settings, other):
    assert api_key(s3_settings) == api_key(other)
    assert Storage(other).list("") == []


def test_a_bundle_is_fetched_verified_and_then_needs_no_storage(s3_settings, other):
    add(Registry(s3_settings), 2)
    weights = Registry(other).folder("1") / "weights"
    weights.write_text("a damaged cache")
    assert (Registry(other).folder("1") / "weights").read_text() == "w"
    assert Registry(away(other)).folder("1") == weights.parent
    with pytest.raises(StorageError):
        Registry(away(other)).folder("2")

    Storage(other).put("models/1/weights", b"changed")
    for use in Registry(other).promote, Registry(s3_settings).folder:
        with pytest.raises(SlatewiseError, match="model 1 is damaged: s3://"):
            use("1")
    Registry(replace(other, keep_models=1)).prune()
    assert [entry.path for entry in Storage(other).list("models")] == ["models/2/weights"]


def test_one_erases_the_rows_that_the_other_refused(s3_settings, other):
    with Rejects(s3_settings) as rejects:
        for user in "ab":
            rejects.add("line", "no type", f'{{"user_id": "{user}"}}'.encode())
        path = rejects.keep().removeprefix(Storage(other).uri(""))
    assert [erase_rejects(other, "a") for _ in range(2)] == [1, 0]
    assert Storage(other).get(path).count(b"\n") == 1


def test_status_sees_the_other_s_roles_and_a_storage_that_is_away(s3_settings, other):
    def problems(settings):
        return {problem.partition(":")[0] for problem in status(settings).problems}

    heartbeat = Heartbeat(s3_settings, "serve")
    heartbeat.beat(rank_url="there")
    wait_for(lambda: read_heartbeats(other), 10)
    assert status(other).rank_url == "there" and role_status(other, "serve").healthy
    assert "storage" in problems(away(other)) - problems(other)
    no_database = replace(s3_settings, database_url=f"postgresql://me@127.0.0.1:{free_ports(0)[0]}/x")
    assert role_status(no_database, "serve").healthy
    heartbeat.close()
    assert read_heartbeats(other) == []


def test_an_archive_names_the_storage_and_holds_no_home_or_key(s3_settings, tmp_path):
    write_archive(s3_settings, tmp_path / "a.mar")
    origin = zipfile.ZipFile(tmp_path / "a.mar").read("origin.json").decode()
    assert s3_settings.storage_url in origin and s3_settings.storage_endpoint in origin
    assert s3_settings.storage_secret_key not in origin and "SLATEWISE_HOME" not in origin


def test_a_missing_bucket_does_not_pass_for_an_empty_one(s3_settings):
    storage = Storage(replace(s3_settings, storage_url="s3://mistyped"))
    for call in storage.get, storage.list:
        with pytest.raises(StorageError, match="NoSuchBucket"):
            call("x")


def test_storage_without_redis_and_postgresql_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("SLATEWISE_STORAGE_URL", "s3://bucket")
    with pytest.raises(UsageError, match="needs redis_url, and PostgreSQL"):
        load_settings(tmp_path)
