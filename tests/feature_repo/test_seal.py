"""A row that is written through its head is the row that folding into the whole state gives."""

import random
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from feature_repo.online import UserRow
from feature_repo.online.encoding import decode, decode_for_request, decode_head, encode
from slatewise.events import Action, Click, Impression, UserRecord
from slatewise.state import UserState

WINDOW = 10


def arrivals(chance):
    """Roughly in order. The events of one list lie within a window of each other."""
    events, start = [], 0
    for key in map(str, range(40)):
        start += chance.choice([0, 1, 4, WINDOW, 3 * WINDOW])
        for _ in range(chance.randint(1, 4)):
            at, item = start + chance.randint(0, WINDOW), chance.choice("abcd")
            shown = Impression("u", key, at, chance.sample("abcd", 2), [1, 2])
            others = [Action("u", chance.choice(["view", "like", "click"]), at, item)]
            others.append(UserRecord("u", timestamp=at, fields={"seen": at}))
            events += chance.choices([shown, Click("u", key, at, item), *others], [10, 8, 4, 1])
    events += chance.sample(events, 5)
    return sorted(events, key=lambda event: event.timestamp + chance.choice([0] * 12 + [WINDOW, 9 * WINDOW]))


@pytest.mark.parametrize(("limit", "waiting", "dropped"), [(2, 50, 1000), (3, 8, 5), (8, 8, 1000)])
def test_a_head_takes_only_what_the_whole_state_would_take_alike(limit, waiting, dropped):
    limits = dict.fromkeys(["MAX_LISTS", "MAX_CLICKS", "MAX_ACTIONS"], limit)
    taken = 0
    with (
        patch.multiple("slatewise.state", **limits, MAX_WAITING=waiting, MAX_DROPPED=dropped),
        patch("feature_repo.online.seal.MAX_HEAD", 4),
    ):
        for chance in map(random.Random, range(40)):
            events, whole, head, body = arrivals(chance), UserState(), b"", b""
            while new := events[: chance.randint(1, 3)]:
                del events[: len(new)]
                exact, row = whole.fold(new, WINDOW), decode_head(head)
                if row.seal.fold(row.state, new, WINDOW):
                    assert exact
                    (head, _), taken = encode(row), taken + 1
                else:
                    row = decode(head, body, WINDOW, packed=True)
                    assert row.state.fold(new, WINDOW) == exact
                    head, body = encode(row)
                assert decode(head, body, WINDOW) == UserRow(whole)

                read = decode_for_request(head, body, WINDOW).state
                read = replace(read, clicks=[one.unpacked() for one in read.clicks], trails=dict(read.trails))
                assert replace(read, dropped=whole.dropped, dropped_growth=whole.dropped_growth) == whole
    assert taken > 200
