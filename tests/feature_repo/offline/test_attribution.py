import copy
import random
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from feature_repo.materialize import materialize, update_tables
from feature_repo.offline.buckets import bucket
from feature_repo.offline.log import Log
from feature_repo.online import open_online
from feature_repo.users.ingest import Ingest
from slatewise.clock import HOUR, MINUTE
from slatewise.events import Action, Answer, Click, Identify, Impression, UserRecord
from slatewise.locks import lock
from slatewise.settings import Settings
from slatewise.state import UserState
from tests.feature_repo.homes import START, action_counts, counts, table
from tests.feature_repo.reference import Reference
from training.replay import requests

STEP = 20 * MINUTE
IDS = ["ann", "ann", "bob", "phone", "phone", "kiosk"]


@pytest.fixture(scope="module", autouse=True)
def _some_devices_are_crowded():
    with patch("feature_repo.offline.attribution.FEW_PERIODS", 1):
        yield


def shop(chance, split_lists=True):
    """Few ids, items and instants, so that events tie, compete for clicks and cross logins."""
    steps = chance.choice([6, 30])

    def at():
        return START + chance.randrange(steps) * STEP

    events = [Identify("ann", "phone", at()) for _ in range(chance.randint(1, 2))]
    events += [Identify(chance.choice(IDS[:3]), "kiosk", at()) for _ in range(chance.randrange(5))]
    if chance.random() < 0.4:
        events.append(Identify(chance.choice(IDS), chance.choice(IDS), at()))
    for number in range(24):
        user, key, start = chance.choice(IDS), f"r{number}", at()
        for delay in chance.choice([[0], [0], [0], [0, STEP], [0, 5 * STEP], []]):
            sender = chance.choice([user] * 5 + IDS) if delay and split_lists else user
            events.append(Impression(sender, key, start + delay, chance.sample("abcd", 2), [1, 2]))
        if chance.random() < 0.3:
            events.append(Answer(user, key, start - chance.choice([0, 1]), list("abcd")))
        for _ in range(chance.randrange(5)):
            sender, item = chance.choice([user] * 5 + IDS), chance.choice("abcd")
            then, revenue = start + chance.randint(-1, 4) * STEP, chance.choice([0.0, 0.0, 2.0])
            events.append(
                chance.choice(
                    [
                        Click(sender, key, then, item, revenue),
                        *[Action(sender, "click", then, item, revenue=revenue)] * 2,
                        Action(sender, "view", then, item, event_id=chance.choice(["", "second"])),
                        Action(sender, "purchase", then + 2 * STEP, item, chance.choice(["", key]), revenue),
                    ]
                )
            )
    return events + [UserRecord(user, timestamp=at(), fields={"any": 1, user: 1}) for user in IDS[1:4]]


def limited(limit, **others):
    limits = dict.fromkeys(["MAX_LISTS", "MAX_CLICKS", "MAX_WAITING"], limit) | {"MAX_ACTIONS": 2 * limit}
    return patch.multiple("slatewise.state", **limits | others)


def home(folder):
    return Settings(home=Path(folder), goal_days=2 / 24)


def rows(own):
    online = open_online(own)
    users = sorted(online.users())
    return dict(zip(users, online.read(users), strict=True))


def assert_stored(own, events):
    expected = Reference(events, own)
    stored = rows(own)
    assert {user: row.state for user, row in stored.items() if row.state != UserState()} == expected.states()
    for user in set(IDS):
        account = stored[user].account if user in stored else ""
        assert (account or user) == expected.owner(user, START + 99 * HOUR)
    assert counts(own) == expected.counts()
    assert action_counts(own) == expected.action_counts()


def examples(count):
    return settings(max_examples=count, deadline=None, phases=[Phase.generate])


@pytest.mark.slow
@pytest.mark.usefixtures("all_cores")  # with which DuckDB gives rows in any order
@pytest.mark.parametrize("limit", [3, 100])
@patch("feature_repo.items.counting.DAILY_CAP", 999)
def test_any_order_repetition_and_batching_gives_the_rows_and_counts_of_the_rules(limit, monkeypatch):
    monkeypatch.setattr("feature_repo.offline.sql.SHORT_LIST", limit - 3)
    chance = random.Random(limit)
    events = shop(chance)
    stream = events + chance.sample(events, 15)
    chance.shuffle(stream)
    with tempfile.TemporaryDirectory() as folder, limited(limit):
        own, done = home(folder), 0
        ingest = Ingest(own)
        while done < len(stream):
            start, done = done, done + chance.choice([1, 2, 15])
            ingest.write(stream[start:done])
            if chance.random() < 0.2 or done >= len(stream):
                materialize(own, feast=False)
                assert_stored(own, stream[:done])


@pytest.mark.slow
@patch("feature_repo.items.counting.DAILY_CAP", 2)
@examples(2)
@given(st.randoms(use_true_random=True))
def test_counting_the_dirty_minutes_gives_what_counting_everything_does(chance):
    events = shop(chance)
    chance.shuffle(events)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as other:
        for own, batches in (folder, [events[9:], events[3:9], *zip(events[:3])]), (other, [events]):
            for batch in batches:
                Log(home(own)).append(batch)
                with lock(home(own), "materialize") as held:
                    update_tables(home(own), held)
        for name in "minute_counts", "day_counts", "traffic":
            assert sorted(table(home(folder), name).rows()) == sorted(table(home(other), name).rows())


@examples(12)
@given(st.randoms(use_true_random=True))
def test_the_log_gives_each_list_with_the_clicks_and_credits_of_the_rules(chance):
    events, since = shop(chance), chance.choice([None, START + 3 * STEP])
    with tempfile.TemporaryDirectory() as folder:
        log = Log(home(folder))
        log.append(events + events[::3])
        found = [(user, slate) for user, slate in log.slates(since=since) if slate.items]
        replayed = [slate for _, _, slate in requests(log, HOUR, since, None)]
    expected = [
        one[1:] for one in Reference(events, home(folder)).slates() if one[3].timestamp >= (since or 0)
    ]
    assert [user for user, _ in found] == sorted((user for user, *_ in expected), key=bucket)
    assert sorted(map(repr, replayed)) == sorted(repr(slate) for _, slate in found)
    for user, slate in found:
        credited = {action for action in slate.actions if action.action != "click"}
        assert (user, slate.requested_at, replace(slate, answer=None, actions=[]), credited) in expected


@examples(12)
@given(st.randoms(use_true_random=True), st.sampled_from([4, 100]))
def test_a_replayed_state_is_the_row_that_its_request_would_have_read(chance, limit):
    events = shop(chance, split_lists=False)
    accounts = {event.user_id for event in events if isinstance(event, Identify)}
    # An id that is an account was one from the start.
    known = [Identify(account, account, 0) for account in accounts]
    with tempfile.TemporaryDirectory() as folder, limited(limit, MAX_CLICKS=100):
        own = home(folder)
        Log(own).append(events)
        found = {
            (person, slate.impression_id): copy.deepcopy(state)
            for person, state, slate in requests(Log(own), HOUR, None, None)
        }
        for person, user, now, slate, _ in Reference(events, own).slates():
            past = Reference(
                known + [one for one in events if one.timestamp < now + (type(one) is Identify)], own
            )
            expected = replace(past.state(past.owner(user, now)), waiting=[])
            assert found.pop((person, slate.impression_id)) == expected
    assert not found
