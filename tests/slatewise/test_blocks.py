"""The compiled blocks of features against plain Python, on random users and requests."""

import math
from statistics import fmean, median

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slatewise.clock import DAY, HOUR, MINUTE, SECOND
from slatewise.events import Action, Answer, Click, Impression
from slatewise.features import kernel
from slatewise.features.incoming import incoming
from slatewise.state import UserState
from tests.slatewise.shop import T, features, history, make_predictor, slate

ITEMS = {
    "a": {"kind": "hat", "tags": ["x", "y"], "price": 1},
    "b": {"kind": "hat", "tags": ["y"], "price": 1.1},
    "c": {"kind": "shoe", "tags": ["z", "x"], "price": 9},
    "d": {"kind": "shoe"},
    "e": {"price": 4},
}
FIELDS, KINDS = ("item_id", "kind", "tags", "price"), ("click", "view", "purchase")
PREDICTOR = make_predictor(versions=[(item, 0, fields) for item, fields in ITEMS.items()])
NOTHING = PREDICTOR.catalog.rows([], np.zeros(0, int), ())
[EVERYONE] = PREDICTOR.rates.of_lists(*NOTHING, np.array([0, 0]), np.array([T]))[1].tolist()

some_items = st.lists(st.sampled_from("abcdef"), min_size=1, max_size=5, unique=True)
surfaces = st.sampled_from(["", "home"])
gaps = st.sampled_from([SECOND, 10 * MINUTE, 30 * MINUTE, 30 * MINUTE + 1, DAY])


@st.composite
def requests(draw):
    """A state and a list. No two events have the same time."""
    events, now = [], T
    for number in range(draw(st.integers(0, 8))):
        now, items = now - draw(gaps), draw(some_items)
        if name := draw(st.sampled_from(["", "", "share", *KINDS])):
            events.append(Action("u", name, now, items[0]))
            continue
        clicked = draw(st.lists(st.sampled_from(items), unique=True, max_size=2))
        events += [Click("u", str(number), now - at, item) for at, item in enumerate(clicked)]
        now -= len(clicked)
        events.append(
            Impression("u", str(number), now, items, slate(items).positions, surface=draw(surfaces))
        )
    state = UserState()
    state.fold(events, HOUR)
    answer = draw(st.none() | st.builds(Answer, *map(st.just, ("u", "now", T)), some_items))
    return state, slate(
        draw(some_items), T, surface=draw(surfaces), ordered=draw(st.booleans()), answer=answer
    )


def labels(item, field):
    value = item if field == "item_id" else ITEMS.get(item, {}).get(field, [])
    if field == "price" and value != []:
        return [int(value / 10 * 8)]  # a number counts by its bucket
    return value if isinstance(value, list) else [value]


def price(item):
    """As the network reads it, or None."""
    value = ITEMS.get(item, {}).get("price")
    return None if value is None else (value / 10 - 0.5) * 12**0.5


def recency(timestamp):
    return max(0, 1 - math.log1p((T - timestamp) / SECOND) / 17)


def touches(state):
    """The time, item and name of each click and action, oldest first."""
    found = [(click.timestamp, click.item_id, "click") for click in state.clicks]
    for name, own in state.actions.items():
        found += [(one.timestamp, one.item_id, name) for one in own if not one.impression_id]
    return sorted(found)


def sharing(item, field, others):
    """How many of `others` have a label of the item's, as a mean over its labels."""
    return fmean([sum(one in labels(other, field) for other in others) for one in labels(item, field)] or [0])


