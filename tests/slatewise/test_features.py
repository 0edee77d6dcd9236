import json
import math

import numpy as np
import polars as pl
import pytest
import torch

from slatewise.bundle import Bundle
from slatewise.clock import HOUR, MINUTE
from slatewise.errors import SlatewiseError
from slatewise.events import Click, Impression
from slatewise.features.batch import make_batch
from slatewise.features.examples import Collector, counter_names
from slatewise.features.rates import smoothed_rate
from slatewise.features.schema import Columns, Field, Schema
from slatewise.network import Network, Sizes
from slatewise.predictor import Predictor
from slatewise.slate import Slate
from slatewise.state import UserState

T = 1000 * HOUR
COLUMNS = Columns(
    [
        Field("kind", ["hat", "shoe"]),
        Field("tags", ["x", "y", "z"], 2),
        Field("price", knots=[0, 10], ranks=[0, 1]),
    ]
)
SCHEMA = Schema(COLUMNS, Columns([]), ["", "a"], [""], 0.1)
VERSIONS = [("a", 0, {"kind": "hat"}), ("b", 0, {"kind": "hat"}), ("b", T + MINUTE, {"kind": "shoe"})]
COUNTS = [("a", T - MINUTE, 10, 1), ("b", T - MINUTE, 30, 9), ("a", T, 100, 0)]


@pytest.fixture(scope="module")
def predictor():
    torch.manual_seed(0)
    versions = [(item, moment, json.dumps(fields)) for item, moment, fields in VERSIONS]
    frame = pl.DataFrame(versions, ["item_id", "valid_from", "fields"], orient="row")
    predictor = Predictor(Bundle(SCHEMA, Sizes(), HOUR, Network(SCHEMA, Sizes()).eval()), "1", frame)
    predictor.count([pl.DataFrame(COUNTS, ["item_id", "minute", "shown", "clicks"], orient="row")])
    return predictor


def slate(items, moment=T + 1, **more):
    return Slate("now", moment, list(items), list(range(1, len(items) + 1)), **more)


def history():
    state = UserState()
    lists = [Impression("u", key, T - age, list("abc"), [1, 2, 3]) for key, age in (("p", 20), ("q", 10))]
    state.fold([*lists, Click("u", "p", T - 15, "a"), Click("u", "q", T - 5, "c")], HOUR)
    return state


def collected(predictor, *requests):
    collector = Collector(predictor.catalog, HOUR)
    for request in requests:
        collector.add(*request)
    return collector.finish(predictor.rates)


def counters(predictor, state, shown):
    return pl.DataFrame(collected(predictor, (state, shown)).counters, counter_names(SCHEMA), orient="row")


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
        found, prior = counters(predictor, UserState(), slate("a", moment)), smoothed_rate(*overall, 0.1)
        assert math.exp(found["all.item_id.lift"][0]) * prior == pytest.approx(smoothed_rate(*item, prior))
        assert math.exp(found["all.kind.lift"][0]) * prior == pytest.approx(smoothed_rate(*kind, prior))


def test_habits_count_what_the_user_was_shown_and_clicked(predictor):
    found = counters(predictor, history(), slate("abcd"))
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


def test_lists_of_mixed_lengths_score_in_one_batch_as_each_does_alone(predictor):
    requests = [(history(), slate("abcdefghi")), (UserState(), slate("b")), (history(), slate("ca"))]
    network = predictor.bundle.network
    with torch.no_grad():
        logits, _ = network(make_batch(collected(predictor, *requests), np.arange(3)))
    alone = [
        predictor.score(state, predictor.encode(state.clicks), shown).expected["click"]
        for state, shown in requests
    ]
    assert network.probability(logits).numpy() == pytest.approx(np.concatenate(alone), abs=1e-6)


def test_a_bundle_comes_back_whole_and_a_newer_one_is_refused(predictor, tmp_path):
    predictor.bundle.save(tmp_path)
    loaded = Bundle.load(tmp_path)
    assert loaded.schema == SCHEMA
    torch.testing.assert_close(loaded.network.state_dict(), predictor.bundle.network.state_dict())
    (tmp_path / "model.json").write_text('{"format": 2}')
    with pytest.raises(SlatewiseError, match="upgrade Slatewise"):
        Bundle.load(tmp_path)
