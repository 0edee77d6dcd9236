import math

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from slatewise.clock import MINUTE
from slatewise.events import Action, Answer
from slatewise.features import kernel
from slatewise.features.batch import make_batch
from slatewise.features.rates import smoothed_rate
from slatewise.features.schema import Columns, Field
from slatewise.state import UserState
from tests.slatewise.shop import (
    COLUMNS,
    SCHEMA,
    T,
    collected,
    expected,
    features,
    history,
    make_predictor,
    slate,
)


@pytest.fixture(scope="module")
def predictor():
    return make_predictor()


def test_values_of_every_type_become_tokens_and_numbers():
    rows = [
        {"kind": "shoe", "tags": ["?", "z", "z", "x", "y"], "price": 10},
        {"kind": 3, "price": "free"},
        {},
    ]
    tokens, numbers = COLUMNS.encode([*rows, {"price": 10**400, "tags": "y"}])
    assert tokens.tolist() == [[2, 5, 3, 13], [0, 0, 0, 0], [0, 0, 0, 0], [0, 4, 0, 0]]
    assert numbers[:, 0].tolist() == pytest.approx([math.sqrt(3), 0, 0, 0])


def test_an_item_has_the_attributes_of_its_time_unless_it_is_shown_with_others(predictor):
    moments = np.array([T + MINUTE, T + MINUTE + 1, T, T])
    rows, row_of = predictor.catalog.rows(["b", "b", "b", "new"], moments, [(2, {"kind": None, "tags": "x"})])
    assert rows.tokens[row_of, :2].tolist() == [[1, 0], [2, 0], [0, 3], [0, 0]]


def test_rates_count_whole_minutes_and_follow_an_item_to_its_new_attribute(predictor):
    for moment, overall, item, kind in [
        (T + 2 * MINUTE, (10, 140), (1, 110), (1, 110)),
        (T + MINUTE - 1, (10, 40), (1, 10), (10, 40)),
        (T + MINUTE, (10, 140), (1, 110), (10, 140)),
    ]:
        found, prior = features(predictor, (UserState(), slate("a", moment))), smoothed_rate(*overall, 0.1)
        assert math.exp(found["all.item_id.lift"][0]) * prior == pytest.approx(smoothed_rate(*item, prior))
        assert math.exp(found["all.kind.lift"][0]) * prior == pytest.approx(smoothed_rate(*kind, prior))


def test_habits_count_what_the_user_was_shown_and_clicked(predictor):
    found = features(predictor, (history(), slate("abcd")))
    expected = {
        "user.item_id.shown": [2, 2, 2, 0],
        "user.item_id.clicked": [1, 0, 1, 0],
        "user.kind.shown": [4, 4, 0, 0],
        "user.kind.clicked": [1, 1, 0, 0],
        "user.lists": [2] * 4,
    }
    for name, counts in expected.items():
        assert np.expm1(found[name].to_numpy()) == pytest.approx(counts, abs=1e-5)
    assert found["user.item_id.clicked_lately"].to_list() == pytest.approx([0.7, 0, 1, 0])
    assert found["user.item_id.lift"][1] < 0 < found["user.item_id.lift"][0]


def test_action_rates_set_each_count_against_what_so_many_clicks_usually_bring(predictor):
    # The purchases of a and b, and of a's kind with its clicks. An item's have 1 added, a kind's 3.
    for timestamp, a, b, kind, kind_clicks in (T + 1, 0, 4, 4, 10), (T + 2 * MINUTE, 2, 4, 2, 1):
        found, usual = features(predictor, (UserState(), slate("abz", timestamp))), (a + b + 1) / (10 + 1)
        lifts = [(a + 1) / (1 * usual + 1), (b + 1) / (9 * usual + 1), 1]
        assert found["all.item_id.purchase.per_click"].exp().to_list() == pytest.approx(lifts)
        of_kind = found["all.kind.purchase.per_click"].exp()
        assert (of_kind[0], of_kind[2]) == pytest.approx(((kind + 3) / (kind_clicks * usual + 3), 1))
        assert found["all.item_id.view.per_click"][1] == pytest.approx(math.log(1 / (9 / 11 + 1)))


def test_counts_of_actions_that_the_model_does_not_know_change_nothing():
    request = UserState(), slate("ab")
    few, many = (features(make_predictor(actions=[("a", 0, "share", n)]), request) for n in (1, 999))
    assert few.equals(many)


def test_lists_of_mixed_lengths_score_in_one_batch_as_each_does_alone(predictor):
    requests = [(history(), slate("abcdefghi")), (UserState(), slate("b")), (history(), slate("ca"))]
    network, batch = predictor.bundle.network, make_batch(collected(predictor, *requests), np.arange(3))
    with torch.no_grad():
        together = network.expected(batch, network(batch))
    alone = [expected(predictor, *request) for request in requests]
    assert list(together) == ["click", "purchase", "revenue"]
    for goal, found in together.items():
        assert found.numpy() == pytest.approx(np.concatenate([one[goal] for one in alone]), abs=1e-6)


def test_a_long_list_scores_in_parts_as_it_does_whole(predictor, monkeypatch):
    state = history()
    request = state, predictor.encode(state.clicks), slate("abcdefg")
    whole = predictor.score(*request)
    monkeypatch.setattr("slatewise.model.predictor._ITEMS_AT_ONCE", 3)
    parts = predictor.score(*request)
    assert parts.attention == pytest.approx(whole.attention, abs=1e-6)
    for goal, found in whole.expected.items():
        assert parts.expected[goal] == pytest.approx(found, abs=1e-6)


def test_a_few_displayed_items_score_as_they_did_among_all_the_candidates(predictor):
    ids = [f"i{number}" for number in range(200)]
    fields = [{"price": number**2 / 4000} for number in range(200)]
    answer, state = Answer("u", "now", T, ids, fields), history(Action("u", "view", T - 1, "i150"))
    served = expected(predictor, state, slate(ids, T, item_fields=fields, answer=answer))["click"]
    top = [151, 7, 199, 150, 0]
    shown = slate([ids[at] for at in top], T + 5 * MINUTE, item_fields=[fields[at] for at in top])
    recorded, unrecorded = (expected(predictor, state, replace(shown, answer=one)) for one in (answer, None))
    assert recorded["click"] == pytest.approx(served[top], abs=1e-6)
    assert unrecorded["click"] != pytest.approx(served[top], abs=1e-3)


@pytest.mark.parametrize("fields", [[], [Field("kind", ["hat"])], [Field("size", knots=[7], ranks=[0.5])]])
def test_a_model_with_few_fields_or_none_scores_a_list_of_one(fields):
    bare = replace(SCHEMA, item=Columns(fields), request=Columns([]), actions=[])
    predictor = make_predictor(kernel.with_blocks(bare))
    for state in UserState(), history(Action("u", "view", T - 1, "new")):
        found = expected(predictor, state, slate("a", item_fields=[{"size": -1e299}]))
        assert all(0 < value < 1 for [value] in found.values())
