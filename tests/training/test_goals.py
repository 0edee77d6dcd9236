import numpy as np
import pytest

from slatewise.clock import DAY, HOUR, MINUTE, SECOND
from slatewise.events import Action
from slatewise.slate import Slate
from training.goals import FEWEST_CREDITS, MAX_GOALS, GoalTally

END = 100 * DAY


def listed(name, timestamp=0, delay=SECOND, item="a", revenue=0.0):
    """Four items, a click on the first, and one action."""
    action = Action("", name, timestamp + delay, item, "r", revenue)
    return Slate("r", timestamp, list("abcd"), [1, 2, 3, 4], clicks={"a": (timestamp, 0)}, actions=[action])


def goals(slates, wanted=()):
    tally = GoalTally(HOUR, END)
    for slate in slates:
        tally.add(slate)
    return tally.goals(wanted)


def test_delays_are_recovered_although_young_lists_have_had_only_the_quick_ones():
    random = np.random.default_rng(0)
    ages, delays = random.integers(8 * DAY, size=(2, 20_000)) // [[1], [2]]  # delays are even up to 4 days
    ages, delays = ages[delays <= ages].tolist(), delays[delays <= ages].tolist()
    [goal] = goals(listed("buy", END - age, delay) for age, delay in zip(ages, delays, strict=True))
    found = goal.matured(np.array([0, DAY, 2 * DAY, 3 * DAY, 5 * DAY, 900 * DAY]))
    assert found == pytest.approx([0, 0.25, 0.5, 0.75, 1, 1], abs=0.02)
    assert np.mean(np.array(delays) <= 2 * DAY) > 0.57  # what a plain count would have said
    assert found[0] > 0  # or an outcome that came at once would be impossible


def test_an_action_stamped_before_its_list_has_no_delay():
    [goal] = goals([listed("like", END, -MINUTE)], ["like"])
    assert goal.matured(np.array([0, DAY])).tolist() == [1, 1]


def test_a_goal_is_credited_often_or_is_wanted():
    slates = [listed("cart")] * FEWEST_CREDITS + [listed("share")] * (FEWEST_CREDITS - 1) + [listed("hate")]
    assert [goal.name for goal in goals(slates)] == ["cart"]
    assert [goal.name for goal in goals(slates, ["click", "hate", "never"])] == ["hate", "cart"]


def test_of_too_many_goals_the_wanted_and_revenue_are_kept():
    slates = [listed(f"common{number}") for number in range(2 * MAX_GOALS)] * 30
    found = goals([*slates, listed("rare"), *[listed("click", revenue=0.1)] * 20], ["rare"])
    assert len(found) == MAX_GOALS and [goal.name for goal in found[:2]] == ["rare", "revenue"]


def test_rates_are_apart_for_clicked_items_and_the_others():
    [goal] = goals([listed("like")] * 400 + [listed("like", item="b")] * 600)
    assert goal.rates == pytest.approx((400 / 1000, 600 / 3000), abs=1e-3)
