import numpy as np
import pytest
import torch

from slatewise.events import Action
from slatewise.features.batch import make_batch
from slatewise.features.blocks.order import ORDER
from slatewise.model.factors import Blinds
from slatewise.objective import worth
from slatewise.state import UserState
from tests.slatewise.shop import SCHEMA, T, collected, expected, history, make_predictor, slate

WEIGHTS = {"click": 1, "purchase": 20}


@pytest.fixture(scope="module")
def predictor():
    return make_predictor()


def factors(predictor, state, shown):
    found = predictor.factors(state, predictor.encode(state.clicks), shown, WEIGHTS)
    return [{(kind, name): effect for kind, name, effect in own} for own in found]


def test_a_new_user_is_told_what_each_field_and_the_order_added(predictor):
    def score(**more):
        return worth(expected(predictor, UserState(), slate("xy", **(request | more))), WEIGHTS)

    request = {"item_fields": [{"price": 9}, {"tags": "x"}], "fields": {"device": "ios"}}
    priced, tagged = factors(predictor, UserState(), slate("xy", **request))
    device, order = ("field", "request.device"), tuple(ORDER)
    assert set(priced) == {("field", "price"), device, order}
    assert set(tagged) == {("field", "tags"), device, order}
    assert list(tagged.values()) == sorted(tagged.values(), key=abs, reverse=True)
    for factor, without in {
        ("field", "price"): score(item_fields=[{}, {"tags": "x"}]),
        device: score(fields={}),
        order: score(ordered=False),
    }.items():
        assert priced[factor] == pytest.approx((score() - without)[0], abs=1e-6)


def test_an_action_is_named_only_for_the_user_who_took_it(predictor):
    viewer, shown = UserState(), slate("x", ordered=False)
    viewer.act(Action("u", "view", T, "x"))
    [found], [stranger] = (factors(predictor, state, shown) for state in (viewer, UserState()))
    assert [name for kind, name in found if kind == "action"] == ["view"]
    assert stranger == {}


def test_blinds_cover_every_input_and_leave_the_batch_as_it_was(predictor):
    request = history(Action("u", "purchase", T, "a")), slate("ab", item_fields=[{"price": 2}, {}])
    batch = make_batch(collected(predictor, request), np.arange(1))
    before = [tensor.clone() for tensor in batch]
    blinded = [less for _, less in Blinds(SCHEMA, torch.from_numpy).each(batch)]
    for name in "features", "tokens", "numbers", "item", "ranks":
        assert getattr(batch, name).any()
        assert not np.all([getattr(less, name).numpy() != 0 for less in blinded], axis=0).any(), name
    assert all(one.equal(other) for one, other in zip(batch, before, strict=True))
