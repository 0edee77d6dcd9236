import msgspec
import pytest

from feature_repo.offline.log import Log
from infra.cli import main
from slatewise import clock
from slatewise.events import Click, Impression
from streaming.files import Row
from streaming.importing.importer import import_rows
from tests.conftest import INPUTS
from tests.feature_repo.homes import load, traffic
from tests.streaming.importing.test_importer import counts

T = 1773482400


def check(settings, *messages):
    encoded = map(msgspec.json.encode, messages)
    return import_rows(settings, [Row("", one, one) for one in encoded], check=True)


def joins(settings, *messages):
    return {name: count for name, count in check(settings, *messages)["joins"].items() if count}


def shown(items, at=0, user="u"):
    return {"type": "impression", "user_id": user, "impression_id": "r", "items": items, "timestamp": T + at}


def click(item, at, **rest):
    return {"type": "click", "user_id": "u", "item_id": item, "timestamp": T + at} | rest


def test_the_command_says_why_clicks_join_nothing(settings, capsys):
    file = INPUTS / "faults/clicks-join-nothing.jsonl"
    assert main(["import", "--check", str(file), "--home", str(settings.home)]) == 0
    printed = capsys.readouterr().out
    assert "clicks: 2\n" in printed
    assert (
        "0 of the 2 clicks in the files joined a list\n"
        "  1 did not: the user has no list with that impression_id\n"
        "  1 did not: the item is not in the list\n"
    ) in printed


@pytest.mark.parametrize("few", [0, 50])
def test_each_distinct_click_has_one_outcome(settings, monkeypatch, few):
    monkeypatch.setattr("streaming.importing.joins.FEW_CLICKS", few)
    named = [click(item, at, impression_id="r") for item, at in [("a", 5), ("a", 9999), ("b", 3601)]]
    named += [click("c", 7202, impression_id="r"), click("a", 5, impression_id="r", user_id="other")]
    named.append(click("z", 5, impression_id="r"))
    unnamed = [click("a", 7), click("a", 7), click("a", 3601), click("z", 7)]
    assert joins(settings, shown(["a", "b"]), shown(["c"], 7200), *named, *unnamed) == {
        "joined": 3,
        "too_late": 1,
        "item_not_in_list": 1,
        "unknown_list": 1,
        "no_recent_list": 2,
    }


def test_a_login_joins_clicks_to_a_devices_list(settings):
    events = shown(["a", "b"], user="device"), click("a", 5, impression_id="r"), click("b", 6)
    login = {"type": "identify", "user_id": "u", "anonymous_id": "device", "timestamp": T + 3}
    assert joins(settings, *events) == {"unknown_list": 1, "no_recent_list": 1}
    assert joins(settings, *events, login) == {"joined": 2}


@pytest.mark.slow
def test_clicks_join_stored_lists_as_they_do_in_training(settings):
    events = traffic(0)
    load(settings, [one for one in events if type(one) is Impression])
    found = joins(settings, *(clicks := [one for one in events if type(one) is Click]))
    slates = [slate for _, slate in Log(load(settings, clicks)).slates()]
    assert found["joined"] == sum(len(slate.joined(settings.window)) for slate in slates)
    assert sum(found.values()) == sum(len(slate.clicks) for slate in slates)
    assert found.keys() == {"joined", "unknown_list", "item_not_in_list", "too_late"}


def test_events_that_retention_drops_are_counted(settings):
    today = clock.now() // clock.SECOND - T
    record = {"type": "item", "item_id": "a", "timestamp": 10**9}
    old = [one | {"timestamp": 10**9} for one in (shown(["a"]), click("a", 0))]
    report = check(msgspec.structs.replace(settings, retention_days=30), *old, record, shown(["b"], today))
    assert counts(report) == {"expired": 2, "items": 1, "impressions": 1}
