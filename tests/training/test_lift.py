import math

import numpy as np
import polars as pl
import pytest

from slatewise.features.schema import Curve
from training.lift import FEWEST_USERS, LiftTally, lifts, moved, with_revenue

PRIOR, CLICKS, SIZE = Curve(0.5, 0.3, 1, 1), {"click": 1}, 8


def lift(outcomes, weights, curves):
    return LiftTally(weights, curves).add(outcomes).lift()


def exactly(exponent):
    return Curve(exponent, exponent, exponent, exponent)


def shop(exponent, lists=6000, seed=0, sign=1):
    """The outcomes of a noisy engine's order, and the true lift of ordering by `sign` times the appeal."""
    random, seen = np.random.default_rng(seed), np.arange(1, SIZE + 1) ** -exponent
    appeal = random.beta(1, 3, (lists, SIZE))
    appeal = np.take_along_axis(appeal, np.argsort(random.normal(-appeal, 0.4)), 1)
    number = np.arange(lists).repeat(SIZE)
    rows = {
        "list": number,
        "user": number // 3,
        "surface": number * 0,
        "boost": np.ones(len(number)),
        "position": np.tile(np.arange(1, SIZE + 1), lists),
        "score": sign * appeal.ravel(),
        "got.click": (random.random(appeal.shape) < appeal * seen).ravel().astype(np.int8),
    }
    truth = (np.sort(appeal)[:, ::-sign] @ seen).sum() / (appeal @ seen).sum() - 1
    return moved(pl.DataFrame(rows), ["click"]), truth


def repeated(users, **got):
    """Each user has one outcome, which moves from slot 2 to the top."""
    row = {"surface": 0, "position": 2, "slot": 1} | {f"got.{goal}": value for goal, value in got.items()}
    return pl.DataFrame([{"user": user, **row} for user in users])


def test_an_item_takes_one_of_its_lists_own_positions_and_ties_stay_where_they_were():
    rows = pl.DataFrame(
        {
            "list": [7, 7, 7, 3, 3, 3],
            "position": [11, 12, 15, 1, 2, 3],
            "score": [0.1, 0.2, 0.9, 0.5, 0.5, 0.5],
            "got.click": [1, 0, 1, 0, 1, 0],
            "got.revenue": [0, 0, 0, 0, 0, -4],
        }
    ).with_columns(user=0, surface=0, boost=1.0)
    found = moved(rows.reverse(), with_revenue(["click"]))
    assert dict(found["position", "slot"].rows()) == {2: 2, 3: 3, 11: 15, 15: 11}


def test_the_models_order_keeps_the_pins_and_boosts_that_steered_the_list():
    rows = pl.DataFrame({"position": [1, 2, 3, 4], "score": [0.1, 0.9, 0.5, 0.2], "boost": [1.0, 0, 1, 3]})
    found = moved(rows.with_columns(pl.lit(1).alias("got.click"), list=0, user=0, surface=0), ["click"])
    assert dict(found["position", "slot"].rows()) == {4: 1, 2: 2, 3: 3, 1: 4}


def test_each_outcome_is_weighted_by_its_surfaces_curve():
    outcomes = pl.concat([repeated([0], revenue=30), repeated([1], revenue=10)]).with_columns(surface="user")
    assert lift(outcomes, {"revenue": 1}, [exactly(1), exactly(2)]).estimate == (30 * 2 + 10 * 4) / 40 - 1


@pytest.mark.parametrize("exponent", [0.3, 0.6, 1.0])
@pytest.mark.parametrize(("sign", "verdict"), [(1, "better"), (-1, "worse")])
def test_the_true_lift_is_recovered_and_the_priors_interval_holds_it(exponent, sign, verdict):
    outcomes, truth = shop(exponent, sign=sign)
    measured, guessed = (lift(outcomes, CLICKS, [curve]) for curve in (exactly(exponent), PRIOR))
    assert measured.estimate == pytest.approx(truth, rel=0.25)
    assert guessed.low <= measured.low < measured.high <= guessed.high
    assert guessed.low - 0.005 < truth < guessed.high + 0.005  # at the ends of the prior, chance decides
    assert measured.verdict == verdict and guessed.verdict in (verdict, "cannot tell yet")
    assert guessed.high - guessed.low > 1.5 * (measured.high - measured.low)


def test_the_interval_holds_the_truth_nineteen_times_in_twenty():
    shops = [shop(0.6, lists=300, seed=seed) for seed in range(200)]
    found = [(lift(outcomes, CLICKS, [exactly(0.6)]), truth) for outcomes, truth in shops]
    assert 0.91 <= np.mean([one.low < truth < one.high for one, truth in found]) <= 0.985


def test_a_users_repeated_lists_are_no_new_evidence():
    outcomes, _ = shop(0.6, lists=30)
    once, often = (lift(pl.concat([outcomes] * times), CLICKS, [exactly(0.6)]) for times in (1, 50))
    assert (often.low, often.high) == pytest.approx((once.low, once.high))
    assert once.high - once.low > 0.3


def test_shards_of_users_add_up_to_the_whole():
    outcomes, _ = shop(0.6, lists=300)
    shards = [outcomes.filter(pl.col("user") % 3 == at) for at in range(4)]
    whole, merged = (lifts(parts, ["click"], CLICKS, [PRIOR])["click"] for parts in ([outcomes], shards))
    assert (merged.estimate, merged.low, merged.high) == pytest.approx(
        (whole.estimate, whole.low, whole.high)
    )


def test_too_few_users_give_no_interval_and_no_outcome_no_estimate():
    few = lift(repeated(range(FEWEST_USERS - 1), click=1), CLICKS, [exactly(1)])
    assert few.estimate == 1 and math.isnan(few.low) and math.isnan(few.high)
    none = lift(repeated([0], click=1).clear(), CLICKS, [PRIOR])
    assert math.isnan(none.estimate) and few.verdict == none.verdict == "cannot tell yet"


@pytest.mark.parametrize(
    ("objective", "verdicts"),
    [
        ({"click": 2}, {"click": "better", "hate": "better"}),
        ({"click": 1, "hate": -0.5}, {"click": "better", "hate": "worse", "objective": "better"}),
        ({"click": 1, "hate": -50}, {"click": "better", "hate": "worse", "objective": "worse"}),
        ({"hate": -1}, {"click": "better", "hate": "worse", "objective": "worse"}),
    ],
)
def test_more_of_what_the_objective_shuns_is_worse(objective, verdicts):
    found = lifts([repeated(range(20), click=1, hate=1)], ["click", "hate"], objective, [PRIOR])
    assert {goal: one.verdict for goal, one in found.items()} == verdicts
    assert (found["hate"].low, found["hate"].high) == pytest.approx((2**0.3 - 1, 1))
