import numpy as np
import pytest
import torch

from slatewise.state import UserState
from tests.slatewise.shop import T, make_predictor, slate
from tests.training.datasets import dataset_of
from training.accuracy import measure
from training.backtest import predict_parts
from training.fit import Fit
from training.learn import STRENGTHS, learn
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


@pytest.fixture
def few_lists(tmp_path):
    chunk = [one for part in Part for one in lists(part, "p", "q", 60)]
    return dataset_of(make_predictor(), tmp_path / "lists", chunk)


@pytest.mark.parametrize(
    ("early", "last", "chosen", "epochs"),
    [
        ([0.5, 0.51], [], 0, [3, 2]),
        ([0.5, 0.4], [0.5, 0.49999], 0, [3, 3]),
        ([0.5, 0.4], [0.5, [0.1, 0.7]], 0, [3, 3]),
        ([0.5, 0.4, 0.45], [0.5, 0.4], 1, [3, 3, 2]),
        ([0.5, 0.4, 0.3], [0.5, 0.4, 0.45], 1, [3, 3, 3]),
        ([0.5, 0.4, 0.3], [0.5, 0.4, 0.3], 2, [3, 3, 3]),
    ],
)
def test_denoising_grows_while_it_clearly_helps_and_is_given_up_once_behind(
    few_lists, monkeypatch, early, last, chosen, epochs
):
    fits = {}

    def losses(fit):
        fits[at := STRENGTHS.index(fit.recipe.strength)] = fit
        return np.resize((early if len(fit.curve) == 2 else last)[at], 4), False

    monkeypatch.setattr("training.learn._losses", losses)
    denoising = learn(few_lists, Recipe(epochs=3), search=True).denoising
    assert denoising.strength == STRENGTHS[chosen]
    assert (denoising.dropped > 0) == (chosen > 0)
    assert [len(fit.curve) for fit in fits.values()] == epochs


def test_a_fit_that_branches_off_after_an_epoch_equals_one_that_denoised_from_the_start(few_lists):
    first = Fit(few_lists, Recipe(epochs=3)).run(1)
    for strength in 0.2, 0:
        branch, whole = first.denoising(strength).run(), Fit(few_lists, Recipe(epochs=3, strength=strength))
        assert branch.curve == whole.run().curve
        torch.testing.assert_close(branch.model.state_dict(), whole.model.state_dict())


@pytest.mark.parametrize(("steady", "epochs"), [(10, 3), (1000, 6)])
def test_a_log_with_few_clicks_gets_one_more_epoch_to_improve(few_lists, monkeypatch, steady, epochs):
    losses = iter([0.5, 0.4, 0.41, 0.3, 0.31, 0.2999])
    monkeypatch.setattr("training.fit.STEADY_CLICKS", steady)
    monkeypatch.setattr(Fit, "_calibrate", lambda _: next(losses))
    assert len(Fit(few_lists, Recipe()).run().curve) == epochs
