import numpy as np
import pytest
import torch
from msgspec.structs import replace

from slatewise.events import Action
from slatewise.features.kernel import with_blocks
from slatewise.state import UserState
from tests.slatewise.shop import SCHEMA, T, make_predictor, slate
from tests.training.datasets import dataset_of
from training.fields import choose_columns
from training.privacy import Holders
from training.survey import Part
from training.value import fit_value

RANDOM = np.random.default_rng(0)
ITEMS = [
    {
        "price": round(RANDOM.lognormal(3.4, 1), 2),
        "stars": RANDOM.normal(),
        "kind": ("hat", "shoe")[number % 2],
    }
    for number in range(400)
]


def fitted(folder, earns, gate_earns=1e9):
    """What items that never sold are expected to earn, once each of the first 300 has sold twice."""
    predictor = make_predictor(
        with_blocks(replace(SCHEMA, item=choose_columns(ITEMS, Holders([], ITEMS), (), ())[0]))
    )
    sales = []
    for part in Part:
        for item in ITEMS[:300]:
            sale = Action("", "purchase", T, "x", revenue=gate_earns if part == Part.GATE else earns(item))
            sales.append((UserState(), slate("x", item_fields=[item], actions=[sale]), part))
    value = predictor.bundle.network.value
    fit_value(value, dataset_of(predictor, folder, sales[::2], sales[1::2]))
    tokens, numbers = map(torch.from_numpy, predictor.bundle.schema.item.encode(ITEMS[300:]))
    return value(torch.zeros(100, dtype=torch.long), tokens, numbers).numpy()


def test_revenue_follows_the_price_and_the_kind_and_not_the_held_out_sales(tmp_path):
    def earns(item):
        return item["price"] * {"hat": 0.1, "shoe": 0.3}[item["kind"]]

    assert fitted(tmp_path, earns) == pytest.approx([earns(item) for item in ITEMS[300:]], rel=0.05)


def test_noisy_amounts_give_their_mean_and_not_their_median(tmp_path):
    random = np.random.default_rng(1)
    found = fitted(tmp_path, lambda item: item["price"] * int(random.choice([1, 1, 1, 9])))
    assert np.median(found / [item["price"] for item in ITEMS[300:]]) == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize("amount", [1e-6, 5, 1e15])
def test_a_fixed_fee_of_any_size_is_that_fee(amount, tmp_path):
    assert fitted(tmp_path, lambda _: amount) == pytest.approx(amount, rel=1e-3)


def test_a_limit_on_rows_draws_from_all_the_sales(tmp_path, monkeypatch):
    monkeypatch.setattr("training.value.MAX_ROWS", 100)
    amounts = iter([1] * 300 + [3] * 300)
    assert fitted(tmp_path, lambda _: next(amounts)).mean() == pytest.approx(2, rel=0.15)
