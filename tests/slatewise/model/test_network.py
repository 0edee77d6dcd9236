"""From the heads' logits to each goal's probability, and from a click's list to its interest vector."""

import numpy as np
import pytest
import torch

from slatewise.features.batch import make_batch
from slatewise.slate import Slate
from slatewise.state import UserState
from tests.slatewise.shop import T, collected, make_predictor, slate


def test_a_goal_is_reached_with_a_click_or_without_one():
    network = make_predictor().bundle.network
    # The click; a purchase and revenue after a click; the same without one.
    logits = torch.tensor([[0.4, 0.5, 0.25, 0.1, 0.05]]).logit()
    network.calibration = torch.tensor([[2.0], [-1.0]]).repeat(1, 5)
    for seen, chances in (1.0, [0.4, 0.26, 0.13]), (0.5, [0.2, 0.14, 0.07]):
        found = network.chances((logits + 1) / 2, seen)
        assert list(found) == ["click", "purchase", "revenue"]
        assert [float(chance) for chance in found.values()] == pytest.approx(chances)


@torch.no_grad()
def test_a_slot_changes_only_the_chance_of_being_seen_where_the_rank_is_known():
    predictor = make_predictor()
    lists = [slate("abcd", surface="home"), slate("abcd", surface="other"), slate("abcd", ordered=False)]
    batch = make_batch(collected(predictor, *((UserState(), one) for one in lists)), np.arange(3))
    logits, seen = predictor.bundle.network.placed(batch, torch.zeros(12, 5))
    assert seen.tolist() == pytest.approx(
        [at**-exponent for exponent in (1, 0.5, 0.5) for at in (1, 2, 3, 4)]
    )
    assert not logits[:9].any() and not logits[:, 1:].any()
    assert (logits[8:, 0].diff() < 0).all()  # without a rank, the slot stands for the order's merit too


def test_the_same_click_says_more_among_items_of_another_kind():
    kinds = {"a1": "hat", "a2": "hat", "a3": "hat", "b1": "shoe", "b2": "shoe"}
    predictor = make_predictor(versions=[(item, 0, {"kind": kind}) for item, kind in kinds.items()])
    hat = predictor.bundle.network.item_fields.tokens.data.zero_()[1].fill_(1)
    lists = [Slate("r", T, ["a1", *others], [1, 2, 3]) for others in (["a2", "a3"], ["b1", "b2"])]
    among_hats, among_shoes = predictor.encode([one.context("a1", T) for one in lists])
    assert among_shoes - among_hats == pytest.approx(hat.numpy(), abs=0.2)
