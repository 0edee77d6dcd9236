"""The one read of the online store that a request makes, within a deadline."""

import logging
import time

from feature_repo.online import StoreUnavailable, UserRow, open_online
from slatewise.settings import Settings

REST = 5  # deadlines

log = logging.getLogger(__name__)


class History:
    def __init__(self, settings: Settings) -> None:
        self._deadline = settings.store_deadline_ms / 1000
        self._store = open_online(settings, self._deadline)
        self._failures = 0
        self._resting_until = 0.0

    def read(self, user_id: str) -> UserRow | None:
        """The user's row, or None if the store does not answer.

        A store that failed twice running is left alone for a moment. Requests are served one at a time, so
        if each waited out the deadline, the queue behind them would wait for all of theirs.
        """
        if time.monotonic() < self._resting_until:
            return None
        try:
            row = self._store.read_owner(user_id)
        except StoreUnavailable as error:
            self._failures += 1
            if self._failures == 1:
                log.warning("answering without history: %s", error)
            else:
                self._resting_until = time.monotonic() + REST * self._deadline
            return None
        self._failures = 0
        return row
