"""The one read of the online store that a request makes, within a deadline."""

import logging
import time
from contextlib import suppress

from feature_repo.online import StoreUnavailable, UserRow, open_online
from slatewise.settings import Settings

REST = 5  # deadlines

log = logging.getLogger(__name__)


class RowReader:
    def __init__(self, settings: Settings) -> None:
        self._deadline = settings.store_deadline_ms / 1000
        self._store = open_online(settings, self._deadline)
        self._failures = 0
        self._resting_until = 0.0
        self.refresh()

    def refresh(self) -> None:
        """Learn from the storage, which no request waits for, which store is the whole one."""
        with suppress(StoreUnavailable):
            self._store.lost()

    def read(self, user_id: str) -> tuple[UserRow, bool]:
        """The user's row, and whether it may lack something: the store does not answer, or is lost.

        A store that failed twice running is left alone for a moment. Requests are served one at a time, so
        if each waited out the deadline, the queue behind them would wait for all of theirs.
        """
        if time.monotonic() < self._resting_until:
            return UserRow(), True
        try:
            found = self._store.read_for_request(user_id)
        except StoreUnavailable as error:
            self._failures += 1
            if self._failures == 1:
                log.warning("answering without history: %s", error)
            else:
                self._resting_until = time.monotonic() + REST * self._deadline
            return UserRow(), True
        self._failures = 0
        return found
