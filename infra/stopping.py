"""The request to stop that a signal makes."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager


class StopRequest:
    """A plain flag: a handler that takes a lock, as `threading.Event` does, can deadlock its own thread."""

    def __init__(self) -> None:
        self.made = False

    def on_signals(self) -> StopRequest:
        signal.signal(signal.SIGTERM, self.make)
        signal.signal(signal.SIGINT, self.make)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal.SIGHUP, self.make)
        return self

    def make(self, *_: object) -> None:
        self.made = True

    def wait(self, seconds: float) -> bool:
        """Sleep for `seconds`, or until the request is made, and say whether it was."""
        deadline = time.monotonic() + seconds
        while not self.made and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))
        return self.made


@contextmanager
def interruptible() -> Iterator[None]:
    """SIGTERM and SIGHUP act as Ctrl-C does, so that temporary files are removed."""
    fatal = [
        number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
