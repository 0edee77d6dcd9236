"""An example for each rule about actions, clicks that name no list, logins and records of answers."""

import pytest
from msgspec.structs import replace

from feature_repo.materialize import materialize
from feature_repo.offline.log import Log
from feature_repo.online import open_online
from feature_repo.users.ingest import Ingest
from slatewise import clock, records
from slatewise.clock import DAY, HOUR, MINUTE, SECOND
from slatewise.events import Action, Answer, Click, Identify, UserRecord
from slatewise.state import MAX_ACTIONS, MAX_LISTS
from tests.feature_repo.homes import START, action_counts, click, counts, item, load, shown, states, versions
from tests.feature_repo.users.test_ingest import before_first
from tests.trained import write_events
from training.replay import requests


def act(user, name, item_id, at, **optional):
    return Action(user, name, START + at, item_id, **optional)


def login(user, device, at):
    return Identify(user, device, START + at)


def slates(settings, *events):
    Log(settings).append(events)
    return {slate.impression_id: slate for _, slate in Log(settings).slates()}


def credits(found):
    return {key: [action.action for action in slate.actions] for key, slate in found.items()}


def lists(settings, user):
    return [slate.impression_id for slate in open_online(settings).read_owner(user).state.lists]


def clicks(state):
    return [(one.impression_id, one.item_id) for one in state.clicks]


def test_an_action_is_credited_to_the_list_that_it_names_clicked_or_not(settings):
    events = [shown("u", "named", "ab"), shown("u", "clicked", "abz"), click("u", "clicked", "z")]
    events += [
        act("u", name, one, 30 * DAY, impression_id="named") for name, one in (("like", "a"), ("hate", "z"))
    ]
    events.append(act("u", "cart", "z", HOUR, impression_id="named"))
    assert credits(slates(settings, *events)) == {"named": ["like"], "clicked": []}


def test_an_action_that_names_none_is_credited_to_the_newest_click_within_the_days(settings):
    events = [shown("u", "old", "a"), click("u", "old", "a", 0), shown("u", "new", "a", DAY)]
    events += [act("u", "click", "a", DAY), shown("u", "unclicked", "a", 2 * DAY)]
    times = {"early": -1, "first": DAY - 1, "at_once": DAY, "last": 8 * DAY, "late": 8 * DAY + 1}
    events += [act("u", name, "a", at) for name, at in times.items()]
    assert credits(slates(settings, *events)) == {
        "old": ["first"],
        "new": ["at_once", "last"],
        "unclicked": [],
    }
    Ingest(settings).write(events)
    assert set(states(settings)["u"].actions) == {"click", *times}


def test_equal_actions_are_one_unless_an_event_id_tells_them_apart(settings):
    bought = act("u", "purchase", "a", MINUTE, revenue=2.0)
    events = [shown("u", "r", "a"), act("u", "click", "a", 0), bought, bought, replace(bought, event_id="2")]
    assert slates(load(settings, events), bought)["r"].revenue() == {"a": 4.0}
    assert len(states(settings)["u"].actions["purchase"]) == 2
    assert action_counts(settings) == [("a", START + MINUTE, "purchase", 2)]


def test_revenue_on_a_repeat_of_a_click_counts_once_from_when_it_came(settings):
    repeats = [
        Click("u", "r", START + at, "a", paid) for at, paid in ((1, 0), (2, 3.0), (DAY, 9.0), (2 * DAY, 9.0))
    ]
    slate = slates(settings, shown("u", "r", "ab"), *repeats, Click("u", "r", START + DAY, "b", 5.0))["r"]
    assert slate.joined(HOUR) == {"a": START + 1}
    assert [(one.action, one.timestamp, one.revenue) for one in slate.actions] == [
        ("click", START + DAY, 9.0)
    ]


