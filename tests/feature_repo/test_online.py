import shutil

import numpy as np
import polars as pl
import pytest
import redis
from msgspec import msgpack
from msgspec.structs import replace

from feature_repo.online import StoreUnavailable, UserRow, open_online
from feature_repo.online.backend import ViewRow, position
from infra.ports import free_ports
from slatewise.errors import SlatewiseError, UsageError
from slatewise.events import Impression, UserRecord
from tests.feature_repo.homes import START, click, shown


def row(*items):
    made = UserRow(vectors=np.arange(len(items) * 40, dtype=np.float32).reshape(-1, 40), model_version="3")
    events = [
        shown("u", "r", items),
        click("u", "lost", "a"),
        UserRecord("u", timestamp=START, fields={"n": 1, "long": 10 ** len(items[-1])}),
    ]
    made.state.fold([*events, *(click("u", "r", name) for name in items)], 10**9)
    return made


def put(online, user, new, dirty=None):
    assert online.write(online.snapshot([user]), {user: new}, {user: dirty}) == []


def wipe(settings):
    if settings.redis_url:
        redis.Redis.from_url(settings.redis_url).flushdb()
    else:
        shutil.rmtree(settings.home / "online")


def test_rows_come_back_as_written_whatever_the_id(each_store):
    online, users = open_online(each_store), ["7", "007", "format", "ü/*'\"\0 x", "=", "x" * 256]
    for user in users:
        put(online, user, row("a", user))
    *found, stranger = online.read([*users, "stranger"])
    for user, stored in zip(users, found, strict=True):
        assert (stored.state, stored.model_version) == (row("a", user).state, "3")
        np.testing.assert_array_equal(stored.vectors, row("a", user).vectors)
    assert stranger == UserRow()
    assert sorted(online.users()) == sorted(users)


@pytest.mark.parametrize("fields", [None, [{"size": 1}, {"size": 2, "tags": ["x"]}, {}]])
def test_a_request_reads_the_fields_that_a_clicked_item_was_shown_with(settings, fields):
    online, made = open_online(settings), UserRow()
    made.state.fold(
        [Impression("u", "r", START, list("abc"), [1, 2, 3], fields), click("u", "r", "b")], 10**9
    )
    put(online, "u", made)
    [stored], [original] = online.read_for_request("u")[0].state.clicks, made.state.clicks
    assert stored.clicked_fields == original.clicked_fields == (fields and fields[1])


@pytest.mark.parametrize("meanwhile", ["write", "recreate", "wipe", "epoch", "mark_dirty"])
def test_a_write_from_a_stale_read_is_refused(each_store, meanwhile):
    slow, fast = open_online(each_store), open_online(each_store)
    put(slow, "u", row("a"))
    stale = slow.snapshot(["u"])
    if meanwhile == "epoch":
        fast.new_epoch()
    elif meanwhile == "mark_dirty":
        fast.mark_dirty(["u"])
    else:
        if meanwhile == "recreate":
            put(fast, "u", UserRow(), dirty=False)
            assert (list(fast.users()), fast.snapshot(["u"]).stored["u"]) == ([], (b"", b"", b""))
        if meanwhile == "wipe":
            wipe(each_store)
        put(fast, "u", row("a"))
    assert slow.write(stale, {"u": row("b")}, {}) == ["u"]
    assert fast.read(["u"])[0].state == row("a").state


def test_one_refusal_leaves_the_rest_of_a_batch_and_the_dirty_set_alone(each_store):
    online = open_online(each_store)
    stale = online.snapshot(["u", "v", "w"])
    put(online, "u", row("a"))
    assert online.write(stale, dict.fromkeys("uvw", row("b")), dict.fromkeys("uvw", True)) == ["u"]
    first, second = sorted("vw", key=position)
    assert (online.dirty("", 9), online.dirty(position(first), 9)) == ([first, second], [second])
    assert online.dirty_count() == 2
    put(online, "v", row("c"))
    put(online, "w", row("c"), dirty=False)
    assert online.dirty("", 9) == ["v"]


def test_a_later_format_is_refused(each_store):
    online = open_online(each_store)
    online.update_header(format="3")
    for use in lambda: online.read(["u"]), online.new_epoch:
        with pytest.raises(SlatewiseError, match="the online store has format 3"):
            use()


def test_reading_makes_no_file(settings):
    assert (open_online(settings).read(["u"]), open_online(settings).dirty_count()) == ([UserRow()], 0)
    assert not settings.home.exists()


def test_errors_do_not_quote_the_password(settings):
    [port] = free_ports(0)
    with pytest.raises(StoreUnavailable) as down:
        open_online(replace(settings, redis_url=f"redis://:hunter2@127.0.0.1:{port}"), 0.5).read(["u"])
    with pytest.raises(UsageError) as malformed:
        open_online(replace(settings, redis_url="redis://:hunter2/x@127.0.0.1"))
    assert "hunter2" not in f"{down.value}{malformed.value}"


def test_a_views_changes_are_read_once_and_an_older_row_replaces_none(each_store):
    online, schema = open_online(each_store), pl.Schema({"n": pl.Int64})

    def write(*rows):
        online.write_view("v", [ViewRow(key, at, msgpack.encode({"n": n})) for key, at, n in rows])

    write(*((b"%d" % n, START, n) for n in range(2500)))
    everything, cursor = online.changes("v", schema)
    assert everything["n"].to_list() == list(range(2500))
    write((b"1", START - 1, -1), (b"2", START + 1, 2), (b"3", START, -3), (b"2", START, -2))
    changed, cursor = online.changes("v", schema, cursor)
    assert (changed["n"].to_list(), online.changes("v", schema, cursor)[0].height) == ([-3], 0)
    wipe(each_store)
    write((b"1", START, 7))
    assert online.changes("v", schema, cursor)[0]["n"].to_list() == [7]
