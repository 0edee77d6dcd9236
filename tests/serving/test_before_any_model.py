"""Sources, filters and the selector, which work alike with and without a model."""

import os
import signal
import sqlite3
import time

import pytest
from msgspec.structs import replace

from serving.scorer import Scorer
from serving.user_row import RowReader
from slatewise import clock
from slatewise.api import InvalidRequest, parse_request
from slatewise.key import api_key
from slatewise.settings import Settings
from tests.servers import Redis, wait_for
from tests.serving.homes import ask, feed, ids, item, scores, visit


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    settings = Settings(home=tmp_path_factory.mktemp("shop"), explore_share=0)
    shown = ["hit", "gone", "fair", "unlisted", "flop"]
    clicks = [shown[: 4 - number % 4] for number in range(40)]
    feed(
        settings,
        item("hit", category="shoes", tags=["red", "sale"], price=20, new=True),
        item("gone", False, category="shoes"),
        item("fair", category="hats", tags=["red"], price=7.0),
        item("flop", category="shoes", price=99.5, note="a 'rare' value; %"),
        *(item(number, category="filler") for number in range(30)),
        *(event for n, some in enumerate(clicks) for event in visit(n, "r", "2026-01-01", shown, some)),
    )
    return settings


@pytest.fixture(scope="module")
def scorer(shop):
    return Scorer(shop)


def test_items_are_ranked_by_smoothed_click_rate(scorer):
    response = ask(scorer, items=["flop", "gone", "fair", "hit", "stranger", "hit"])
    assert response.model_version is None
    assert ids(response) == ["hit", "fair", "stranger", "flop"]
    overall = (100 + 3) / (200 + 3 / 0.05)
    assert scores(response)["stranger"] == pytest.approx(overall)
    assert scores(response)["hit"] == pytest.approx((40 + 3) / (40 + 3 / overall))


def test_the_catalogue_is_what_has_a_record(scorer):
    assert len(ask(scorer).items) == 10
    assert set(ids(ask(scorer, k=100))) == {"hit", "fair", "flop", *map(str, range(30))}
    assert ask(scorer, items=[]).items == []


def test_an_empty_home_answers(settings):
    assert ids(ask(Scorer(settings), items=[7, "7", "007"], explore=0)) == ["7", "007"]
    assert ask(Scorer(settings), filter={"a": 1}, explore=0.5).items == []


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"category": ["shoes"]}, ["hit", "flop"]),
        ({"category": ["shoes", "hats"], "tags": "red"}, ["hit", "fair"]),
        ({"tags": ["sale"]}, ["hit"]),
        ({"note": "a 'rare' value; %"}, ["flop"]),
        ({"price": ["7", 20.0]}, ["hit", "fair"]),
        ({"price": {"min": 20}}, ["hit", "flop"]),
        ({"price": {"min": 0, "max": 20}}, ["hit", "fair"]),
        ({"new": True}, ["hit"]),
        ({"new": 1}, []),
        ({"category": "Shoes"}, []),
        ({"category": []}, []),
    ],
)
def test_filters_apply_before_the_cut(scorer, conditions, expected):
    assert ids(ask(scorer, filter=conditions, k=2)) == expected
    assert ids(ask(scorer, filter=conditions, items=["flop", "gone", "fair", "hit", "stranger"])) == expected


def test_exclude_applies_before_the_cut(scorer):
    assert ids(ask(scorer, exclude=["hit", "stranger"], k=1)) == ["fair"]
    assert ids(ask(scorer, items=["hit", 1, "flop"], exclude=["hit", "1"], k=1)) == ["flop"]


def test_bids_change_the_order_and_not_the_scores(scorer):
    response = ask(scorer, items=[{"item_id": "hit", "bid": 0}, {"item_id": "flop", "bid": 1}])
    assert ids(response) == ["flop", "hit"]
    assert scores(response) == scores(ask(scorer, items=["hit", "flop"]))