def habits(state, shown, item, rank):
    everyone, lists, clicks = EVERYONE[0], state.lists[::-1], state.clicks[::-1]
    seen = [(one, one in past.joined(HOUR), age) for age, past in enumerate(lists) for one in past.items]
    rate = (sum(clicked for _, clicked, _ in seen) + 1) / (len(seen) + 1 / everyone)
    lifts = [math.log((len(one.joined(HOUR)) + 1) / (len(one.items) * everyone + 1)) for one in lists] or [0]
    yield from {"rate_lift": math.log(rate / everyone), "last_list_lift": lifts[0]}.items()
    yield from {"low": min(lifts), "high": max(lifts)}.items()
    for name, events in ("list", lists), ("click", clicks):
        yield f"{name}s", math.log1p(len(events))
        yield f"since_{name}", recency(events[0].timestamp) if events else 0
    for field in FIELDS:
        own = [
            [clicked for one, clicked, _ in seen if label in labels(one, field)]
            for label in labels(item, field)
        ]
        lift = sum(math.log((sum(one) + 1) / (len(one) * rate + 1)) for one in own)
        yield f"{field}.lift", lift / math.sqrt(len(own) or 1)
        for name, aged in {
            "shown": [(age, one) for one, _, age in seen],
            "clicked": list(enumerate(click.item_id for click in clicks)),
        }.items():
            yield f"{field}.{name}", math.log1p(sharing(item, field, [one for _, one in aged]))
            yield f"{field}.{name}_lately", sum(0.7**age * sharing(item, field, [one]) for age, one in aged)
    value, usual = price(item) or 0, fmean([price(one) or 0 for one, _, _ in seen] or [0])
    liked = fmean([price(click.item_id) or 0 for click in clicks] or [usual])
    yield "price.leaning", len(clicks) / (len(clicks) + 3) * (liked - usual) * (value - usual)
    yield "price.distance", abs(value - liked) - abs(value - usual)


def actions(state, shown, item, rank):
    oldest = state.lists[0].timestamp if state.lists else T
    everywhere = [one for past in state.lists for one in past.items]
    here = [one for past in state.lists if past.surface == shown.surface for one in past.items]
    for kind, rate in zip(KINDS, EVERYONE, strict=True):
        own = [(timestamp, one) for timestamp, one, name in touches(state) if name == kind]
        recent = [one for timestamp, one in own if timestamp >= oldest]
        yield f"{kind}.count", math.log1p(len(own))
        yield f"{kind}.since", recency(own[-1][0]) if own else 0
        yield f"{kind}.lift", math.log((len(recent) + 0.2) / (len(everywhere) * rate + 0.2))
        yield (
            f"{kind}.surface_lift",
            math.log((sum(one in here for one in recent) + 1) / (len(here) * rate + 1)),
        )
        yield f"{kind}.item_id.since", max((recency(at) for at, one in own if one == item), default=0)
        yield f"{kind}.item_id.last", bool(own) and own[-1][1] == item
        for field in FIELDS:
            yield f"{kind}.{field}.count", math.log1p(sharing(item, field, [one for _, one in own]))


def visit(state, shown, item, rank):
    touched, began = [(timestamp, one) for timestamp, one, _ in touches(state)], T
    for timestamp in sorted([*dict(touched), *(past.timestamp for past in state.lists)], reverse=True):
        if began - timestamp <= 30 * MINUTE:
            began = timestamp
    lists = [past for past in state.lists if past.timestamp >= began]
    inside, last = [one for timestamp, one in touched if timestamp >= began], [one for _, one in touched[-1:]]
    yield "lists", math.log1p(len(lists))
    yield "touches", math.log1p(len(inside))
    yield "length", math.log1p((T - began) / MINUTE)
    yield "since_touch", recency(touched[-1][0]) if touched else 0
    yield "item_shown", math.log1p(sum(item in past.items for past in lists))
    for field in FIELDS:
        alike = [timestamp for timestamp, one in touched if sharing(item, field, [one])]
        yield f"{field}.touches", math.log1p(sharing(item, field, inside))
        yield f"{field}.since_touch", recency(alike[-1]) if alike else 0
        yield f"{field}.last_touched", sharing(item, field, last)
    known = last and None not in (price(item), price(last[0]))
    yield "price.above_last_touched", price(item) - price(last[0]) if known else 0
    yield "price.from_last_touched", abs(price(item) - price(last[0])) - 1 if known else 0


def candidates(state, shown, item, rank):
    prices = [price(one) for one in incoming(shown).candidates if price(one) is not None]
    yield "price.above_median", price(item) - median(prices) if prices and price(item) is not None else 0


