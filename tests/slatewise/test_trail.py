import pytest
from hypothesis import given
from hypothesis import strategies as st

from slatewise import trail
from slatewise.clock import HOUR

entries = st.tuples(
    st.sampled_from(["", "click", "purchase"]),
    st.integers(0, 40).map(lambda hours: hours * HOUR),
    st.lists(st.text('a\n"], \u2028', min_size=1, max_size=3), min_size=1, max_size=3),
)


@pytest.fixture(scope="module", autouse=True)
def _small_trails():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trail, "MAX_BYTES", 150)
        patch.setattr(trail, "MAX_TRAILS", 2)
        yield


def made_of(some):
    trails = {}
    for name, *entry in some:
        trails = trail.extended(trails, name, [entry])
    return trails


@given(st.lists(entries, max_size=30), st.randoms())
def test_trails_are_bounded_know_what_they_lost_and_do_not_depend_on_order_or_repeats(some, random):
    trails, others = made_of(some), random.sample(some * 2, 2 * len(some))
    assert trails == made_of(others) == trail.merged(made_of(some[::2]), made_of(some[1::2]))
    at_once = {}
    for name in {name for name, *_ in some}:
        at_once = trail.extended(at_once, name, [entry for own, *entry in others if own == name])
    assert at_once == trails
    assert len(trails) <= 2 and all(len(one.lines) <= 150 for one in trails.values())
    for name, start, _ in some:
        if trail.lost_until(trails, name) < start:
            since = {
                one for own, timestamp, items in some if own == name and timestamp >= start for one in items
            }
            assert set(trails[name].since(start - 1)) == since
