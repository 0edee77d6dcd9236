"""Commands on S3, Redis and PostgreSQL, each in an empty folder of its own."""

import json
import shutil
from itertools import count

import pytest
import redis
from deltalake import DeltaTable
from msgspec.structs import replace

from feature_repo.offline.folders import SCHEMAS
from infra.cli import main
from slatewise.key import api_key
from slatewise.settings import PREFIX
from slatewise.storage import Storage

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    folders = count()

    def run(settings, *arguments, home=None, status=0):
        with monkeypatch.context() as patch:
            for name, value in settings.environment().items():
                if name.startswith(PREFIX):
                    patch.setenv(name, value)
            capsys.readouterr()
            found = main([*arguments, "--json", "--home", str(home or tmp_path / f"empty-{next(folders)}")])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return json.loads(printed.out)

    return run


def test_a_home_that_was_moved_and_then_restored_from_a_copy_answers_as_before(
    trained, s3_settings, s3, redis_server, run
):
    def answers(settings, home=None):
        ranked = run(settings, "rank", "u1", "i1", "i2", "i3", "--explore=0", home=home)
        scores = {item["item_id"]: pytest.approx(item["score"], abs=1e-4) for item in ranked["items"]}
        key = run(settings, "key", home=home)["key"]
        return ranked["model_version"], ranked.get("degraded"), scores, key

    def rows_in_redis():
        with redis.Redis.from_url(s3_settings.redis_url) as server:
            return server.keys("*:user:u1")

    home, local = s3_settings.home, replace(s3_settings, storage_url=None, database_url=None)
    shutil.copytree(trained.home, home)
    run(local, "materialize", home=home)
    before, [row] = answers(local, home), rows_in_redis()
    assert (*before[:2], before[3]) == ("1", None, api_key(local))

    run(s3_settings, "materialize", home=home)
    assert (answers(s3_settings), rows_in_redis()) == (before, [row])
    assert not list(home.rglob("*.parquet"))
    storage, tables = Storage(s3_settings), run(s3_settings, "status", status=1)["tables"]
    assert tables.keys() == SCHEMAS.keys()
    assert DeltaTable(tables["impressions"], storage_options=storage.options).count() == 2000

    backup = {entry.path: storage.get(entry.path) for entry in storage.list("")}
    assert run(s3_settings, "user", "u2")["clicks"]
    run(s3_settings, "forget", "u2")
    backup["tables/_forgotten.json"] = storage.get("tables/_forgotten.json")
    restored = replace(s3_settings, redis_url=redis_server.new_database(), **s3.new_prefix())
    for path, content in backup.items():
        Storage(restored).put(path, content)
    run(restored, "materialize", "--all")
    assert answers(restored) == answers(s3_settings)
    assert not run(restored, "user", "u2")["clicks"]
