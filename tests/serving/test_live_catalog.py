"""Item records take effect from the stream, by patches that give what a catalogue built whole would."""

import shutil
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from feature_repo.items import recent
from feature_repo.materialize import materialize
from feature_repo.online import open_online
from feature_repo.users.ingest import Ingest
from serving import field_index
from serving.field_index import Columns, FieldIndex, ItemFields
from serving.filter import conditions
from serving.scorer import Scorer
from serving.snapshot import Snapshots
from slatewise import clock
from slatewise.api import Range
from slatewise.events import ItemRecord
from tests.servers import Redis
from tests.serving.homes import ask, backtest_scores, feed, ids, item, scores, stream, visit


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=pytest.mark.slow)])
def home(request, settings, tmp_path):
    settings = replace(settings, explore_share=0)
    if request.param == "sqlite":
        yield settings
    else:
        with Redis(tmp_path / "redis") as redis:
            yield replace(settings, redis_url=redis.url)


def test_records_count_before_during_and_after_their_materialization(home):
    feed(
        home,
        item("a", stock=1),
        item("b", stock=1, color="red"),
        item("c", stock=1),
        item("d", False, stock=1),
    )
    scorer, online = Scorer(home, warm=True), open_online(home)

    def check(one):
        assert set(ids(ask(one))) == {"b", "c", "d", "new"}
        assert ids(ask(one, items=["a", "b"], pin={"a": 1})) == ["b"]
        assert set(ids(ask(one, filter={"stock": {"min": 1}}))) == {"c", "d", "new"}
        assert ids(ask(one, filter={"color": "red"})) == ["b"]
        assert ids(ask(one, filter={"size": 9})) == ["new"]

    stream(home, item("a", False), item("b", stock=0), item("d", True), item("new", stock=2, size=9))
    stream(
        home, item("c", False) | {"timestamp": (now := clock.now()) - 1}, item("c", True) | {"timestamp": now}
    )
    assert "a" in ids(ask(scorer))
    scorer.follow_stream()
    check(scorer), check(Scorer(home))
    materialize(home, feast=False)
    check(scorer), check(Scorer(home))
    scorer.refresh()
    check(scorer)
    assert len(online.view_changes(recent.VIEW, 0, 10)[0]) == 1
    assert not scorer._snapshots.current.catalog.records.edits


def test_the_tables_have_the_last_word(settings, monkeypatch):
    feed(settings, item("a"), item("b"))
    scorer, now = Scorer(replace(settings, explore_share=0)), clock.now()
    stream(
        settings, item("a", False) | {"timestamp": now}, item("b", False) | {"timestamp": now + clock.MINUTE}
    )
    scorer.follow_stream()
    assert ids(ask(scorer)) == ["b"]
    monkeypatch.setattr(clock, "now", lambda real=clock.now: real() + clock.MINUTE)
    scorer.follow_stream()
    assert ids(ask(scorer)) == []
    Ingest(settings, "a correction").write([ItemRecord("a", True, timestamp=now)])
    materialize(settings, feast=False)
    scorer.refresh()
    assert ids(ask(scorer)) == ["a"]


def test_in_a_flood_of_records_withdrawals_still_count_at_once(settings, monkeypatch):
    monkeypatch.setattr(recent, "MAX_ITEMS", 2)
    feed(settings, item("old"))
    scorer = Scorer(replace(settings, explore_share=0))
    stream(settings, *map(item, "abcd"), item("old", False))
    scorer.follow_stream()
    assert ids(ask(scorer)) == ["a", "b"]
    materialize(settings, feast=False)
    scorer.refresh()
    assert ids(ask(scorer)) == ["a", "b", "c", "d"]