def test_a_click_with_no_name_joins_the_newest_list_that_holds_the_item(each_store):
    ingest = Ingest(each_store)
    ingest.write([shown("u", key, "ab", at) for key, at in (("z", 0), ("p", 5), ("q", 5), ("later", 11))])
    ingest.write([shown("u", "without", "c", 9)])
    [joined] = ingest.write([act("u", "click", "a", 10), act("u", "click", "c", HOUR + 10)])
    assert (joined.impression_id, joined.item_id, joined.context) == ("q", "a", ["b"])
    assert [one.impression_id for one in states(each_store)["u"].actions["click"]] == ["q", ""]
    assert ingest.online.dirty_count() == 0


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("lists_between", [0, MAX_LISTS])
def test_the_window_runs_from_when_the_item_came_into_view(settings, named, lists_between):
    events = [shown("u", "feed", "ab"), shown("u", "feed", "ac", 61 * MINUTE)]
    events += [shown("u", f"other-{n}", "z", SECOND + n) for n in range(lists_between)]
    at = 61 * MINUTE + 2 * SECOND
    later = [click("u", "feed", one, at) if named else act("u", "click", one, at) for one in "ac"]
    load(settings, events, [*later, act("u", "purchase", "c", DAY)])
    assert slates(settings)["feed"].joined(HOUR) == {"c": START + at}
    assert credits(slates(settings))["feed"] == ["purchase"]
    assert clicks(states(settings)["u"]) == [("feed", "c")]
    assert [row for row in counts(settings) if row[-1]] == [("c", START + 61 * MINUTE, 1, 1)]


def test_a_late_list_takes_a_click_and_what_was_credited_to_it(settings):
    events = [shown("u", "old", "ab"), act("u", "click", "a", MINUTE), act("u", "purchase", "a", DAY)]
    load(settings, events, [shown("u", "late", "ca", SECOND)])
    assert credits(slates(settings)) == {"old": [], "late": ["purchase"]}
    assert clicks(states(settings)["u"]) == [("late", "a")]
    assert counts(settings)[:2] == [("a", START, 2, 0), ("a", START + MINUTE, 0, 1)]


def test_hundreds_of_views_do_not_push_out_a_purchase(settings):
    Ingest(settings).write([act("u", "purchase", "a", 0), *(act("u", "view", "b", n) for n in range(1, 500))])
    kept = states(settings)["u"].actions
    assert (len(kept["purchase"]), len(kept["view"])) == (1, MAX_ACTIONS - 1)
    assert kept["view"][-1].timestamp == START + 499


def test_a_login_merges_at_once_and_joins_clicks_across_it(each_store):
    ingest = Ingest(each_store)
    ingest.write(
        [shown("phone", "before", "ab"), act("phone", "view", "b", 1), click("ann", "before", "a", 9)]
    )
    ingest.write([login("ann", "phone", 5)])
    ingest.write([shown("phone", "after", "c", 10), act("ann", "click", "b", 11)])
    state = ingest.online.read_owner("phone").state
    assert state == states(each_store)["ann"]
    assert clicks(state) == [("before", "a"), ("before", "b")]
    assert (lists(each_store, "ann"), set(state.actions)) == (["before", "after"], {"view", "click"})
    assert ingest.rebuild() == 1 and states(each_store)["ann"] == state
    ingest.write([login("ann", "phone", 5), login("ann", "phone", 20)])
    assert ingest.online.dirty_count() == 0


def test_features_see_the_merged_history_from_the_login_on_and_lists_keep_their_id(settings):
    events = [shown("phone", "p1", "a", 1), shown("ann", "a1", "a", 2), shown("phone", "p2", "a", 3)]
    Log(settings).append(
        [*events, login("ann", "phone", 4), shown("ann", "a2", "a", 4), shown("phone", "p3", "a", 5)]
    )
    seen = [
        (user, [one.impression_id for one in state.lists])
        for user, state, _ in requests(Log(settings), HOUR, 0, None)
    ]
    assert seen == [("ann", keys) for keys in ([], [], ["p1"], ["p1", "a1", "p2"], ["p1", "a1", "p2", "a2"])]
    assert [user for user, _ in Log(settings).slates()] == ["ann"] * 2 + ["phone"] * 3


@pytest.mark.parametrize("logins_first", [True, False])
def test_a_shared_device_changes_hands_and_two_accounts_never_merge(settings, logins_first):
    events = [shown("kiosk", f"k{at}", "a", at) for at in (0, 4, 5, 6)] + [shown("ann", "own", "a", 9)]
    logins = [login("ann", "kiosk", 2), login("bob", "kiosk", 5), login("bob", "ann", 7)]
    ingest = Ingest(settings)
    for event in logins + events if logins_first else events + logins[::-1]:
        ingest.write([event])
    ingest.rebuild()
    assert lists(settings, "ann") == ["k0", "k4", "own"]
    assert lists(settings, "bob") == lists(settings, "kiosk") == ["k5", "k6"]


@pytest.mark.parametrize("raced", ["phone", "ann"])
def test_an_event_that_races_a_login_reaches_the_account(each_store, raced):
    worker, other = Ingest(each_store), Ingest(each_store)
    worker.write([shown("phone", "first", "a")])
    before_first(worker.online, "write", lambda: other.write([shown(raced, "second", "a", 1)]))
    worker.write([login("ann", "phone", 5)])
    assert lists(each_store, "phone") == ["first", "second"]


