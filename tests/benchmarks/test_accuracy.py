"""The accuracy benchmarks' own logic, and each of them once on a tiny log."""

import math
from functools import partial

import pytest
import torch

from benchmarks import dcf_peers, movielens
from benchmarks.collaborative import Graph, Propagate
from benchmarks.runs import Runs, table
from slatewise import clock
from streaming.simulator import Scenario, simulate

TINY = Scenario(lists=400, users=40, items=60, click_rate=0.2, days=0.5, end=clock.parse_time("2026-06-01"))
SHARE = 0.25


def test_runs_are_tuned_on_validation_and_resume(tmp_path):
    calls = []

    def run(trial, seed):
        calls.append((trial, seed))
        return {"validation": -abs(trial - 2), "AUC": trial / 10 + seed / 100}

    for _ in range(2):
        found = Runs(tmp_path).tuned("model", run, [1, 2, 3], [0, 1, 2])
    assert calls == [(1, 0), (2, 0), (3, 0), (2, 1), (2, 2)]
    assert table("Model", {"A": found}, ["AUC", "trial"]).endswith("| A | 0.2100 ± 0.0100 | 2 |\n")


def test_recall_and_ndcg_leave_out_known_items():
    scores, (known, hits) = -torch.arange(30.0)[None], torch.zeros(2, 1, 30, dtype=torch.bool)
    known[0, 0], hits[0, [2, 29]] = True, True
    figures = movielens.top_figures(scores, known, hits)
    second = 1 / math.log2(3)
    assert (figures["R@5"], figures["N@5"]) == pytest.approx((0.5, second / (1 + second)))


def test_graph_propagation_has_the_right_gradient():
    graph = Graph(torch.tensor([[0, 2], [0, 3], [1, 3]]), nodes=5)
    graph.weights = graph.weights.double()
    vectors = torch.randn(5, 2, dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradcheck(Propagate.apply, (vectors, graph))


@pytest.fixture
def ratings():
    """Of two camps of users. Chance finds 0.15 of a user's hits in five tries."""
    pairs = torch.cartesian_prod(torch.arange(30), torch.arange(60))
    pairs = pairs[pairs.sum(1) % 2 == 0]
    ratings = movielens.Ratings(torch.column_stack([pairs, torch.full([len(pairs)], 5)]))
    assert not (ratings.test & ratings.before_test).any()
    return ratings


@pytest.mark.slow
@pytest.mark.parametrize("kind", movielens.SCHEDULES)
def test_each_filter_finds_two_camps_of_users(ratings, kind, monkeypatch):
    monkeypatch.setitem(movielens.SCHEDULES, kind, (12, 256, 0.02))
    assert movielens.run(ratings, kind, movielens.Corrections(), 0.02, seed=0)["R@5"] > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("name", dcf_peers.PEERS)
def test_each_peer_of_dcf_finds_two_camps_of_users(ratings, name, monkeypatch):
    monkeypatch.setitem(movielens.SCHEDULES, dcf_peers.GMF, (12, 256, 0.02))
    peer, trials = dcf_peers.PEERS[name]
    assert dcf_peers.run(ratings, peer, trials[1], seed=0)["R@5"] > 0.5


@pytest.fixture(scope="module")
def noisy():
    pytest.importorskip("lightgbm", reason="needs the bench extra")
    from benchmarks.false_clicks import NoisyLog
    from benchmarks.holdout import Holdout

    return NoisyLog(Holdout(partial(simulate, TINY), TINY.time_of(300)), SHARE)


@pytest.mark.slow
def test_false_clicks_are_told_from_real_ones(noisy):
    assert len(noisy.is_false) == noisy.prepared.dataset.clicks
    assert noisy.is_false.float().mean() == pytest.approx(SHARE, abs=0.02)
    assert noisy.later.outcomes.clicked.sum() == noisy.clean.later.outcomes.clicked.sum()


@pytest.mark.slow
def test_boosting_counts_only_earlier_events_and_learns(noisy):
    from benchmarks.boosting import boost
    from benchmarks.tabular import handmade, same_inputs

    rows = handmade(noisy.clean)
    firsts = rows.filter(rows["user.shown"] == 0)
    assert firsts["list"].n_unique() == TINY.users
    assert firsts["user.clicks"].sum() == firsts["skips.category.shown"].sum() == 0
    for features in rows, same_inputs(noisy.clean):
        assert 0.6 < boost(features, noisy.cut, leaves=4, seed=0)["AUC"] < 0.9


@pytest.mark.slow
def test_every_rival_trains_in_the_products_loop(noisy):
    from benchmarks.rivals import MODELS
    from training.fit import Fit
    from training.recipe import Recipe

    for name, model in MODELS.items():
        fit = Fit(noisy.clean.prepared.dataset, Recipe(epochs=1, batch_rows=1000), model).run()
        assert noisy.clean.test(fit.model)["AUC"] > 0.55, name
