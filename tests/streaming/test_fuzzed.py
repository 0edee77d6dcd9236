"""What fuzzing found, and a short run of the same: an event is refused with a reason, or can be stored."""

import copy
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feature_repo.offline.event_rows import to_part
from slatewise import clock
from slatewise.errors import InvalidEvent
from slatewise.messages import parse
from streaming.mapping import open_mappings
from tests.conftest import INPUTS
from tests.streaming.mapping.manual import EVENTS, SHOP

FILES = [*sorted(INPUTS.glob("trackers/*json*")), INPUTS / "faults/python-json.jsonl"]
SAMPLES = EVENTS + [json.loads(line) for file in FILES for line in file.read_text().splitlines()]
MAPPINGS = open_mappings({"shop": SHOP}, 1).values()
ODD = [
    None,
    True,
    -1,
    2**64,
    10**50,
    10**400,
    1e308,
    float("nan"),
    "",
    "\0",
    "\ud800",
    "²",
    [],
    {},
    [{}],
    [[1]],
    "a|",
]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@settings(max_examples=100)
@given(st.sampled_from(SAMPLES), st.data())
def test_a_damaged_event_is_refused_or_can_be_stored(sample, data):
    event = copy.deepcopy(sample)
    parent, key = data.draw(st.sampled_from(list(places(event))))
    events = []
    for parent[key] in ODD:
        for mapping in MAPPINGS:
            with suppress(InvalidEvent):
                events += [
                    parse(one, arrival=clock.now()) for one in mapping.translate(json.dumps(event).encode())
                ]
    assert not events or len(to_part(events, "", 0)) == len(events)


@pytest.mark.parametrize("value", ["9" * 309, f"[-{'9' * 400}]", "9" * 5000])
def test_an_integer_that_no_float_holds_is_refused(value):
    record = '{"type": "item", "item_id": "a", "fields": {"price": %s}}'
    with pytest.raises(InvalidEvent, match="more than 308 digits"):
        parse((record % value).encode(), arrival=0)
    allowed = [parse((record % one).encode(), arrival=0) for one in (f'"{value}"', "9" * 308)]
    assert to_part(allowed, "", 0)["fields"].to_pylist() == [
        f'{{"price":{one}}}' for one in (f'"{value}"', "9" * 308)
    ]


def test_metaranks_event_with_bytes_that_are_not_utf8_is_refused():
    raw = b'{"event": "interaction", "type": "clic\x8f", "user": "u", "item": "b", "timestamp": 1773482403}'
    with pytest.raises(InvalidEvent, match="not UTF-8"):
        open_mappings(None, 1)["metarank"].translate(raw)
