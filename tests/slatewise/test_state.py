from collections import defaultdict
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatewise import records
from slatewise.events import Action, Click, Impression, ItemRecord, UserRecord
from slatewise.slate import merge
from slatewise.state import UserState

WINDOW = 10


def shown(key, moment, items, first=1):
    return Impression("u", key, moment, list(items), list(range(first, first + len(items))))


def folded(*events):
    state = UserState()
    state.fold(events, WINDOW)
    return state


@pytest.mark.parametrize(
    ("position", "context"),
    [(15, [*range(5, 15), *range(16, 26)]), (2, [1, *range(3, 22)]), (30, list(range(10, 30)))],
)
def test_a_context_is_the_twenty_nearest_items(position, context):
    [click] = folded(shown("r", 0, [str(n) for n in range(1, 31)]), Click("u", "r", 1, str(position))).clicks
    assert (click.position, click.context_positions) == (position, context)
    assert click.context == [str(n) for n in context]


def test_a_click_joins_within_the_window_and_never_before_its_list():
    clicks = Click("u", "r", 5, "a"), Click("u", "r", 110, "b"), Click("u", "r", 111, "c")
    state = folded(*clicks, Click("u", "r", 101, "absent"), shown("r", 100, "abc"))
    assert [(click.item_id, click.timestamp) for click in state.clicks] == [("a", 100), ("b", 110)]


def test_a_click_that_names_no_list_joins_one_that_showed_the_item_long_after_it_began():
    lists = shown("feed", 0, "a"), shown("feed", 50, "b", first=2), shown("other", 30, "b")
    clicks = Action("u", "click", 55, "a"), Action("u", "click", 56, "b")
    assert [(one.item_id, one.impression_id) for one in folded(*lists, *clicks).clicks] == [("b", "feed")]


def test_messages_of_one_impression_are_one_list_and_the_earliest_wins():
    state = folded(shown("r", 3, "bc", first=8), Click("u", "r", 4, "c"), shown("r", 1, "ab"))
    [slate], [click] = state.lists, state.clicks
    assert (slate.timestamp, slate.items, slate.positions) == (1, ["a", "b", "c"], [1, 2, 9])
    assert click.context == ["a", "b"]


def test_records_merge_by_field_and_an_undated_first_one_always_held():
    history = [
        ItemRecord("a", None, timestamp=30, fields={"price": None}),
        ItemRecord("a", False, timestamp=20, fields={"price": 2}, sequence=1),
        ItemRecord("a", None, timestamp=10, fields={"price": 1, "kind": "hat"}, sequence=0),
        ItemRecord("a", None, timestamp=25, fields={"price": 2}),
    ]
    assert list(records.item_versions(history)) == [
        (0, True, {"kind": "hat", "price": 1}),
        (20, False, {"kind": "hat", "price": 2}),
        (30, False, {"kind": "hat"}),
    ]


@st.composite
def traffic(draw):
    """Events of one user; those of one impression lie within a window of each other."""
    events, offsets = [], st.integers(0, WINDOW)
    for key in "pqrstuv"[: draw(st.integers(1, 7))]:
        start = draw(st.integers(0, 6 * WINDOW))
        for items in draw(st.lists(st.sampled_from(["ab", "bc", "ca", "d"]), max_size=3)):
            events.append(shown(key, start + draw(offsets), items, draw(st.integers(1, 2))))
        for item in draw(st.lists(st.sampled_from("abcd"), max_size=3)):
            events.append(Click("u", key, start + draw(offsets), item, draw(st.sampled_from([0.0, 1.0]))))
    for name in draw(st.lists(st.sampled_from("xyz"), max_size=4)):
        timestamp = draw(st.integers(0, 2))
        events.append(UserRecord("u", timestamp=timestamp, fields={name: [None, 1, "one"][timestamp]}))
    return events


def rebuilt(events):
    state, by_list = UserState(), defaultdict(list)
    for event in events:
        state.record(event) if isinstance(event, UserRecord) else by_list[event.impression_id].append(event)
    for activity in by_list.values():
        state.put([merge(None, activity)], WINDOW)
    return state


@settings(max_examples=150)
@given(traffic(), st.randoms(use_true_random=True), st.sampled_from([2, 3, 100]))
def test_any_order_repetition_and_batching_gives_one_state(events, random, limit):
    arriving = events + random.sample(events, len(events) // 2)
    random.shuffle(arriving)
    limits = dict.fromkeys(["MAX_LISTS", "MAX_CLICKS", "MAX_WAITING", "MAX_FIELDS"], limit)
    with patch.multiple("slatewise.state", **limits):
        state, done = UserState(), 0
        while done < len(arriving):
            start, done = done, done + random.randint(1, 4)
            if not state.fold(arriving[start:done], WINDOW):
                assert limit < 100, "nothing was let go, so nothing can be in doubt"
                state = rebuilt(arriving[:done])
        assert state == rebuilt(events)


def test_a_price_history_does_not_hide_an_undated_catalogue():
    history = [
        ItemRecord("a", False, timestamp=90, fields={"kind": "shoes", "price": 10}, sequence=0),
        ItemRecord("a", timestamp=50, fields={"price": 5}),
    ]
    assert list(records.item_versions(history)) == [
        (0, True, {"kind": "shoes"}),
        (50, True, {"kind": "shoes", "price": 5}),
        (90, False, {"kind": "shoes", "price": 10}),
    ]
