import threading
import time

import pytest

from slatewise import buffer
from slatewise.buffer import Buffer
from slatewise.errors import SlatewiseError
from tests.servers import wait_for


class Sink:
    def __init__(self, failures=0):
        self.failures, self.batches, self.closed = failures, [], 0
        self.open = threading.Event()
        self.open.set()

    def deliver(self, events):
        self.open.wait()
        if self.failures:
            self.failures -= 1
            raise OSError("away")
        self.batches.append(events)
        return ["it is bad" for event in events if event == b"bad"]

    def close(self):
        self.closed += 1

    @property
    def events(self):
        return [event for batch in self.batches for event in batch]


def test_events_arrive_in_order_after_failures_in_batches_of_a_bounded_size(monkeypatch):
    monkeypatch.setattr(buffer, "RETRY_SECONDS", 0)
    sink, events = Sink(failures=3), [b"%d" % number for number in range(1200)] + [b"x" * 600_000] * 3
    held = Buffer(lambda: sink, linger=0)
    for event in events:
        held.put(event)
    held.close(60)
    assert sink.events == events
    assert all(len(batch) <= 500 and sum(map(len, batch)) <= 1_000_000 for batch in sink.batches)


def test_a_refusal_is_counted_logged_and_raised_once(caplog):
    counts = []
    held = Buffer(Sink, linger=0, on_drop=counts.append)
    held.put(b"bad")
    held.put(b"good")
    wait_for(lambda: "events dropped: 1 (it is bad)" in caplog.text)
    with pytest.raises(SlatewiseError, match=r"^events dropped: 1 \(it is bad\)$"):
        held.flush(60)
    held.close(60)
    assert counts == [1]


def test_a_loop_that_outruns_a_working_sink_loses_nothing(monkeypatch):
    monkeypatch.setattr(buffer, "MAX_BYTES", 10)
    sink = Sink()
    held = Buffer(lambda: sink, linger=0, patience=60)
    held.put(b"x")
    held.flush(60)
    for _ in range(999):
        held.put(b"x")
    held.close(60)
    assert len(sink.events) == 1000


def test_a_sink_that_hangs_holds_up_the_caller_once(monkeypatch):
    monkeypatch.setattr(buffer, "MAX_BYTES", 10)
    sink = Sink()
    held = Buffer(lambda: sink, linger=0, patience=0.1)
    held.put(b"x")
    held.flush(60)
    sink.open.clear()
    started = time.monotonic()
    for _ in range(1000):
        held.put(b"x")
    with pytest.raises(SlatewiseError, match="dropped: 1,000"):
        held.close(0.01)
    assert time.monotonic() - started < 10
    sink.open.set()
    held.put(b"again")
    held.close(60)
    assert b"again" in sink.events and held.dropped == 1000


def test_an_idle_buffer_lets_go_of_its_thread_and_its_sink(monkeypatch):
    monkeypatch.setattr(buffer, "IDLE_SECONDS", 0.01)
    sink = Sink()
    held = Buffer(lambda: sink, linger=0)
    for count in 1, 2:
        held.put(b"x")
        wait_for(lambda count=count: sink.closed == count)
    assert sink.events == [b"x", b"x"]
