"""A lost online store is noticed and rebuilt, and homes on one Redis database leave each other alone."""

import shutil

import pytest
import redis
from msgspec import msgpack
from msgspec.structs import replace

from feature_repo import publish
from feature_repo.forget import forget
from feature_repo.materialize import materialize
from feature_repo.online import StoreUnavailable, open_online
from feature_repo.online.backend import ViewRow
from feature_repo.users import ingest
from feature_repo.users.ingest import Ingest
from feature_repo.views.items import VIEWS
from serving.scorer import Scorer
from slatewise.api import RankRequest
from tests.feature_repo.homes import click, item, load, shown, states, traffic
from tests.feature_repo.test_online import wipe

pytestmark = pytest.mark.slow
EVENTS = [item("a", kind="hat"), shown("ann", "r", "ab"), click("ann", "r", "a"), shown("bob", "r", "ab")]


def items(settings):
    rows, _ = open_online(settings).changes("item_attributes", VIEWS["item_attributes"].schema)
    return rows.drop_nulls("fields").rows()


def test_a_wiped_store_is_lost_until_the_next_materialization_whatever_is_written(each_store):
    assert not open_online(each_store).lost()
    materialize(load(each_store, EVENTS))
    before = states(each_store), items(each_store)
    assert before[1] and not open_online(each_store).lost()
    wipe(each_store)
    assert open_online(each_store).lost()
    Ingest(each_store).write(EVENTS[-1:])
    assert open_online(each_store).lost()
    assert materialize(each_store)["users_rebuilt"] == 2
    assert (states(each_store), items(each_store), open_online(each_store).lost()) == (*before, False)


def test_a_redis_that_comes_back_from_an_old_snapshot_is_rebuilt(settings, redis_url):
    settings, server = replace(settings, redis_url=redis_url), redis.Redis.from_url(redis_url)
    load(settings, EVENTS[:2])
    snapshot = {key: server.dump(key) for key in server.scan_iter()}
    before = states(load(settings, EVENTS[2:]))
    assert materialize(settings)["users_rebuilt"] == 0
    server.flushdb()
    for key, value in snapshot.items():
        server.restore(key, 0, value)
    assert states(settings) != before
    materialize(settings)
    assert states(settings) == before and not open_online(settings).lost()


def test_writing_everything_again_empties_the_row_of_an_item_that_the_tables_lack(settings):
    materialize(load(settings, EVENTS))
    before, stray = items(settings), msgpack.encode({"item_id": "z", "available": True, "fields": "{}"})
    open_online(settings).write_view("item_attributes", [ViewRow(msgpack.encode({"item_id": "z"}), 0, stray)])
    materialize(settings, everything=True)
    assert items(settings) == before


def test_attributes_are_written_when_they_change_and_wait_for_a_run_with_feast(settings):
    materialize(load(settings, EVENTS))
    Ingest(settings).write([shown("cy", "r", "ab")])
    report = materialize(settings)
    assert (report["item_attributes"], report["item_click_rates"]) == (0, 2)
    Ingest(settings).write([item("a", 1, kind="cap")])
    for _ in range(2):
        materialize(settings, feast=False)
    assert [fields for *_, fields in items(settings)] == ['{"kind":"hat"}']
    assert materialize(settings)["item_attributes"] == 1
    assert [fields for *_, fields in items(settings)] == ['{"kind":"cap"}']


def test_a_store_wiped_during_its_rebuild_stays_lost(settings, monkeypatch):
    wipe(load(settings, EVENTS))
    monkeypatch.setattr(publish, "_rebuild_dirty", lambda *_: wipe(settings))
    with pytest.raises(StoreUnavailable, match="emptied"):
        materialize(settings)
    assert open_online(settings).lost()


def test_each_change_of_store_is_noticed(settings, redis_url):
    on_redis, before = replace(settings, redis_url=redis_url), states(load(settings, EVENTS))
    assert open_online(on_redis).lost()
    materialize(on_redis)
    assert states(on_redis) == before and not (settings.home / "online").exists()
    Ingest(settings).write([shown("cy", "r", "ab")])
    assert open_online(on_redis).lost()
    materialize(on_redis)
    assert states(on_redis).keys() == {"ann", "bob", "cy"}


def test_answers_are_degraded_and_status_says_so_until_it_is_rebuilt(trained, settings, cli):
    shutil.copytree(trained.home, settings.home)
    home = replace(trained, home=settings.home, explore_share=0)
    request = RankRequest(next(user for user, state in states(home).items() if state.clicks), ["i1", "i2"])
    scorer = Scorer(home)
    assert not scorer.rank(request).degraded
    wipe(home)
    assert scorer.rank(request).degraded and Scorer(home).rank(request).degraded
    assert any("degraded" in problem for problem in cli("status", status=1)["problems"])
    assert "degraded" in cli("user", request.user_id, status=1)
    materialize(home)
    scorer.refresh()
    assert not scorer.rank(request).degraded
    assert not any("degraded" in problem for problem in cli("status", status=1)["problems"])


def test_another_home_and_a_copy_on_the_same_redis_do_no_harm(settings, other, redis_url, tmp_path):
    home, other = (replace(one, redis_url=redis_url) for one in (settings, other))
    before = states(load(home, EVENTS))
    copy = replace(home, home=shutil.copytree(home.home, tmp_path / "copy"))
    for neighbour in other, copy:
        Ingest(neighbour).write([shown("ann", "theirs", "c")])
        materialize(neighbour, everything=True)
        forget(neighbour, "bob")
    assert (states(home), open_online(home).lost()) == (before, False)


def test_a_rebuild_in_shards_gives_the_same_rows(settings, monkeypatch):
    home = replace(settings, processes=1)
    before = states(load(home, traffic(0, users=[f"u{n}" for n in range(12)])))
    wipe(home)
    monkeypatch.setattr(publish, "SHARD_USERS", 3)
    assert (materialize(home)["users_rebuilt"], states(home)) == (12, before)


def test_encoding_in_shards_reaches_every_user(trained, settings, monkeypatch):
    home = replace(trained, home=shutil.copytree(trained.home, settings.home), processes=1)
    users = [user for user, state in states(home).items() if state.clicks]
    monkeypatch.setattr(ingest, "SHARD_USERS", 20)
    assert Ingest(home).encode(users, keep=False) == len(users) > 20
