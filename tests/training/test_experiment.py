import math
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from slatewise.clock import HOUR
from slatewise.events import Action, Answer
from slatewise.registry import Experiment
from slatewise.settings import Settings
from slatewise.slate import Slate
from training.experiment import compare

EXPERIMENT = Experiment(1, "1", "2", share=0.5, started=10, stopped=100)
SETTINGS = Settings(home=Path())
ITEMS = list("abcdefghij")


def slate(version, timestamp=10, **clicks):
    shown = Slate("r", timestamp, ITEMS, list(range(1, 11)), model_version=version, clicks=clicks)
    paid = [Action("", "click", at, item, "r", clicks[item][1]) for item, at in shown.joined(HOUR).items()]
    return replace(shown, actions=paid)


def traffic(experiment, users, lift=1.0):
    """Users differ widely in how often they come and click, and a few clicks bring most of the revenue."""
    random = np.random.default_rng(experiment.id)
    for user, (visits, rate) in enumerate(
        zip(random.geometric(0.3, users), random.beta(1, 9, users), strict=True)
    ):
        version = experiment.version_for(str(user))
        for clicks in random.binomial(10, min(1, rate * (lift if version == "2" else 1)), visits):
            marks = {item: (10, random.lognormal(2, 1) * (random.random() < 0.2)) for item in ITEMS[:clicks]}
            yield str(user), slate(version, **marks)


def test_a_real_lift_is_found_and_lies_in_the_interval():
    found = compare(EXPERIMENT, traffic(EXPERIMENT, 4000, lift=1.4), SETTINGS)
    assert 0 < found.click_rate.low < 0.04 < found.click_rate.high
    assert found.click_rate.significant
    assert found.revenue_per_thousand.significant
    assert found.control.click_rate.low < 0.1 < found.control.click_rate.high


def test_repeating_each_users_lists_adds_no_certainty():
    lists = list(traffic(EXPERIMENT, 200))
    once, often = (compare(EXPERIMENT, sorted(lists * n, key=lambda pair: pair[0]), SETTINGS) for n in (1, 5))
    assert often.control.impressions == 5 * once.control.impressions
    assert often.click_rate.low == pytest.approx(once.click_rate.low)


def test_only_joined_clicks_on_labelled_lists_of_the_period_count():
    found = compare(
        EXPERIMENT,
        [
            ("a", slate("1", a=(500, 3.0), b=(2 * HOUR, 9.0), z=(10, 9.0))),
            ("a", slate("1")),
            ("a", slate("1", timestamp=9)),
            ("a", slate("1", timestamp=100)),
            ("b", slate(None)),
            ("b", Slate("orphan", 10, clicks={"a": (10, 9.0)})),
        ],
        SETTINGS,
    )
    arm = found.control
    assert (arm.users, arm.impressions, arm.clicks, found.impressions_left_out) == (1, 2, 1, 1)
    assert (arm.click_rate.value, arm.revenue_per_thousand.value) == (0.05, 1500)
    assert math.isnan(arm.click_rate.low)
    assert not found.click_rate.significant


def test_a_user_who_saw_both_models_counts_in_the_assigned_arm():
    found = compare(EXPERIMENT, [("a", slate("1")), ("a", slate("2"))], SETTINGS)
    counted = [arm.model_version for arm in (found.control, found.challenger) if arm.users]
    assert (counted, found.impressions_left_out) == ([EXPERIMENT.version_for("a")], 1)


def test_an_arm_without_a_single_click_is_significantly_worse():
    assert compare(EXPERIMENT, traffic(EXPERIMENT, 200, lift=0), SETTINGS).click_rate.high < 0


def test_users_lost_from_one_arm_fail_the_split_check():
    kept = [(user, s) for user, s in traffic(EXPERIMENT, 2000) if s.model_version == "1" or int(user) % 4]
    assert not compare(EXPERIMENT, kept, SETTINGS).split.ok


def test_each_goal_and_the_objective_get_a_verdict():
    lists = []
    for user in map(str, range(2000)):
        version, number = EXPERIMENT.version_for(user), int(user)
        bought = [Action(user, "purchase", at, "a", revenue=5.0) for at in (20, 30)] * (number % 4 == 0)
        hated = [Action(user, "hate", 20, "b")] * (number % (2 if version == "2" else 20) == 0)
        lists.append((user, replace(slate(version), actions=bought + hated)))
    found = compare(EXPERIMENT, lists, replace(SETTINGS, objective={"purchase": 1, "hate": -2, "unseen": 1}))
    verdicts = {goal: change.verdict for goal, change in found.goals.items()}
    assert verdicts == {"click": "cannot tell yet", "hate": "worse", "purchase": "cannot tell yet"}
    assert (
        found.objective.verdict == "worse"
        and found.goals["hate"].lift.low < 9 < found.goals["hate"].lift.high
    )
    assert found.control.revenue + found.challenger.revenue == 500 * 10
    rates = {goal: rate.value for goal, rate in found.control.goals.items()}
    assert rates["purchase"] == pytest.approx(found.control.revenue / 10 / (10 * found.control.impressions))
    assert found.control.objective.value == pytest.approx(rates["purchase"] - 2 * rates["hate"])
    by_revenue = compare(EXPERIMENT, lists, replace(SETTINGS, objective="revenue"))
    assert by_revenue.objective == by_revenue.revenue_per_thousand


@pytest.mark.parametrize(("challenger", "counted", "left_out"), [("2", 2, 0), ("incoming", 1, 2)])
def test_the_answer_names_the_arm_and_the_catalogue_has_no_incoming_order(challenger, counted, left_out):
    lists = [
        (
            version,
            replace(slate(None), answer=Answer("", "r", 10, [], model_version=version, retrieved=found)),
        )
        for version in ("1", challenger)
        for found in (False, True)
    ]
    found = compare(replace(EXPERIMENT, challenger=challenger), lists, SETTINGS)
    assert (found.control.impressions, found.challenger.impressions) == (counted, counted)
    assert (found.recommendations_left_out, found.impressions_left_out) == (left_out, 0)
