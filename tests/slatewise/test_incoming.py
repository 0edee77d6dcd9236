"""The incoming rank is the first that exists of: the server's record, `rank`, unknown, and the position."""

import pytest
from msgspec.structs import replace

from slatewise.events import Answer
from slatewise.features.incoming import incoming
from slatewise.slate import Slate

SHOWN = Slate("r", 9, ["a", "b", "c"], [1, 2, 5], [{"price": 1}, {}, {}])
ANSWER = Answer("u", "r", 8, ["c", "x", "a", "b"], [{}, {"price": 2}, {}, {}])


@pytest.mark.parametrize(
    ("changes", "ranks"),
    [
        ({}, [1, 2, 5]),
        ({"ordered": False}, [0, 0, 0]),
        ({"ranks": [7, 3, 4]}, [7, 3, 4]),
        ({"ranks": [7, 3, 4], "ordered": False}, [7, 3, 4]),
        ({"ranks": [7, 0, 4]}, [7, 2, 4]),
        ({"ranks": [7, 0, 4], "ordered": False}, [7, 0, 4]),
    ],
)
def test_a_list_without_a_record_is_its_own_candidates(changes, ranks):
    assert incoming(replace(SHOWN, **changes)) == (ranks, SHOWN.items, ranks, SHOWN.item_fields)


@pytest.mark.parametrize("changes", [{}, {"ranks": [7, 3, 4]}, {"ordered": False}])
def test_the_record_comes_first(changes):
    found = incoming(replace(SHOWN, answer=ANSWER, **changes))
    assert found == ([3, 4, 1], ANSWER.candidates, [1, 2, 3, 4], ANSWER.candidate_fields)


@pytest.mark.parametrize(("given", "ranks"), [(None, [2, 0, 1]), ([7, 3, 4], [2, 3, 1])])
def test_an_item_that_the_record_lacks_has_its_own_rank_or_none(given, ranks):
    assert incoming(replace(SHOWN, ranks=given, answer=Answer("u", "r", 8, ["c", "a"]))).ranks == ranks


def test_an_unordered_request_has_candidates_and_no_ranks():
    found = incoming(replace(SHOWN, answer=replace(ANSWER, ordered=False)))
    assert found == ([0] * 3, ANSWER.candidates, [0] * 4, ANSWER.candidate_fields)
