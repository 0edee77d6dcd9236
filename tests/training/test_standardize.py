import copy

import pytest
import torch

from slatewise.features import kernel
from slatewise.state import UserState
from tests.slatewise.shop import SCHEMA, history, make_predictor, slate
from tests.training.datasets import dataset_of
from training.standardize import standardize
from training.survey import Part


def test_limits_and_spreads_come_from_all_the_fitted_lists_however_ids_sort(tmp_path):
    predictor = make_predictor()
    visitors, accounts = ([(state, slate("abc"), Part.FIT)] * 100 for state in (UserState(), history()))
    held_out = [(UserState(), slate("abc", item_fields=[{"price": 10}] * 3), Part.GATE)] * 100
    networks = [copy.deepcopy(predictor.bundle.network) for _ in range(2)]
    for network, chunks in zip(networks, [(visitors, accounts), (held_out, accounts, visitors)], strict=True):
        standardize(network, dataset_of(predictor, tmp_path / str(len(chunks)), *chunks))
    torch.testing.assert_close(*(network.state_dict() for network in networks))
    lists = [feature.name for feature in kernel.features(SCHEMA)].index("user.lists")
    two = float(torch.tensor(2).log1p())
    assert network.limits[:, lists].tolist() == pytest.approx([0, two])
    assert (network.center[lists], network.spread[lists]) == pytest.approx((two / 2, two / 2), abs=1e-4)
