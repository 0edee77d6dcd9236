import numpy as np
import pytest
import torch

from slatewise.clock import HOUR, SECOND
from slatewise.events import Action, Answer
from slatewise.features.batch import make_batch
from slatewise.state import UserState
from tests.slatewise.shop import SCHEMA, T, collected, make_predictor, slate
from training.cap import Cap
from training.dataset import Chunk
from training.heads import heads
from training.outcomes import goals_reached, outcomes_of

ACTIONS = [
    Action("", "click", T + 1, "a", revenue=0.5),
    Action("", "purchase", T + 2, "a", revenue=20),
    Action("", "purchase", T + 3, "a", revenue=20),
    Action("", "purchase", T + 4, "b", revenue=9),
    Action("", "refund", T + 5, "b", revenue=-10),
]
OLD = slate("abc", T, clicks={"a": (T + 1, 0.5), "c": (T + 2 * HOUR, 0)}, actions=ACTIONS, surface="home")
YOUNG = slate("ab", T + 3 * HOUR, clicks={"b": (T + 3 * HOUR, 0)}, answer=Answer("v", "now", T, ["a", "b"]))
OUTCOMES = outcomes_of(
    SCHEMA, [("u", OLD), ("v", YOUNG)], np.array([0, 3, 5]), HOUR, T + 3 * HOUR + SECOND, Cap()
)


def test_a_goal_is_reached_once_and_revenue_only_if_some_is_kept():
    assert goals_reached(OLD) == {
        ("revenue", "a"): T + 1,
        ("purchase", "a"): T + 2,
        ("purchase", "b"): T + 4,
        ("refund", "b"): T + 5,
    }


def test_each_display_has_its_labels_and_each_list_its_maturity():
    assert OUTCOMES.clicked.tolist() == [1, 0, 0, 0, 1]
    assert OUTCOMES.reached.T.tolist() == [[1, 1, 0, 0, 0], [1, 0, 0, 0, 0]]
    assert OUTCOMES.revenue.tolist() == [40.5, -1, 0, 0, 0]
    assert OUTCOMES.matured.tolist() == [[1, 1], [0.5, 0.5]]
    assert OUTCOMES.recorded.tolist() == [0, 1]
    assert OUTCOMES.users[0] != OUTCOMES.users[1]


@torch.no_grad()
def test_a_label_counts_as_far_as_its_slot_was_seen_and_it_had_time_to_come():
    predictor, lists = make_predictor(), np.arange(2)
    examples = collected(predictor, (UserState(), OLD), (UserState(), YOUNG))
    chunk = Chunk(examples, OUTCOMES, lists, lists)
    found = heads(predictor.bundle.network, make_batch(examples, lists), chunk, lists)
    click, bought_after_a_click, bought_without = 0, 1, 3
    assert found.labels.T[[click, bought_after_a_click, bought_without]].tolist() == [
        [1, 0, 0, 0, 1],
        [1, 0, 0, 0, 0],
        [0, 1, 0, 0, 0],
    ]
    assert found.observed[:, click].tolist() == pytest.approx([1, 1 / 2, 1 / 3, 1, 2**-0.5])
    assert found.observed[:, bought_after_a_click].tolist() == [1, 0, 0, 0, 0.5]
    assert found.observed[:, bought_without].tolist() == pytest.approx([0, 1 / 2, 1 / 3, 0.5, 0])
    torch.testing.assert_close(found.thinned().sigmoid(), found.observed * found.logits.sigmoid())
