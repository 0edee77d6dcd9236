import pytest

from slatewise.events import Action
from slatewise.state import UserState
from tests.slatewise.shop import T, history, make_predictor, slate
from tests.training.datasets import dataset_of
from training.report.derive import weigh_factors
from training.survey import Part


def test_what_matters_is_weighed_on_all_the_held_out_lists_however_ids_sort(tmp_path):
    predictor, viewer = make_predictor(), history(Action("u", "view", T, "a"))
    fitted = [(history(Action("u", "purchase", T, "a")), slate("abc"), Part.FIT)]
    visitors, accounts = ([(state, slate("abc"), Part.GATE)] * 3 for state in (UserState(), viewer))
    one, other = (
        weigh_factors(
            predictor.bundle, dataset_of(predictor, tmp_path / str(len(chunks)), *chunks), {"click": 1}
        )
        for chunks in [(fitted, visitors, accounts), (accounts, visitors)]
    )
    assert one == pytest.approx(other)
    assert {("action", "click"), ("action", "view"), ("field", "kind")} <= one.keys()
    assert list(one.values()) == sorted(one.values(), reverse=True)
