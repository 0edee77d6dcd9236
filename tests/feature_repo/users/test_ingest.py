import random

import pytest

from feature_repo.materialize import materialize
from feature_repo.offline.log import Log
from feature_repo.online.seal import MAX_HEAD
from feature_repo.online.store import BATCH
from feature_repo.users.ingest import Ingest
from slatewise.clock import DAY, HOUR, SECOND
from slatewise.events import Identify
from slatewise.state import MAX_LISTS
from slatewise.storage import StorageError
from tests.feature_repo.homes import (
    START,
    click,
    contents,
    counts,
    load,
    plain_counts,
    shown,
    states,
    traffic,
)
from tests.feature_repo.test_online import wipe

FULL = [shown("ann", f"r{n}", "ab", n * DAY) for n in range(MAX_LISTS + 1)]


def before_first(owner, method, action):
    """Run `action` once, as if the caller were paused just before `method`."""
    original = getattr(owner, method)

    def paused(*arguments, **named):
        setattr(owner, method, original)
        action()
        return original(*arguments, **named)

    setattr(owner, method, paused)


def clicked(settings, user="ann"):
    return [(click.impression_id, click.item_id) for click in states(settings)[user].clicks]


def test_a_click_joins_in_either_order_and_is_reported_once(each_store):
    ingest = Ingest(each_store)
    assert ingest.write([click("ann", "r", "b")]) == []
    [joined] = ingest.write([shown("ann", "r", "abc")])
    assert (joined.position, joined.context, joined.context_positions) == (2, ["a", "c"], [1, 3])
    assert ingest.write([click("ann", "r", "b")]) == []


def test_a_worker_paused_between_read_and_write_loses_nothing(each_store):
    paused, other = Ingest(each_store), Ingest(each_store)
    other.write([shown("ann", "r", "abc")])
    before_first(paused.online, "write", lambda: other.write([click("ann", "r", "b")]))
    paused.write([click("ann", "r", "a")])
    assert clicked(each_store) == [("r", "a"), ("r", "b")]


def test_a_row_that_changes_between_the_reads_of_its_head_and_body_loses_nothing(each_store):
    paused, other = Ingest(each_store), Ingest(each_store)
    other.write(FULL)
    read, at = paused.online.snapshot, MAX_LISTS * DAY + SECOND

    def overtaken(users=(), *, bodies=True):
        if users and bodies:
            paused.online.snapshot = read
            other.write([click("ann", f"r{MAX_LISTS}", "b", at)])
        return read(users, bodies=bodies)

    paused.online.snapshot = overtaken
    [joined] = paused.write([click("ann", f"r{MAX_LISTS}", "a", at)])
    assert (joined.item_id, [item for _, item in clicked(each_store)]) == ("a", ["a", "b"])


