"""Where a log is cut into the lists that are fitted, that validate, and that the gate judges."""

from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slatewise.clock import DAY, HOUR, SECOND
from slatewise.errors import SlatewiseError
from slatewise.settings import Settings
from slatewise.slate import Slate
from training.curves import CurveTally
from training.goals import GoalTally
from training.survey import Part, Survey, cut
from training.validation import Profile


def parts(seconds, rival_until=0, click_every=1):
    """The part of each list, given its time."""
    profile, slates = Profile(HOUR), []
    for number, second in enumerate(seconds):
        clicks = {} if number % click_every else {"a": (second * SECOND, 0.0)}
        slates.append(Slate(str(number), second * SECOND, ["a", "b"], [1, 2], clicks=clicks))
        profile.add(slates[-1])
    found = Survey(
        0, DAY, profile, GoalTally(HOUR, DAY), CurveTally(HOUR), [(one.impression_id, one) for one in slates]
    )
    split = cut(Settings(home=Path()), found, DAY, [], rival_until * SECOND)
    return [split.part(slate) for slate in slates]


@pytest.mark.parametrize(
    ("rival_until", "click_every", "sizes"),
    [
        (0, 1, [3200, 400, 400]),
        (0, 40, [2400, 800, 800]),  # few clicks: twice the share
        (3000, 1, [3200, 400, 400]),
        (3600, 1, [3400, 400, 200]),  # half of what is new is learned
        (3880, 1, [3500, 400, 100]),  # unless the gate would have too few clicks
        (3970, 1, [3570, 400, 30]),
    ],
)
def test_the_newest_lists_are_held_out(rival_until, click_every, sizes):
    found = parts(range(1, 4001), rival_until, click_every)
    assert found == sorted(found) and list(Counter(found).values()) == sizes


def test_a_log_with_clicks_to_spare_keeps_less_from_the_model():
    assert list(Counter(parts(range(1, 16_001))).values()) == [13_400, 1600, 1000]


@given(st.lists(st.integers(1, 30), min_size=3, max_size=200), st.integers(0, 29))
def test_the_candidate_learns_all_that_its_rival_did_and_no_part_is_empty(seconds, rival_until):
    found = parts(seconds, rival_until)
    assert set(found) == set(Part)
    if max(seconds) > rival_until:
        assert all(at > rival_until for at, part in zip(seconds, found, strict=True) if part == Part.GATE)


def test_two_lists_are_too_few():
    with pytest.raises(SlatewiseError, match="at least 3 lists"):
        parts([1, 2])
