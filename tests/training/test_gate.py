import math

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from sklearn.metrics import log_loss, roc_auc_score

from training.accuracy import Metrics
from training.gate import Verdict, about, enough_to_judge, judge, keeps_up, likeness, together
from training.lift import Lift

RIVAL = Metrics(
    rows=1_000_000, lists=50_000, clicks=50_000, auc=0.8, log_loss=0.2, ndcg=0.6, predicted_over_actual=1.0
)


def verdict(rival=RIVAL, **changes):
    return judge(replace(rival, **changes), rival, "model 3", margin=0.005)


@pytest.mark.parametrize(
    "change", [{"auc": 0.9}, {"auc": 0.796}, {"log_loss": 0.2009}, {"predicted_over_actual": 1.1}]
)
def test_a_candidate_within_the_margin_passes(change):
    assert verdict(**change).passed


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"auc": 0.794}, "AUC 0.7940 against 0.8000 for model 3: worse by 0.0060, beyond the 0.0050 allowed"),
        ({"log_loss": 0.2011}, "log loss 0.2011"),
        ({"predicted_over_actual": 1.25}, "miscalibrated"),
        ({"predicted_over_actual": 0.8}, "miscalibrated"),
        ({"predicted_over_actual": 0.0}, "miscalibrated"),
        ({"log_loss": math.inf}, "not finite"),
        ({"auc": math.nan}, "not finite"),
        ({"predicted_over_actual": math.nan}, "not finite"),
        ({"rows": 0, "clicks": 0}, "no held-out lists"),
    ],
)
def test_a_bad_candidate_is_refused_with_the_reason(change, reason):
    found = verdict(**change)
    assert not found.passed
    assert [reason in given for given in found.reasons] == [True]


def test_a_click_rate_that_moved_is_no_fault_of_the_candidate_until_it_has_learned_from_it():
    surprised = replace(RIVAL, predicted_over_actual=0.6)
    assert verdict(surprised).passed
    assert not verdict(surprised, predicted_over_actual=0.5).passed
    assert not verdict(surprised, predicted_over_actual=1.5).passed
    assert not judge(surprised, RIVAL, "the click rate", 0.005).passed


def test_models_that_predict_alike_get_less_benefit_of_the_doubt():
    rival, predictions = replace(RIVAL, rows=12_000, clicks=1200), pl.Series(range(100))

    def passes(others):
        return judge(replace(rival, auc=0.785), rival, "", 0.005, likeness(predictions, others)).passed

    assert not passes(predictions**2)
    assert all(map(passes, [predictions % 3, predictions * 0, predictions[:5]]))


def test_a_rival_that_is_not_finite_can_be_replaced():
    broken = replace(RIVAL, auc=math.nan, log_loss=math.nan, predicted_over_actual=math.nan)
    assert judge(RIVAL, broken, "model 3", 0.005).passed


def test_a_slice_without_clicks_is_judged_by_log_loss():
    quiet = replace(RIVAL, rows=200, clicks=0, auc=math.nan, log_loss=0.005, predicted_over_actual=math.nan)
    assert verdict(quiet, log_loss=0.007).passed
    assert not verdict(quiet, log_loss=0.1).passed


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"auc": 0.45}, "worse than a random order"),
        ({"rows": 1000, "clicks": 80, "auc": 0.4}, "worse than a random order"),
        ({"rows": 160, "clicks": 80, "auc": 0.4}, "too little data to tell AUC 0.4000 on 80 clicks"),
        ({"rows": 1000, "clicks": 80, "auc": 0.56}, "too little data"),
        ({"clicks": 29, "auc": 0.99}, "too little data: the held-out lists have 29 clicks"),
        ({"clicks": 0, "auc": math.nan}, "too little data: the held-out lists have 0 clicks"),
        ({"rows": 50_005}, "too little data: the held-out lists have 5 items without a click"),
        ({"log_loss": math.nan}, "not finite"),
    ],
)
def test_a_model_that_cannot_be_told_from_chance_is_not_judged(change, reason):
    found = enough_to_judge(replace(RIVAL, **change))
    assert not found.passed
    assert [reason in given for given in found.reasons] == [True]


def test_a_clear_lead_is_judged_even_on_few_clicks():
    assert enough_to_judge(replace(RIVAL, rows=1000, clicks=80, auc=0.6)).passed


def test_a_lift_fails_only_if_all_of_its_interval_is_a_loss():
    def found(low, high):
        return keeps_up(Lift((low + high) / 2, low, high, ""), margin=0.005)

    assert all(found(*ends).passed for ends in [(-0.3, 0.01), (-0.3, -0.004), (math.nan, math.nan)])
    assert found(-0.2, -0.1) == Verdict(False, ["it would earn 10.0% to 20.0% less than the order shown"])


def test_one_goal_that_fails_is_the_verdict_and_is_named():
    fine, bad = about("click", Verdict(True, ["fine"])), about("purchase", Verdict(False, ["bad"]))
    assert together([fine, bad, fine]) == Verdict(False, ["`purchase`: bad"])
    assert together([fine, fine]) == Verdict(True, ["fine"])


@pytest.mark.slow
def test_on_twenty_lists_an_equal_model_is_rarely_refused_and_an_inverted_one_is():
    random = np.random.default_rng(0)

    def measure(clicked, logits):
        predicted = 1 / (1 + np.exp(-logits))
        scores = roc_auc_score(clicked, predicted), log_loss(clicked, predicted)
        return Metrics(400, 20, int(clicked.sum()), *scores, math.nan, predicted.sum() / clicked.sum())

    refused = []
    for _ in range(200):
        truth = random.normal(-3, 1, 400)
        clicked = random.random(400) < 1 / (1 + np.exp(-truth))
        rival, equal = (measure(clicked, truth + random.normal(0, 0.5, 400)) for _ in range(2))
        refused.append(
            [not judge(model, rival, "", 0.005).passed for model in (equal, measure(clicked, -6 - truth))]
        )
    equal, inverted = np.mean(refused, axis=0)
    assert equal <= 0.02
    assert inverted >= 0.95
