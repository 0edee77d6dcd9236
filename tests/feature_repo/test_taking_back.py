import pytest

from feature_repo.items.counts import Counts
from feature_repo.materialize import materialize
from feature_repo.offline.folders import open_offline
from feature_repo.offline.imports import update_import
from feature_repo.offline.log import Log
from feature_repo.offline.sources import Sources
from slatewise.clock import DAY, HOUR, to_iso
from slatewise.records import attributes
from tests.feature_repo.homes import START, contents, item, load, shown, states, versions
from tests.trained import write_events
from training.replay import requests

pytestmark = pytest.mark.slow


def impression(user, items, at=0):
    return {
        "type": "impression",
        "user_id": user,
        "impression_id": "r",
        "timestamp": START + at,
        "items": items,
    }


def price(value):
    return {"type": "item", "item_id": "a", "timestamp": START, "fields": {"price": value}}


def test_an_undone_import_leaves_what_the_stream_or_another_import_also_brought(
    settings, other, cli, tmp_path
):
    streamed, good = shown("ann", "r", "ab"), [impression("bob", ["a"]), price(1)]
    bad = [
        impression("ann", ["a", "b"]),
        impression("ann", ["c"], 1),
        impression("cy", ["a"]),
        *good,
        price(2),
    ]
    bad.append({"type": "identify", "user_id": "ann", "anonymous_id": "bob", "timestamp": START})
    load(settings, [streamed])
    for name, events in ("bad", bad), ("good", good):
        cli("import", write_events(tmp_path / f"{name}.jsonl", events))
    assert versions(settings)[0][3] == '{"price":2}'
    assert cli("imports", "undo", 1) == {"import_id": "1", "events_removed": 4}
    assert cli("imports", "undo", 1)["events_removed"] == 0
    assert "no import '3'" in cli("imports", "undo", 3, status=2)
    listed = cli("imports")["imports"]
    assert [(one["id"], one["state"], one["files"]) for one in listed] == [
        ("1", "undone", [str(tmp_path / "bad.jsonl")]),
        ("2", "done", [str(tmp_path / "good.jsonl")]),
    ]
    record = item("a", price=1)
    assert contents(settings) == contents(load(other, [streamed, shown("bob", "r", "a"), record]))
    assert cli("import", tmp_path / "bad.jsonl")["impressions"] == 1


def test_undoing_a_repeated_import_rebuilds_only_a_user_whose_tied_records_change_places(
    settings, cli, tmp_path
):
    def plan(user, name):
        return {"type": "user", "user_id": user, "timestamp": START, "fields": {"plan": name}}

    repeated = [impression("ann", ["a"]), plan("ann", "free"), plan("bob", "free")]
    for number, events in enumerate([repeated, [plan("bob", "paid")], repeated]):
        cli("import", write_events(tmp_path / f"{number}.jsonl", events))
    assert attributes(states(settings)["bob"].stamps) == {"plan": "paid"}
    update_import(open_offline(settings), "1", undone=True)
    assert materialize(settings, feast=False)["users_rebuilt"] == 1
    assert attributes(states(settings)["bob"].stamps) == {"plan": "free"}


def test_a_discarded_period_stops_counting_until_it_is_restored(settings, cli):
    log = Log(load(settings, [shown("ann", f"r{day}", "a", day * DAY) for day in range(4)]))

    def counting():
        lists = [slate.impression_id for _, slate in log.slates()]
        assert lists == [slate.impression_id for *_, slate in requests(log, HOUR, None, None)]
        assert Counts(settings).between(START, START + 9 * DAY)["count"].sum() == len(lists)
        return lists

    def discard(first, last, *more):
        before = log.fingerprint(), Sources(settings).manifest().revision
        found = cli("discard", "--since", to_iso(START + first * DAY), "--until", START + last * DAY, *more)
        assert log.fingerprint() != before[0] and Sources(settings).manifest().revision != before[1]
        return [(one["since"][8:10], one["until"][8:10]) for one in found["discarded"]]

    assert (discard(1, 2), counting()) == ([("02", "03")], ["r0", "r2", "r3"])
    assert (discard(2, 4), counting()) == ([("02", "05")], ["r0"])
    assert (discard(2, 3, "--restore"), counting()) == ([("02", "03"), ("04", "05")], ["r0", "r2"])
    assert len(cli("discard")["discarded"]) == 2
    assert "a later --until" in cli("discard", "--since", START, "--until", START, status=2)