def order(state, shown, item, rank):
    ranks = dict(zip(incoming(shown).candidates, incoming(shown).candidate_ranks, strict=True))
    yield "rank.known", rank > 0
    yield "rank.log", rank and math.log(rank)
    yield "rank.inverse", rank and 1 / rank
    for name, kinds in ("touched", ("share", *KINDS)), ("clicked", ("click",)):
        own = [one for _, one, kind in touches(state) if kind in kinds]
        other = ranks.get(own[-1], 0) if own and rank else 0
        yield f"{name}.listed", other > 0
        yield f"{name}.below", other and math.copysign(math.log1p(abs(rank - other)), rank - other)
        yield f"{name}.near", other and 1 / (1 + abs(rank - other))
        yield f"{name}.next", other and rank == other + 1


BLOCKS = {"user": habits, "action": actions, "visit": visit, "candidates": candidates, "order": order}


@given(requests())
def test_each_block_equals_its_plain_reference(request):
    rows = features(PREDICTOR, request).drop(pl.selectors.starts_with("all.")).to_dicts()
    for row, item, rank in zip(rows, request[1].items, incoming(request[1]).ranks, strict=True):
        reference = {
            f"{prefix}.{name}": float(value)
            for prefix, block in BLOCKS.items()
            for name, value in block(*request, item, rank)
        }
        assert row == pytest.approx(reference, abs=1e-4)


@given(st.lists(requests(), min_size=2, max_size=4))
def test_lists_in_one_batch_have_the_features_that_each_has_alone(some):
    some.append((some[0][0], some[1][1]))  # two lists share a history
    assert features(PREDICTOR, *some).equals(pl.concat(features(PREDICTOR, one) for one in some))


def test_an_action_takes_its_items_fields_from_their_newest_display():
    state = history(
        Impression("u", "r", T - 4, ["f"], [1], [{"kind": "hat"}]),
        Impression("u", "s", T - 3, ["f"], [1], [{"kind": "shoe"}]),
        Action("u", "purchase", T - 2, "f"),
    )
    earlier, among_candidates = slate("ad"), slate("adf", item_fields=[{}, {}, {"kind": "hat"}])
    found = features(PREDICTOR, (state, earlier), (state, among_candidates))["action.purchase.kind.count"]
    assert (found.exp() - 1).to_list() == pytest.approx([0, 1, 1, 0, 1])


def test_a_purchase_still_counts_after_hundreds_of_views():
    views = [Action("u", "view", T - 500 + number, "b") for number in range(500)]
    found = features(PREDICTOR, (history(Action("u", "purchase", T - DAY, "a"), *views), slate("ab")))
    assert found["action.purchase.item_id.count"].to_list() == pytest.approx([math.log(2), 0])
    assert found["visit.item_id.last_touched"].to_list() == [0, 1]


@pytest.mark.parametrize("size", [16, 17, 18])
def test_counts_are_right_on_either_side_of_the_table_of_logarithms(size):
    items, state = [f"i{number}" for number in range(size)], UserState()
    hats, positions = [{"kind": "hat"}] * size, slate(items).positions
    state.fold([Impression("u", str(age), T - age, items, positions, hats) for age in range(1, 31)], HOUR)
    shown = features(PREDICTOR, (state, slate("a")))["user.kind.shown"]
    assert shown.to_list() == pytest.approx([math.log1p(30 * size)])


def test_a_click_and_actions_of_one_instant_are_touched_in_the_order_of_their_names():
    state = history(Action("u", "view", T - 5, "d"), Action("u", "purchase", T - 5, "e"))
    assert features(PREDICTOR, (state, slate("cde")))["visit.item_id.last_touched"].to_list() == [0, 1, 0]


def test_no_size_of_request_has_a_block_compiled_again():
    for request in (UserState(), slate("a")), (history(), slate("abc")):
        features(PREDICTOR, request)
        features(PREDICTOR, request, request)
    assert len(kernel._fill.signatures) == 1


def test_a_block_of_a_later_release_is_not_scored_as_zeros(monkeypatch):
    monkeypatch.setitem(PREDICTOR.bundle.schema.blocks, "later", 2)
    with pytest.raises(KeyError, match="later"):
        PREDICTOR._batch(UserState(), slate("a"))  # stored graphs run without a look at the blocks
