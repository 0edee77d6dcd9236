import numpy as np
import pytest
from msgspec.structs import replace

from slatewise.events import Answer
from slatewise.slate import Slate
from training.curves import CAUTIOUS, PRIOR, CurveTally

ITEMS, SLOTS = np.array(list("abcdef")), np.arange(1, 7)


def slates(count, exponent, merit=0.7, swap_chance=0.0, surface="", **answered):
    """An order whose items' appeal falls as rank^-merit. A swap trades the top item for another."""
    random = np.random.default_rng(0)
    for _ in range(count):
        order, swapped = SLOTS - 1, None
        if random.random() < swap_chance:
            swapped = 1, int(random.integers(2, 7))
            order[[0, swapped[1] - 1]] = order[[swapped[1] - 1, 0]]
        items = ITEMS[order].tolist()
        clicked = ITEMS[order][random.random(6) < 0.7 * (order + 1.0) ** -merit * SLOTS**-exponent].tolist()
        answer = Answer("u", "r", 0, [], top=items, swap_chance=swap_chance, swapped=swapped, **answered)
        clicks = dict.fromkeys(clicked, (0, 0.0))
        yield Slate("r", 0, items, SLOTS.tolist(), surface=surface, clicks=clicks, answer=answer)


def curves(*logs, surfaces=("",)):
    tally = CurveTally(window=1)
    for log in logs:
        for slate in log:
            tally.add(slate)
    return tally.curves(surfaces)


@pytest.mark.parametrize("exponent", [0.1, 0.6, 1.3])
def test_swaps_part_the_curve_from_the_orders_merit(exponent):
    curve = curves(slates(5000, exponent, swap_chance=0.3))[""]
    assert curve.low <= exponent <= curve.high < curve.low + 0.25
    assert curve.exponent == pytest.approx(exponent, abs=0.1)
    assert curve.decline > exponent + 0.35
    assert curve.swaps == pytest.approx(1500, rel=0.1)


def test_pinned_items_do_not_bend_the_curve():
    """Nobody clicks these, and their pin is in a slot that other answers swap."""
    duds = (replace(one, clicks={}) for one in slates(5000, 0.6, pinned=["a"]))
    duds = (replace(one, answer=replace(one.answer, swap_chance=0.3)) for one in duds)
    curve = curves(slates(5000, 0.6, swap_chance=0.3), duds)[""]
    assert curve.low <= 0.6 <= curve.high < curve.low + 0.25


@pytest.mark.parametrize("how", [{}, {"swap_chance": 0.005}, {"swap_chance": 0.5, "explored": {"f": 0.1}}])
def test_without_enough_plain_swaps_the_prior_stands(how):
    curve = curves(slates(2000, 0.9, **how))[""]
    assert (curve.exponent, curve.low, curve.high, curve.swaps) == (CAUTIOUS, *PRIOR, 0)


def test_the_prior_is_no_steeper_than_the_clicks_fall():
    curve = curves(slates(3000, 0.1, merit=0))[""]
    assert curve.exponent == curve.decline == pytest.approx(0.1, abs=0.03)
    assert curve.low <= curve.exponent < curve.high < 0.15


@pytest.mark.parametrize(
    "log",
    [[], [Slate("r", 0, ["a", "b"], [1, 2])] * 9, [Slate("r", 0, ["a"], [3], clicks={"a": (0, 0)})] * 99],
    ids=["no lists", "no clicks", "one slot"],
)
def test_a_log_that_tells_nothing_gets_the_prior(log):
    curve = curves(log)[""]
    assert (curve.exponent, curve.low, curve.high) == (CAUTIOUS, *PRIOR)


def test_each_named_surface_has_its_curve_and_the_rest_share_one():
    exponents = {"feed": 0.2, "rare": 1.2, "": 1.2}
    logs = (slates(1500, exponent, 0.2, 0.5, name) for name, exponent in exponents.items())
    found = curves(*logs, surfaces=["", "feed"])
    assert [curve.exponent for curve in found.values()] == pytest.approx([1.2, 0.2], abs=0.15)
    assert found[""].swaps == pytest.approx(2 * found["feed"].swaps, rel=0.1)
