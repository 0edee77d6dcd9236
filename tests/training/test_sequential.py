"""Simulated experiments whose report is read every day. `pytest -s` prints the figures in the docs."""

import numpy as np
import pytest

from training.sequential import Ratio, difference, estimate, share_p_value

DAYS = 28


def ratio(x, y):
    return Ratio(np.count_nonzero(y), x.sum(), y.sum(), x @ x, x @ y, y @ y, np.abs(x).sum())


def misses(interval, truth):
    return interval.low > truth or interval.high < truth


def daily(random, users, share, lift=1.0):
    """Each day's ratios of both arms, for clicks and for revenue.

    Users differ widely in how often they return and click, and a few purchases bring most of the revenue.
    """
    chosen = random.random(users) < share
    lists = random.poisson(random.gamma(0.5, 0.4, users), (DAYS, users))
    clicks = random.binomial(10 * lists, random.beta(1, 9, users) * np.where(chosen, lift, 1) / 2)
    revenue = random.binomial(clicks, 0.1) * random.lognormal(0, 1, users)
    revenue[revenue > 0] *= random.lognormal(2, 1.5, np.count_nonzero(revenue))
    for seen, *totals in zip(*(one.cumsum(0, float) for one in (lists, clicks, revenue)), strict=True):
        yield [[ratio(total[arm], seen[arm]) for arm in (~chosen, chosen)] for total in totals]


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.5, 0.1])
def test_looking_every_day_raises_under_one_false_alarm_in_twenty(share):
    random, alarms = np.random.default_rng(0), []
    for _ in range(500):
        days = list(daily(random, 2000, share))
        clicks, revenue = ([difference(*day[at]) for day in days] for at in range(2))
        one_look_rule = (
            abs(new.value - old.value) > 1.96 * (old.spread / old.users + new.spread / new.users) ** 0.5
            for (old, new), _ in days
        )
        alarms.append(
            [
                any(one.significant for one in clicks),
                any(one.significant for one in revenue),
                any(misses(estimate(new, old), 0.5) for (old, new), _ in days),
                any(misses(estimate(new, old), 0.05 * np.exp(0.5 + 3.125)) for _, (old, new) in days),
                any(one_look_rule),
            ]
        )
    *ours, naive = np.mean(alarms, 0)
    print(f"share {share}: clicks, revenue, the arm's own two intervals {ours}; a fixed 95% interval {naive}")
    assert max(ours) < 0.05 and naive > 0.15


@pytest.mark.slow
def test_a_real_lift_is_found_and_stays_in_its_interval():
    random, found, held = np.random.default_rng(1), [], []
    for _ in range(40):
        changes = [difference(*clicks) for clicks, _ in daily(random, 10_000, 0.5, lift=1.2)]
        found.append(any(one.verdict == "better" for one in changes))
        held.append(not any(misses(one.lift, 0.2) for one in changes))
        assert all((one.low > 0) == (one.lift.low > 0) == one.significant for one in changes[1:])
    print(f"found {np.mean(found)}, held on every day {np.mean(held)}")
    assert np.mean(found) >= 0.9 and np.mean(held) >= 0.95


def test_the_split_check_may_be_repeated_too():
    counts = np.random.default_rng(0).binomial(200, 0.1, (100, 20)).cumsum(1)
    least = [min(share_p_value(n, 200 * day, 0.1) for day, n in enumerate(run, 1)) for run in counts]
    assert np.mean(np.array(least) < 0.05) <= 0.05
    assert share_p_value(300, 4000, 0.1) < 0.001
