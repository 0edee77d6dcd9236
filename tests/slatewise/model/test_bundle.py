import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from slatewise.errors import SlatewiseError
from slatewise.features import kernel
from slatewise.model.bundle import FORMAT, Bundle
from tests.slatewise.shop import SCHEMA, make_predictor

RELEASED = Path(__file__).parents[2] / "released/0.1.0"


def test_a_bundle_comes_back_whole_and_a_newer_one_is_refused(tmp_path):
    bundle = make_predictor().bundle
    for buffer in bundle.network.state_dict().values():
        buffer.normal_()
    bundle.save(tmp_path)
    loaded = Bundle.load(tmp_path)
    assert (loaded.schema, loaded.sizes, loaded.window) == (SCHEMA, bundle.sizes, bundle.window)
    torch.testing.assert_close(dict(loaded.network.named_buffers()), dict(bundle.network.named_buffers()))
    torch.testing.assert_close(loaded.network.state_dict(), bundle.network.state_dict())
    (tmp_path / "model.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(SlatewiseError, match="upgrade Slatewise"):
        Bundle.load(tmp_path)


def test_a_bundle_of_format_1_keeps_its_weights_and_reads_no_newer_feature():
    """`test_released.py` checks its scores."""
    [description] = RELEASED.rglob("model.json")
    stored, loaded = load_file(description.with_name("weights.safetensors")), Bundle.load(description.parent)
    assert json.loads(description.read_text())["format"] == 1
    weights = loaded.network.state_dict()
    for name, weight in stored.items():
        assert weights[name.replace("position_bias", "position")].flatten().equal(weight.flatten()), name
    assert {feature.name.partition(".")[0] for feature in kernel.features(loaded.schema)} == {"all", "user"}
    surfaces, slots = torch.zeros(3, dtype=torch.long), torch.tensor([1, 2, 30])
    assert loaded.network.position.seen(surfaces, slots).tolist() == [1, 1, 1]
    assert loaded.network.goals == []
