import pytest
import torch

from tests.slatewise.shop import make_predictor
from tests.training.datasets import dataset_of
from tests.training.test_learn import lists
from training.fit import Fit
from training.recipe import Recipe
from training.survey import Part


@pytest.fixture
def cores():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_any_number_of_threads_learns_the_same_weights(tmp_path, monkeypatch, cores):
    monkeypatch.setattr("training.threads.FEWEST_ROWS", 10)
    chunk = [one for part in Part for one in lists(part, "h", "s", 100)]
    dataset, learned = dataset_of(make_predictor(), tmp_path, chunk), []
    for count in 1, 3:
        cores(count)
        learned.append(Fit(dataset, Recipe(epochs=2, batch_rows=40, unordered=0.5, new_items=0.5)).run())
        assert torch.get_num_threads() == count
    torch.testing.assert_close(*(fit.model.state_dict() for fit in learned), atol=1e-3, rtol=0)
    assert learned[0].curve == [pytest.approx(losses, 1e-4) for losses in learned[1].curve]
