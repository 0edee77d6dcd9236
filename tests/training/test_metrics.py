import math

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from training.metrics import measure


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


def test_predictions_that_are_not_finite_have_no_figures():
    rows = pl.DataFrame({"list": [0, 0], "clicked": [0, 1], "score": [0.1, math.nan], "ctr": [0.1, math.nan]})
    assert math.isnan(measure(rows).log_loss)