def test_rows_stay_and_a_catalogue_says_which_have_changed(settings):
    feed(settings, item("m", price=1), item("n", price=1), item("o"))
    snapshots = Snapshots(settings, warm=True)
    first = snapshots.current.catalog
    purchase = {
        "type": "action",
        "action": "purchase",
        "user_id": "u",
        "item_id": "b",
        "timestamp": "2026-01-01",
    }
    feed(settings, item("a", price=3), item("n", price=2), item("o", False), purchase)
    snapshots.refresh()
    later = snapshots.current.catalog
    assert (first.ids, later.ids) == (list("mno"), list("mnoab"))
    assert (first.rows(["a", "o"]).tolist(), first.available[2], later.available[2]) == ([-1, 2], True, False)
    assert later.fields(later.changed_since(first)) == [{"price": 2}, {"price": 3}, {}]
    assert (later.chosen.tolist(), sorted(later.least_shown)) == ([0, 0, 0, 0, 1, 0], [0, 1, 2, 3, 4])


some_fields = st.dictionaries(
    st.sampled_from("pq"), st.integers(0, 2) | st.lists(st.integers(0, 2), max_size=2)
)


@given(
    st.lists(some_fields, max_size=5), st.lists(st.dictionaries(st.integers(0, 7), some_fields, max_size=3))
)
def test_a_patched_index_equals_one_built_whole(fields, patches):
    index = FieldIndex(Columns.read(enumerate(fields)), len(fields) + 1)
    for patch in patches:
        fields += [{}] * (max(patch, default=-1) + 1 - len(fields))
        fields = [patch.get(row, own) for row, own in enumerate(fields)]
        with mock.patch.object(field_index, "MAX_PATCHED", 4):
            index = index.patched(
                np.array(sorted(patch), int), map(patch.get, sorted(patch)), len(fields) + 1
            )
        whole, rows = (
            FieldIndex(Columns.read(enumerate(fields)), len(fields) + 1),
            np.arange(len(fields))[::-1],
        )
        for wanted in {"p": 1}, {"p": Range(not_=[0, 2]), "q": Range(min=1)}, {"q": Range(not_=1)}:
            met = whole.matching(wanted := conditions(wanted, 0))
            assert index.matching(wanted).tolist() == met.tolist()
            assert (
                ItemFields(index, np.append(rows, -1)).matching(wanted).tolist() == met[[*rows, -1]].tolist()
            )


@pytest.mark.slow
def test_the_model_scores_and_finds_what_the_stream_brought_as_the_backtest_does(
    trained, tmp_path, monkeypatch
):
    home = shutil.copytree(trained.home, tmp_path / "copy")
    home = replace(trained, home=home, explore_share=0, store_deadline_ms=10_000)
    feed(home, *(item(f"filler{n}", price=500 + n) for n in range(600)))
    # An edited item's counts move to its new attributes when the minute ends, so this starts with a minute.
    ahead = -clock.now() % clock.MINUTE
    monkeypatch.setattr(clock, "now", lambda real=clock.now: real() + ahead)
    records, served, logged, start = [], {}, [], clock.now()
    scorer = Scorer(home, warm=True, record=records.append)
    before = scores(ask(scorer, user_id="nobody", items=["i1", "i2", "new"]))
    catalog = scorer._snapshots.current.catalog
    [fields] = catalog.fields(catalog.rows(ids(ask(scorer, user_id="nobody", k=1))))  # the best item's

    for number, edits in enumerate([[item("i1", price=900), item("new", **fields)], [item("i2", price=1)]]):
        stream(home, *edits)
        scorer.refresh()
        for asked in {"items": ["i1", "i2", "new"]}, {"k": 10, "exclude": [f"i{n}" for n in range(200)]}:
            response = ask(scorer, user_id=f"new{number}{len(asked)}", **asked)
            served |= {(response.impression_id, one.item_id): one.score for one in response.items}
            logged += (
                records[-1],
                *visit(records[-1].user_id, response.impression_id, clock.now(), ids(response)),
            )
            assert "new" in ids(response)
    after = scores(ask(scorer, user_id="nobody", items=["i1", "i2", "new"]))
    assert all(after[one] != pytest.approx(before[one], abs=1e-4) for one in after)
    materialize(home, feast=False)
    scorer.refresh()
    assert scores(ask(scorer, user_id="nobody", items=["i1", "i2", "new"])) == pytest.approx(after, abs=1e-6)
    feed(home, *logged)
    assert served == pytest.approx(backtest_scores(home, start, tmp_path), abs=1e-5)