def test_exploration_marks_little_shown_items(scorer):
    response = ask(scorer, k=2, explore=0.5, filter={"category": ["shoes", "hats", "filler"]})
    assert [(one.item_id.isdigit(), one.explored) for one in response.items] == [(False, False), (True, True)]
    assert not any(one.explored for one in ask(scorer).items)


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"items": [{"item_id": "a", "bid": 1}, "b"]}, "items.bid"),
        ({"items": [{"item_id": "a", "bid": -1}]}, r"items\[0\].bid"),
        ({"items": [{"bid": 1}]}, "item_id"),
        ({"items": list(range(5001))}, "items"),
        ({"items": ["a", ""]}, "items"),
        ({"items": ["é" * 129]}, "items"),
        ({"user_id": "u" * 257}, "user_id"),
        ({"user_id": 1.5}, "user_id"),
        ({"exclude": [""]}, "exclude"),
        ({"k": 0}, "k"),
        ({"filter": {"a": [0] * 5001}}, "filter"),
        ({"filter": {"a": {"over": 1}}}, "filter"),
        ({"filters": {}}, "filters"),
        ({"fields": {"a": {"b": 1}}}, "fields"),
        ({"surface": "s" * 6_000_000}, "request: larger"),
    ],
)
def test_a_bad_request_names_its_field(scorer, body, field):
    with pytest.raises(InvalidRequest, match=field):
        ask(scorer, **body)


@pytest.mark.parametrize("raw", [b"{", b"\xff", b'{"user_id": "\xff"}', b"[]", b'{"x":' + b"[" * 100_000])
def test_what_is_not_a_json_object_is_refused(raw):
    with pytest.raises(InvalidRequest, match="request"):
        parse_request(raw)


@pytest.mark.slow
def test_a_refresh_follows_materialization_and_records_dated_ahead(settings, monkeypatch):
    feed(settings, item("a"), item("b"))
    scorer, soon = Scorer(replace(settings, explore_share=0)), clock.now() + 5 * clock.MINUTE
    feed(settings, item("a", False), item("c", kind="new"), item("b", False) | {"timestamp": soon})
    assert ids(ask(scorer)) == ["a", "b"]
    scorer.refresh()
    assert (ids(ask(scorer)), ids(ask(scorer, filter={"kind": "new"}))) == (["b", "c"], ["c"])
    monkeypatch.setattr(clock, "now", lambda: soon)
    scorer.refresh()
    assert ids(ask(scorer)) == ["c"]


def test_the_rank_command_takes_the_keys_of_a_request(shop, cli, settings):
    settings.home.symlink_to(shop.home)

    def ranked(*arguments):
        return [one["item_id"] for one in cli("rank", "u", *arguments, "--explore", 0)["items"]]

    assert ranked("--filter", "category=hats", "--filter", "category=shoes", "--exclude", "fair") == [
        "hit",
        "flop",
    ]
    assert ranked("--filter", "price=99.50") == ranked("--filter", 'price={"min": 50}') == ["flop"]
    assert ranked("hit", "flop", "--bid", "hit=0", "--bid", "flop=2", "-k", 1) == ["flop"]
    assert "items.bid" in cli("rank", "u", "hit", "flop", "--bid", "hit=1", status=2)


def test_the_key_is_made_once_and_for_its_owner_alone(settings, cli):
    assert cli("key")["key"] == api_key(settings) != api_key(Settings(home=settings.home / "other"))
    assert (settings.home / "api-key").stat().st_mode & 0o777 == 0o600
    assert api_key(replace(settings, api_key="k" * 16)) == "k" * 16


def assert_gives_up_in_time(history):
    started = time.monotonic()
    assert [history.read("u")[1] for _ in range(200)] == [True] * 200
    assert time.monotonic() - started < 10  # each waiting out its deadline would take 20 s


@pytest.mark.slow
def test_a_paused_or_dead_redis_is_not_waited_for(settings, tmp_path):
    with Redis(tmp_path / "redis") as redis:
        history = RowReader(replace(settings, redis_url=redis.url))
        wait_for(lambda: not history.read("u")[1])
        os.kill(redis.child.pid, signal.SIGSTOP)
        assert_gives_up_in_time(history)
        os.kill(redis.child.pid, signal.SIGCONT)
        wait_for(lambda: not history.read("u")[1])
        redis.kill()
        assert_gives_up_in_time(history)


@pytest.mark.slow
def test_a_locked_sqlite_is_not_waited_for(settings):
    feed(settings, *visit("u", "r", "2026-01-01", ["a"], ["a"]))
    copy = replace(settings, home=settings.home / "copy")  # no connection of this process holds it open
    (copy.home / "online").mkdir(parents=True)
    lock = sqlite3.connect(copy.home / "online/online.db")
    sqlite3.connect(settings.home / "online/online.db").backup(lock)
    lock.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
    history = RowReader(copy)
    assert_gives_up_in_time(history)
    lock.close()
    assert len(wait_for(lambda: history.read("u")[0].state.clicks)) == 1