def test_a_rebuild_that_overtakes_a_login_still_gives_the_account_its_history(settings):
    worker = Ingest(settings)
    worker.write([shown("phone", "first", "a")])
    worker.online.mark_dirty(["phone"])
    before_first(worker, "_link", Ingest(settings).rebuild)
    worker.write([login("ann", "phone", 5)])
    worker.rebuild()
    assert lists(settings, "ann") == ["first"]


def test_an_answer_completes_its_list_and_touches_no_row(settings):
    fields = [{"price": 1}, {"price": 2}, {}]
    answer = Answer("u", "r", START - 9, list("abc"), fields, {"query": "q"}, "search", "7")
    Ingest(settings).write([answer, replace(answer, impression_id="never shown")])
    assert states(settings) == {}
    later = [
        act("u", "view", "a", -9),
        shown("u", "next", "a", 1),
        replace(shown("u", "r", "b"), surface="own"),
    ]
    found = slates(settings, *later)
    slate = found["r"]
    assert list(found) == ["next", "r"]
    assert (slate.answer, slate.item_fields, slate.fields) == (answer, [{"price": 2}], {"query": "q"})
    assert (slate.surface, slate.model_version) == ("own", "7")
    seen = [
        (list(state.actions), list(state.lists)) for _, state, _ in requests(Log(settings), HOUR, 0, None)
    ]
    assert seen[0] == ([], []) and [(one.answer, one.fields) for one in seen[1][1]] == [(None, {})]
    assert Log(settings).last_timestamp(START) == START - 9


def test_ranks_and_ordered_survive_the_merging_of_messages(settings):
    first, second = replace(shown("u", "r", "a"), ranks=[7]), replace(shown("u", "r", "ba", 1), ordered=False)
    slate = slates(settings, first, second, replace(shown("u", "r", "c", 2), ranks=[3]))["r"]
    assert (slate.items, slate.ranks, slate.ordered) == (["a", "b", "c"], [7, 0, 3], False)


def test_retention_takes_actions_back_and_keeps_logins(settings):
    now = clock.now() - START
    events = [login("ann", "phone", now - 9 * DAY), act("phone", "view", "a", now - 9 * DAY)]
    load(
        settings,
        [*events, Answer("phone", "r", START + now - 9 * DAY, ["a"]), act("phone", "cart", "a", now)],
    )
    materialize(replace(settings, retention_days=3), feast=False)
    assert list(states(settings)["ann"].actions) == ["cart"]
    assert [row[2] for row in action_counts(settings)] == ["cart"]
    assert sorted(Log(settings).query("SELECT kind FROM log")) == [("action",), ("identify",)]


@pytest.mark.parametrize("batches", [["za"], ["zaz"], ["z", "a", "z"]])
def test_of_records_that_tie_the_later_arrival_wins_and_a_repeat_keeps_its_first(settings, batches):
    def both(value):
        return item("i", city=value), UserRecord("u", timestamp=START, fields={"city": value})

    load(settings, *([record for value in batch for record in both(value)] for batch in batches))
    assert records.attributes(states(settings)["u"].stamps) == {"city": "a"}
    assert [row[3] for row in versions(settings)] == ['{"city":"a"}']
    Log(settings).append([*both("z"), shown("u", "r", "i", 1)])
    assert [records.attributes(one.state.stamps) for one in requests(Log(settings), HOUR, 0, None)] == [
        {"city": "a"}
    ]


@pytest.mark.slow
def test_the_commands_import_ties_in_order_and_show_actions_and_logins(cli, tmp_path):
    at = {"user_id": "ann", "timestamp": "2026-03-01T00:00:00Z"}
    events = [at | {"type": "user", "fields": {"floor": floor}} for floor in (5, 9, 1, 9)]
    events += [at | {"type": "identify", "anonymous_id": "phone"}]
    events += [at | {"type": "action", "action": "purchase", "item_id": "a", "revenue": 2.5}]
    cli("import", write_events(tmp_path / "events.jsonl", events))
    found = cli("user", "phone")
    assert (found["account"], found["fields"]) == ("ann", {"floor": 1})
    assert [login["user_id"] for login in found["logins"]] == ["ann"]
    assert [(one["action"], one["item_id"], one["revenue"]) for one in found["actions"]] == [
        ("purchase", "a", 2.5)
    ]
