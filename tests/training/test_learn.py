import numpy as np
import pytest
import torch

from slatewise.state import UserState
from tests.slatewise.shop import T, make_predictor, slate
from tests.training.datasets import dataset_of
from training.accuracy import measure
from training.backtest import predict_parts
from training.learn import learn
from training.recipe import Recipe
from training.survey import Part

FIELDS = {
    "p": {},
    "q": {},
    "h": {"kind": "hat"},
    "s": {"kind": "shoe"},
    "x": {"tags": "x"},
    "y": {"tags": "y"},
}


def lists(part, clicked, other, count):
    random = np.random.default_rng(part)
    for _ in range(count):
        items = random.permutation([clicked, other]).tolist()
        fields = [FIELDS[item] for item in items]
        yield UserState(), slate(items, item_fields=fields, clicks={clicked: (T + 1, 0)}), part


@pytest.mark.slow
def test_what_ships_has_learned_the_validation_lists_and_none_of_the_gates(tmp_path):
    networks = []
    for favourite, other in "xy", "yx":
        chunk = [
            *lists(Part.FIT, "p", "q", 1000),
            *lists(Part.VALIDATION, "h", "s", 1000),
            *lists(Part.GATE, favourite, other, 200),
        ]
        dataset = dataset_of(make_predictor(), tmp_path / favourite, chunk)
        networks.append(learn(dataset, Recipe(epochs=2), search=False).network)
    torch.testing.assert_close(*(network.state_dict() for network in networks))
    assert measure(predict_parts(networks[0], dataset, Part.VALIDATION)).auc > 0.99


@pytest.mark.parametrize(("denoised", "epochs"), [(0.6, [3, 2]), (0.5, [3, 3]), (0.4, [3, 3, 3])])
def test_a_strength_that_is_clearly_behind_is_given_up_early(tmp_path, monkeypatch, denoised, epochs):
    fits = {}

    def losses(fit):
        fits[fit.recipe.strength] = fit
        return np.full(4, denoised if fit.recipe.strength else 0.5), False

    monkeypatch.setattr("training.learn._losses", losses)
    chunk = [one for part in Part for one in lists(part, "p", "q", 10)]
    learn(dataset_of(make_predictor(), tmp_path / "lists", chunk), Recipe(epochs=3), search=True)
    assert [len(fit.curve) for fit in fits.values()] == epochs
