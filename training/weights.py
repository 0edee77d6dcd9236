"""Each display's weight in training: the cap of everyone's counts, applied to lists as they are replayed."""

from collections import Counter

from feature_repo.items.counting import DAILY_CAP
from slatewise.clock import DAY
from slatewise.slate import Slate


class Cap:
    """Takes each user's lists together, in order of time."""

    def __init__(self) -> None:
        self._user_id = ""
        self._shown: dict[int, Counter[str]] = {}  # by day

    def weights(self, user_id: str, slate: Slate) -> list[bool]:
        if user_id != self._user_id:
            self._user_id, self._shown = user_id, {}
        shown = self._shown.setdefault(slate.timestamp // DAY, Counter())
        shown.update(slate.items)
        return [shown[item] <= DAILY_CAP for item in slate.items]
