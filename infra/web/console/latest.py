"""Slow work that is done in the background, and only while someone looks."""

import logging
import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace

from slatewise import clock
from slatewise.errors import SlatewiseError
from slatewise.settings import Settings
from slatewise.shards import start_worker

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result[T]:
    """The last run's value or error, and when it began. Before the first has ended, there is neither."""

    value: T | None = None
    error: str | None = None
    time: int = 0
    pending: bool = False  # a newer one is on its way


class Latest[T]:
    def __init__(
        self, work: Callable[[], T], *, rest: float, busy: float = 1, keep: float | None = None
    ) -> None:
        """Runs are `rest` seconds apart, and take at most the share `busy` of the time.

        A result is dropped after `keep` seconds.
        """
        self._work, self._rest, self._busy, self._keep = work, rest, busy, keep
        self._result, self._due, self._lock = Result[T](), 0.0, threading.Lock()

    def get(self) -> Result[T]:
        """Returns at once, and starts a run if one is due."""
        with self._lock:
            if not self._result.pending and time.monotonic() >= self._due:
                self._result = replace(self._result, pending=True)
                threading.Thread(target=self._run, daemon=True).start()
            return self._result

    def _run(self) -> None:
        began, started = clock.now(), time.monotonic()
        try:
            result = Result(self._work(), time=began)
        except (SlatewiseError, OSError) as error:
            result = Result(error=str(error), time=began)
        except Exception as error:  # what a library says may quote its configuration
            logger.exception("the console's background work failed")
            result = Result(error=f"{type(error).__name__}: see the log of `web`", time=began)
        with self._lock:
            ended = time.monotonic()
            self._result, self._due = (
                result,
                max(ended + self._rest, started + (ended - started) / self._busy),
            )
        if self._keep is not None:
            time.sleep(self._keep)
            with self._lock:
                if self._result.time == began:
                    self._result = Result(pending=self._result.pending)


def in_process[T](work: Callable[[Settings], T], settings: Settings) -> T:
    """In a new process at low priority, which holds up no page and gives its memory back."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start) as pool:
        return pool.submit(work, settings).result()


def _start() -> None:
    os.nice(10)
    start_worker()