def test_new_lists_and_clicks_leave_the_body_alone_until_the_head_is_full(each_store):
    ingest, bodies = Ingest(each_store), set()
    ingest.write(FULL)
    for n in range(MAX_HEAD // 2 + 1):
        assert len(bodies) <= 1
        at = (100 + n) * DAY
        ingest.write([shown("ann", f"new{n}", "ab", at), click("ann", f"new{n}", "b", at + SECOND)])
        bodies.add(ingest.online.snapshot(["ann"]).stored["ann"].body)
        state = states(each_store)["ann"]
        assert (len(state.lists), state.lists[-1].impression_id) == (MAX_LISTS, f"new{n}")
    assert len(bodies) == 2


def test_a_click_for_a_list_that_was_let_go_is_rebuilt_from_the_log(each_store):
    ingest = Ingest(each_store)
    ingest.write(FULL)
    ingest.write([click("ann", "r0", "a")])
    assert (clicked(each_store), ingest.online.dirty_count()) == ([], 1)
    assert (ingest.rebuild(), ingest.rebuild()) == (1, 0)
    assert (clicked(each_store), ingest.online.dirty_count()) == ([("r0", "a")], 0)


def test_many_users_share_one_reading_of_the_log_and_only_the_overtaken_stay_dirty(each_store):
    ingest, users = Ingest(each_store), [f"u{n}" for n in range(2 * BATCH + 1)]
    ingest.write([shown(user, "r", [user]) for user in users] + [Identify("u1", "u2", START)])
    folded = states(each_store)
    Log(each_store).append([click(user, "r", user) for user in users[3:]])
    ingest.online.mark_dirty([*users, "stranger"])
    before_first(ingest.online, "write", lambda: Ingest(each_store).write([click("u0", "r", "u0")]))
    assert ingest.rebuild(most=3 * BATCH) == len(users)
    assert (ingest.online.dirty("", 9), ingest.online.read(["u2"])[0].account) == (["u0"], "u1")
    assert ingest.rebuild() == 1
    rebuilt = states(each_store)
    assert all([one.item_id for one in rebuilt[user].clicks] == [user] for user in ["u0", *users[3:]])
    assert rebuilt["u1"] == folded["u1"]


def test_an_endless_feed_needs_no_rebuild_until_an_old_list_goes_on(settings):
    ingest = Ingest(settings)
    for n in range(3 * MAX_LISTS):
        ingest.write([click("ann", f"r{n}", "a", n * SECOND + 1)])
        ingest.write([shown("ann", f"r{n}", "ab", n * SECOND)])
    folded = states(settings)
    assert ingest.online.dirty_count() == 0
    ingest.write([shown("ann", "r0", "ab", 99 * SECOND)])
    assert (ingest.rebuild(), states(settings)) == (1, folded)


def test_a_rebuild_overtaken_by_an_event_is_refused_and_stays_dirty(each_store):
    ingest = Ingest(each_store)
    ingest.write([shown("ann", "r", "ab")])
    ingest.online.mark_dirty(["ann"])
    before_first(ingest.online, "write", lambda: Ingest(each_store).write([click("ann", "r", "a")]))
    assert ingest.rebuild() == 0
    assert (clicked(each_store), ingest.online.dirty_count()) == ([("r", "a")], 1)


@pytest.mark.slow
def test_a_batch_overtaken_by_a_materialization_is_rebuilt(settings):
    ingest = Ingest(load(settings, [shown("ann", f"r{n}", "ab", n * HOUR) for n in range(MAX_LISTS + 1)]))
    before_first(ingest, "_fold", lambda: materialize(settings, feast=False))
    ingest.write([click("ann", "r0", "a", 9 * DAY)])
    ingest.rebuild()
    assert states(settings)["ann"].waiting == []


def test_nothing_is_folded_that_the_log_did_not_take(settings):
    ingest = Ingest(settings)
    (settings.home / "tables").mkdir(parents=True)
    (settings.home / "tables/_landing").write_text("a file in the folder's place")
    with pytest.raises(StorageError):
        ingest.write([shown("ann", "r", "ab")])
    assert states(settings) == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("each_store", "seed"), [("sqlite", 0), ("sqlite", 2), ("redis", 1)], indirect=["each_store"]
)
def test_any_order_repetition_and_batching_equals_a_clean_load(each_store, other, seed, monkeypatch):
    monkeypatch.setattr("feature_repo.items.counting.DAILY_CAP", 5 if seed else 999)
    events, chance = traffic(seed), random.Random(seed)
    expected = contents(load(other, events))
    assert seed or counts(other) == plain_counts(other)
    assert {len(state.lists) for state in expected["states"].values()} == {MAX_LISTS}

    stream = events + chance.sample(events, 60)
    chance.shuffle(stream)
    workers = Ingest(each_store), Ingest(each_store)
    while stream:
        size = chance.choice([1, 3, 40])
        chance.choice(workers).write(stream[:size])
        del stream[:size]
        if chance.random() < 0.15:
            materialize(each_store, feast=False)
        if chance.random() < 0.1:
            workers[0].rebuild()
    materialize(each_store, feast=False)
    assert contents(each_store) == expected
    assert Log(each_store).fingerprint() == Log(other).fingerprint()


@pytest.mark.slow
def test_a_wiped_store_is_rebuilt_while_a_worker_writes(each_store, other):
    events, late = traffic(0), [shown("ann", "late", "ab", 9 * DAY)]
    worker = Ingest(load(each_store, events))
    wipe(each_store)
    before_first(worker.online, "write", lambda: materialize(each_store, everything=True, feast=False))
    worker.write(late)
    assert states(each_store) == states(load(other, events + late))
