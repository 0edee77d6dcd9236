"""Holds events in memory while a thread delivers them, so that whoever logs them does not wait."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import islice
from multiprocessing.util import Finalize
from typing import Protocol

from slatewise.errors import SlatewiseError

THREAD_NAME = "slatewise-buffer"
MAX_BYTES = 32_000_000
BATCH_BYTES = 1_000_000
BATCH_EVENTS = 500
RETRY_SECONDS = 1
IDLE_SECONDS = 60  # after which the thread ends, and the next event starts another
EXIT_SECONDS = 3
QUIET_SECONDS = 60  # after a warning

log = logging.getLogger(__name__)


class Sink(Protocol):
    """Where events go. One thread makes it, uses it and closes it."""

    def deliver(self, events: Sequence[bytes]) -> list[str]:
        """Return a reason for each event that is refused for good. Raise to be given them all again."""

    def close(self) -> None: ...


class Buffer:
    """Retries for as long as it takes. An event that does not fit, or is refused, is dropped and counted.

    `linger` is how long a batch gathers. While the buffer is full, `put` waits for room only until `patience`
    has passed since the last delivery: that slows a loop which outruns a working sink, and nothing else.
    It belongs to the process that made it.
    """

    def __init__(
        self,
        open_sink: Callable[[], Sink],
        *,
        linger: float,
        patience: float = 0,
        on_drop: Callable[[int], None] = lambda _: None,
    ) -> None:
        self.dropped = 0
        self._open_sink, self._linger, self._patience, self._on_drop = open_sink, linger, patience, on_drop
        self._changed = threading.Condition()
        self._waiting: deque[bytes] = deque()
        self._bytes = 0
        self._finished = 0  # how many events have left `_waiting`
        self._sender: threading.Thread | None = None
        self._delivered_at = self._warned_at = -float("inf")
        self._failure = ""  # of the last try
        self._drop_cause = ""
        self._raised = self._warned = 0  # `dropped`, when `flush` and the log last told of it

    def put(self, event: bytes) -> None:
        with self._changed:
            while self._bytes + len(event) > MAX_BYTES:
                if (seconds := self._delivered_at + self._patience - time.monotonic()) <= 0:
                    self._drop(1, "the buffer was full")
                    return
                self._changed.wait(seconds)
            self._waiting.append(event)
            self._bytes += len(event)
            if not self._sender:
                self._start()
            elif len(self._waiting) == 1:
                self._changed.notify_all()

    def flush(self, seconds: float) -> None:
        """Wait for the events put so far. Raises if any still waits, or was dropped since the last flush."""
        with self._changed:
            last = self._finished + len(self._waiting)
            self._changed.wait_for(lambda: self._finished >= last, seconds)
            problems = []
            if (late := last - self._finished) > 0:
                problems.append(f"events still waiting after {seconds:g} s: {late:,} ({self._delay_cause})")
            if dropped := self.dropped - self._raised:
                problems.append(f"events dropped: {dropped:,} ({self._drop_cause})")
            self._raised = self.dropped
        if problems:
            raise SlatewiseError("; ".join(problems))

    def close(self, seconds: float) -> None:
        """As `flush`, but what still waits is dropped, and the thread ends. A later `put` starts another."""
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, seconds)
            if self._waiting:
                self._drop(len(self._waiting), f"not delivered before closing: {self._delay_cause}")
            self._sender = None
            self._release(len(self._waiting))
            self.flush(0)

    @property
    def _delay_cause(self) -> str:
        return self._failure or "no answer yet"

    def _start(self) -> None:
        # Unlike `atexit`, this also runs in a worker of `multiprocessing`, and never in a forked copy.
        at_exit = Finalize(None, self._close_at_exit, exitpriority=0)
        sender = threading.Thread(target=self._run, args=(at_exit.cancel,), name=THREAD_NAME, daemon=True)
        sender.start()
        self._sender = sender

    def _close_at_exit(self) -> None:
        try:
            self.close(EXIT_SECONDS)
        except SlatewiseError as error:
            log.warning("%s", error)

    def _run(self, on_end: Callable[[], None]) -> None:
        with closing(self._open_sink()) as sink:
            while batch := self._next_batch():
                try:
                    refusals = sink.deliver(batch)
                except Exception as error:  # whatever it is, this thread must live to try again
                    self._failure = str(error) or repr(error)
                    self._warn()
                    time.sleep(RETRY_SECONDS)
                else:
                    self._delivered(len(batch), refusals)
                    self._warn()
        on_end()

    def _next_batch(self) -> list[bytes]:
        """The oldest events, which stay in the buffer. None once this thread is to end."""
        with self._changed:
            gathering = len(self._waiting) < BATCH_EVENTS and self._bytes < BATCH_BYTES
            self._changed.wait_for(lambda: self._waiting or not self._is_sender(), IDLE_SECONDS)
        if gathering:
            time.sleep(self._linger)
        if not self._waiting:
            self._warn()  # of drops that came too soon after the last warning
        with self._changed:
            if not self._is_sender():
                return []
            batch: list[bytes] = []
            size = 0
            for event in islice(self._waiting, BATCH_EVENTS):
                if (size := size + len(event)) > BATCH_BYTES and batch:
                    break
                batch.append(event)
            if not batch:
                self._sender = None
            return batch

    def _is_sender(self) -> bool:
        return self._sender is threading.current_thread()

    def _delivered(self, count: int, refusals: list[str]) -> None:
        with self._changed:
            if self._is_sender():  # or else `close` has given them up
                self._failure, self._delivered_at = "", time.monotonic()
                for reason in refusals:
                    self._drop(1, reason)
                self._release(count)

    def _release(self, count: int) -> None:
        self._bytes -= sum(len(self._waiting.popleft()) for _ in range(count))
        self._finished += count
        self._changed.notify_all()

    def _drop(self, count: int, cause: str) -> None:
        self.dropped += count
        self._drop_cause = cause
        self._on_drop(count)

    def _warn(self) -> None:
        dropped = self.dropped - self._warned
        if not (self._is_sender() and (self._failure or dropped)):
            return
        if time.monotonic() < self._warned_at + QUIET_SECONDS:
            return
        self._warned_at, self._warned = time.monotonic(), self._warned + dropped
        if self._failure:
            log.warning("events waiting for another try: %d (%s)", len(self._waiting), self._failure)
        if dropped:
            log.warning("events dropped: %d (%s)", dropped, self._drop_cause)
