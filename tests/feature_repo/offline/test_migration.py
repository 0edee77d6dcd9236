"""The migration of a home of release 0.1.0. `tests/test_released.py` checks its model's scores."""

import fcntl
import json
import shutil
import signal
import subprocess
import sys
from itertools import count

import polars as pl
import pytest

from feature_repo.offline import format_1
from feature_repo.offline.event_rows import EVENT, decode
from feature_repo.offline.log import Log
from feature_repo.offline.migration import migrate
from feature_repo.offline.tombstones import Tombstones
from feature_repo.online import open_online
from feature_repo.users.ingest import Ingest
from slatewise import clock
from slatewise.disk import locked
from slatewise.errors import SlatewiseError
from slatewise.events import UserRecord
from slatewise.key import api_key
from slatewise.registry import Registry
from slatewise.slate import canonical
from tests.feature_repo.homes import counts, plain_counts, shown, states, versions
from tests.test_released import RELEASED

pytestmark = pytest.mark.slow
HOME = RELEASED / "0.1.0/home"


def old_part(path, *events):
    rows = [
        (one["type"], one.get("item_id") or one["user_id"], one["timestamp"], json.dumps(one))
        for one in events
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(rows, ["kind", "id", "timestamp", "event"], orient="row").write_parquet(path)


def old_events(home):
    parts = home.glob("offline/**/log/*/*.parquet")
    return sorted({canonical(decode(event)) for part in parts for event in pl.read_parquet(part)["event"]})


def events(settings):
    return sorted(
        canonical(decode(row)) for (row,) in Log(settings).query(f"SELECT {EVENT} FROM log ORDER BY 1")
    )


def impression(user):
    own = {"user_id": user, "impression_id": "r", "timestamp": 9}
    return {"type": "impression", "items": ["i1"], "positions": [1], **own}


@pytest.mark.parametrize("place", ["sqlite", "s3"])
def test_a_home_is_migrated_whole_also_when_each_step_is_cut_short(place, settings, request, monkeypatch):
    own = request.getfixturevalue("s3_settings") if place == "s3" else settings
    shutil.copytree(HOME, own.home)
    old_part(own.home / "offline/log/fresh/fresh-1.parquet", impression("not yet materialized"))
    old_part(own.home / "offline/commit/log/1970-01-01/part-1.parquet", impression("half committed"))
    expected, key = old_events(own.home), api_key(settings)
    monkeypatch.setattr(format_1, "STEP_BYTES", 0)
    monkeypatch.setattr("feature_repo.items.counting.DAILY_CAP", 999)
    for owner, name, call in (
        (Log, "append", 2),
        (format_1, "migrate_online", 1),
        (format_1, "write_whole", 1),
    ):
        calls, step = count(1), getattr(owner, name)

        def killed(*arguments, calls=calls, call=call, step=step):
            if next(calls) == call:
                raise KeyboardInterrupt
            return step(*arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(owner, name, killed)
            migrate(own)
        assert (own.home / "offline/log/fresh").is_file()  # 0.1.0 makes this folder before every write
    assert events(own) == expected
    assert counts(own) == plain_counts(own)
    assert not list(own.home.glob("offline/**/*.parquet"))
    assert Tombstones(own).covers(shown("u3", "r", "a"))
    assert Tombstones(own).covers(UserRecord("u3", timestamp=clock.now(), sequence=0, fields={"age": 40}))
    assert (Registry(own).deployment().serving, api_key(own)) == ("1", key)
    assert {"u0", "not yet materialized", "half committed"} < states(own).keys()
    assert open_online(own).read(["u0"])[0].model_version == "1"


KILLED = """
import os, signal, sys
from feature_repo.offline import log, migration, tables
from slatewise.settings import load_settings
owner, name = {"append": (log.Log, "append"), "commit": (tables.Table, "commit")}[sys.argv[1]]
step = getattr(owner, name)
setattr(owner, name, lambda *arguments: (step(*arguments), os.kill(os.getpid(), signal.SIGKILL)))
migration.migrate(load_settings())
"""


def test_a_killed_migration_resumes(settings, monkeypatch):
    shutil.copytree(HOME, settings.home)
    expected = old_events(settings.home)
    for after in "append", "commit":
        status = subprocess.call([sys.executable, "-c", KILLED, after], env=settings.environment())
        assert status == -signal.SIGKILL
    monkeypatch.setattr("feature_repo.items.counting.DAILY_CAP", 999)
    assert events(settings) == expected
    assert counts(settings) == plain_counts(settings)
    assert open_online(settings).read(["u0"])[0].model_version == "1"


def test_it_refuses_while_the_old_release_works_and_changes_nothing(settings):
    shutil.copytree(HOME, settings.home)
    for held in "offline/materialize.lock", ".training.lock":
        with (
            locked(settings.home / held, fcntl.LOCK_EX),
            pytest.raises(SlatewiseError, match="still running"),
        ):
            Ingest(settings)
    assert not (settings.home / "tables").exists() and not (settings.home / "offline/log/fresh").exists()


def test_records_that_tie_keep_the_values_that_the_old_release_showed(settings, monkeypatch):
    monkeypatch.setattr(format_1, "migrate_online", lambda _: None)
    tied = [{"a": 2, "b": 1}, {"a": 1, "b": 2}]
    records = [{"type": "item", "item_id": "i", "timestamp": 5, "fields": fields} for fields in tied]
    old_part(settings.home / "offline/log/items/part-1.parquet", *records)
    (settings.home / "offline/format").write_text("1\n")
    assert versions(settings) == [("i", 5, True, '{"a":2,"b":2}')]


def test_stored_names_and_text_are_respelt(settings):
    shutil.copytree(HOME, settings.home)
    fields = {"unitPrice": "Le\u0301on"}
    listed = impression("respelt") | {"fields": fields, "item_fields": [fields], "surface": "Search"}
    record = {"type": "item", "item_id": "respelt", "timestamp": 9, "fields": fields}
    old_part(settings.home / "offline/log/fresh/fresh-1.parquet", listed, record)
    stored = {one["type"]: one for one in map(json.loads, events(settings)) if "respelt" in one.values()}
    listed, record = stored["impression"], stored["item"]
    assert listed["fields"] == listed["item_fields"][0] == record["fields"] == {"unitprice": "L\u00e9on"}
    assert listed["surface"] == "search"
