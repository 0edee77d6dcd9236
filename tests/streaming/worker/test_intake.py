import msgspec
import pytest
from aiokafka import ConsumerRecord

from slatewise import clock
from streaming.worker.intake import arrival, decode
from streaming.worker.metrics import field_at_fault
from tests.streaming.conftest import click

THEN = clock.parse_time("2026-03-01T10:00:00Z")
NOW = THEN + clock.DAY


def record(message, stamp):
    return ConsumerRecord("topic", 1, 17, stamp, 0, None, msgspec.json.encode(message), None, 0, 0, ())


@pytest.mark.parametrize("stamp", [THEN // clock.SECOND, THEN // 1000, THEN, THEN * 1000])
def test_a_message_timestamp_is_read_in_any_unit(stamp):
    assert arrival(stamp, NOW) == THEN


@pytest.mark.parametrize("stamp", [None, -1, 0, 42, (NOW + clock.HOUR) // 1000, 2**63 - 1])
def test_an_impossible_message_timestamp_is_replaced(stamp):
    assert arrival(stamp, NOW) == NOW


def test_an_undated_record_takes_its_message_time_and_offset():
    [event], _ = decode([record({"type": "item", "item_id": 1}, THEN // 1000)], 1, {})
    assert (event.timestamp, event.sequence) == (THEN, 17)


def test_the_message_timestamp_does_not_decide_what_is_in_the_future():
    tomorrow = (clock.now() + clock.DAY) // 1000
    slow_clock = record(click("u", "r", "a", THEN), (THEN - clock.DAY) // 1000)
    fast_clock = record(click("u", "r", "a", tomorrow), tomorrow)
    [event], [letter] = decode([slow_clock, fast_clock], 1, {})
    assert event.timestamp == THEN
    assert (letter.origin, letter.reason) == ("topic[1]@17", "timestamp: more than 10 minutes in the future")


@pytest.mark.parametrize(
    ("message", "label"),
    [
        (click("u", "r", ""), "item_id"),
        (click("u", "r", "a", "some text"), "timestamp"),
        ({"type": "anything"}, "type"),
        ({"type": "item", "item_id": 1, "fields": {"any name": {}}}, "fields"),
        ([], "event"),
    ],
)
def test_a_metric_label_never_quotes_the_event(message, label):
    _, [letter] = decode([record(message, 0)], 1, {})
    assert field_at_fault(letter.reason) == label
