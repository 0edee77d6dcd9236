import math
import pickle

import numpy as np
import polars as pl
import pytest
from msgspec.structs import astuple
from scipy.special import expit
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from training.accuracy import BINS, MetricTally, measure


def test_figures_equal_scikit_learns_with_ties():
    draw = np.random.default_rng(0)
    clicked, score, ctr = draw.random((50, 14)) < 0.1, *draw.integers(1, 9, (2, 50, 14)) / 10
    columns = {"clicked": clicked.astype(np.int8), "score": score, "ctr": ctr}
    found = measure(
        pl.DataFrame({"list": np.arange(50).repeat(14)} | {k: v.ravel() for k, v in columns.items()})
    )
    some = clicked.any(1)
    assert found.auc == pytest.approx(roc_auc_score(clicked.ravel(), ctr.ravel()))
    assert found.log_loss == pytest.approx(log_loss(clicked.ravel(), ctr.ravel()))
    assert found.ndcg == pytest.approx(ndcg_score(clicked[some], score[some], k=10))
    assert found.predicted_over_actual == pytest.approx(ctr.sum() / clicked.sum())


@pytest.mark.parametrize("spread", [1e-4, 1, 4])
def test_merged_tallies_stay_small_and_give_the_figures_of_all_the_rows(spread):
    draw, count = np.random.default_rng(0), 3 * BINS
    merit = draw.normal(0, 1, count)
    clicked, ctr = draw.random(count) < expit(merit - 3), expit(spread * merit - 3)
    rows = pl.DataFrame({"list": np.arange(count) // 16, "clicked": clicked, "score": ctr, "ctr": ctr})
    merged = MetricTally()
    for part in rows.clear(), rows[:160], rows[160 : 2 * BINS], rows[2 * BINS :]:
        merged.merge(MetricTally().add(part))
    assert astuple(merged.metrics()) == pytest.approx(astuple(measure(rows)), rel=1e-9)
    assert merged.metrics().auc == pytest.approx(roc_auc_score(clicked, ctr), abs=1e-6)
    assert len(pickle.dumps(merged)) < 25 * BINS


def test_predictions_that_are_not_finite_have_no_figures():
    rows = pl.DataFrame({"list": [0, 0], "clicked": [0, 1], "score": [0.1, math.nan], "ctr": [0.1, math.nan]})
    assert math.isnan(measure(rows).log_loss)
