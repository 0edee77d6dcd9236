"""The online store as release 0.1.0 left it. `tests/test_released.py` migrates a whole home."""

import shutil
import sqlite3
import struct
from contextlib import closing

import pytest
import redis
from msgspec.structs import replace

from feature_repo.online import open_online
from feature_repo.online.migration import migrate_online
from feature_repo.online.sqlite_rows import sqlite_file
from tests.feature_repo.homes import load, states
from tests.feature_repo.test_online import wipe
from tests.feature_repo.test_publish import EVENTS
from tests.test_released import RELEASED

pytestmark = pytest.mark.slow


def feast_key(project, **values):
    texts = [text.encode() for text in (*values, *values.values())]
    return (
        struct.pack("<I", len(values)) + b"".join(struct.pack("<II", 2, len(t)) + t for t in texts) + project
    )


def test_sqlite_is_rebuilt_with_no_old_row_left_and_closed_to_old_writers(settings):
    expected, file = states(load(settings, EVENTS)), sqlite_file(settings)
    wipe(settings)
    shutil.copytree(RELEASED / "0.1.0/home/online", file.parent)
    assert b"context_positions" in file.read_bytes()
    for _ in range(2):
        migrate_online(settings)
        assert (states(settings), open_online(settings).lost()) == (expected, False)
    assert b"context_positions" not in b"".join(path.read_bytes() for path in file.parent.iterdir())
    with closing(sqlite3.connect(file)) as db:
        assert dict(db.execute("SELECT * FROM marks"))["format"] == "2"


def test_redis_loses_the_old_keys_and_no_others(settings, redis_url):
    expected, client = states(load(settings, EVENTS)), redis.Redis.from_url(redis_url)
    old = [feast_key(b"slatewise", user_id="ann"), feast_key(b"slatewise", field="kind", value="hat")]
    others = [feast_key(b"myslatewise", user_id="ann"), b"session:slatewise"]
    for key in *old, *others:
        client.hset(key, "cell", "value")
    client.zadd("slatewise:unsettled", {"ann": 0})
    client.hset("slatewise:marks", mapping={"format": 1, "fence": "before"})
    home = replace(settings, redis_url=redis_url)
    migrate_online(home)
    assert (states(home), client.exists(*old, "slatewise:unsettled"), client.exists(*others)) == (
        expected,
        0,
        2,
    )
    written = client.hgetall("slatewise:marks")
    assert written[b"format"] == b"2" and written[b"fence"] != b"before"
