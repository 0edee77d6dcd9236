"""The graphs give what the network gives, at sizes other than those that were traced."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from msgspec.structs import replace

from slatewise.events import Click, Impression
from slatewise.features import kernel
from slatewise.features.batch import make_batch
from slatewise.features.schema import Columns
from slatewise.model.runtime import Graphs
from slatewise.model.token_sums import token_sums
from slatewise.slate import CONTEXT_SIZE
from slatewise.state import UserState
from tests.slatewise.shop import HOUR, SCHEMA, T, collected, make_predictor, slate

BARE = kernel.with_blocks(replace(SCHEMA, item=Columns([]), request=Columns([]), goals=[], actions=[]))
IDS = ["a", "b", *(f"i{number}" for number in range(298))]


@pytest.fixture(scope="module", params=[SCHEMA, BARE], ids=["fields and goals", "neither"])
def predictor(request):
    predictor = make_predictor(request.param)
    _ = predictor.bundle.graphs  # traced first, so that no weight can have been frozen into them
    for weight in predictor.bundle.weights.values():
        weight += np.random.default_rng(0).normal(0, 0.05, weight.shape)
    return predictor


def clicker(clicks):
    state = UserState()
    for at in range(clicks):
        shown = IDS[at : 2 * at + 1]
        positions = list(range(1 + 13 * at, 1 + 13 * at + len(shown)))
        events = [
            Impression("u", str(at), T - 900 + at, shown, positions),
            Click("u", str(at), T - 99, shown[0]),
        ]
        state.fold(events, HOUR)
    assert len(state.clicks) == clicks
    return state


@pytest.mark.parametrize("clicks", [0, 1, 2, 40])
@pytest.mark.parametrize("items", [1, 3, 300])
@torch.no_grad()
def test_the_graphs_score_as_the_network_does(predictor, clicks, items):
    fields = [{"price": at % 13, "tags": ["x", "z"][: at % 3]} for at in range(items)]
    state, network = clicker(clicks), predictor.bundle.network
    shown = slate(IDS[:items], item_fields=fields, fields={"device": "ios"}, surface="home")
    batch = make_batch(collected(predictor, (state, shown)), np.arange(1))
    found = predictor.score(state, predictor.encode(state.clicks), shown)
    wanted = network.expected(batch, network(batch))
    assert list(found.expected) == list(wanted) and found.attention.shape == (items, clicks)
    for goal, values in wanted.items():
        assert found.expected[goal] == pytest.approx(values.numpy(), abs=1e-6, rel=1e-5)


@torch.no_grad()
def test_the_graphs_describe_items_as_the_network_does(predictor):
    prices = [(at, {"price": at / 3 - 2}) for at in range(50)]
    rows, _ = predictor.catalog.rows(IDS[:50], np.full(50, T), prices)
    network, tensors = predictor.bundle.network, [torch.from_numpy(column) for column in rows[:3]]
    embedded, value = predictor.describe(rows)
    assert embedded == pytest.approx(network.embed(*tensors).numpy(), abs=1e-6)
    assert value == pytest.approx(network.value(*tensors).log().numpy(), abs=1e-5)


@torch.no_grad()
def test_the_graphs_put_each_position_in_the_networks_bucket(predictor):
    items, _ = predictor.catalog.rows(IDS[:2], np.full(2, T), ())
    positions = (np.arange(1, 8000)[:, None] + np.arange(1 + CONTEXT_SIZE)).astype(np.int32)
    rows, network = positions % 2, predictor.bundle.network
    sums = token_sums(predictor.bundle.weights["item_fields.tokens"], items.tokens)
    [found] = Graphs(predictor.bundle).encode.run(
        **items._asdict(), sums=sums, rows=rows, positions=positions
    )
    embedded = network.embed(*map(torch.from_numpy, items[:3]))
    wanted = network.encode(embedded, torch.from_numpy(rows), torch.from_numpy(positions))
    np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_a_stored_model_runs_without_pytorch_and_its_graphs_hold_no_weights(predictor, tmp_path):
    predictor.bundle.save(tmp_path)
    tower = predictor.bundle.weights["tower.layers.0.weight"]
    assert (tmp_path / "score.onnx").stat().st_size < tower.nbytes
    for path in tmp_path.glob("*.onnx"):
        weights = onnx.load(path, load_external_data=False).graph.initializer
        assert {(one.data_location, one.raw_data) for one in weights} == {(onnx.TensorProto.EXTERNAL, b"")}
    program = """
import os, pathlib, sys, serving.retrieval.retriever, serving.scorer
from slatewise.model.bundle import Bundle
from slatewise.model.predictor import Predictor
Predictor(Bundle.load(pathlib.Path(sys.argv[1])), "1", []).start_serving("fp32")
assert "torch" not in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
