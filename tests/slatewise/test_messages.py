import json

import pytest

from slatewise.clock import MINUTE
from slatewise.errors import InvalidEvent
from slatewise.messages import parse

NOW = 1_772_359_200_000_000
IMPRESSION = {"type": "impression", "impression_id": "r", "user_id": 7, "timestamp": NOW, "items": ["a"]}


def read(first_position=1, **changes):
    return parse(json.dumps(IMPRESSION | changes).encode(), arrival=NOW, first_position=first_position)


def test_items_come_in_display_order_once_each():
    event = read(items=[{"item_id": 9, "position": 7, "fields": {"price": 1.5}}, "b", "007", "b"], other=1)
    assert (event.user_id, event.items, event.positions) == ("7", ["b", "007", "9"], [2, 3, 7])
    assert event.item_fields == [{}, {}, {"price": 1.5}]
    plain = read(items=["b", "a", "b", "c"])
    assert (plain.items, plain.positions) == (["b", "a", "c"], [1, 2, 4])


def test_positions_from_zero_need_the_setting_that_the_refusal_names():
    items = [{"item_id": "a", "position": 0}, "b"]
    assert read(0, items=items).positions == [1, 2]
    with pytest.raises(InvalidEvent, match="first_position = 0"):
        read(items=items)


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"items": []}, "items"),
        ({"items": list(range(1001))}, "items"),
        ({"items": ["é" * 129]}, "items"),
        ({"items": ["a" * 257]}, "items"),
        ({"items": ["a", ""]}, "items"),
        ({"user_id": ""}, "user_id"),
        ({"user_id": 7.5}, "user_id"),
        ({"timestamp": NOW + 10 * MINUTE + 1}, "timestamp"),
        ({"timestamp": "yesterday"}, "timestamp"),
        ({"fields": {"fine": 1, "nested": {}}}, r"fields\['nested'\]"),
        ({"items": ["a", {"item_id": "b", "fields": {"sizes": [[]]}}]}, r"items\[1\].fields\['sizes'\]\[0\]"),
        ({"fields": {"text": "x" * 1_000_000}}, "event"),
        ({"type": "view"}, "type"),
        ({"type": "click"}, "event.*item_id"),
    ],
)
def test_a_refusal_starts_with_the_field(changes, field):
    with pytest.raises(InvalidEvent, match=f"^{field}"):
        read(**changes)


def test_the_limits_themselves_are_allowed():
    event = read(items=list(range(1000)), user_id="é" * 128, timestamp=NOW + 10 * MINUTE)
    assert len(event.items) == 1000


@pytest.mark.parametrize(
    "raw", [b"", b"[]", b'{"type": "user", "user_id": "\xff"}', b'{"x":' + b"[" * 99_999]
)
def test_what_is_not_an_event_is_refused(raw):
    with pytest.raises(InvalidEvent):
        parse(raw, arrival=NOW)


@pytest.mark.parametrize("offset", range(30))
def test_a_long_number_is_found_wherever_it_stands(offset):
    record = f'{{"type": "item", "item_id": "a{"x" * offset}", "fields": {{"price": {"9" * 309}}}}}'
    with pytest.raises(InvalidEvent, match="more than 308 digits"):
        parse(record.encode(), arrival=0)
