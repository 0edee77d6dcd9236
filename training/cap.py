"""Each display's weight in training: the cap of everyone's counts, applied to lists as they are replayed."""

from collections import Counter
from itertools import chain

from feature_repo.items.counting import DAILY_CAP
from slatewise.clock import DAY
from slatewise.slate import Sampled, Slate

DAILY_CHOICES = 500  # of one user's actions in a UTC day are learned from


class Cap:
    """Takes each user's lists together, in order of time."""

    def __init__(self) -> None:
        self._user_id = ""
        self._first: dict[int, list[list[str]]] = {}  # by day; most users have too few lists to need counting
        self._shown: dict[int, Counter[str]] = {}
        self._chosen: dict[int, Counter[str]] = {}

    def weights(self, user_id: str, slate: Slate) -> list[bool]:
        if user_id != self._user_id:
            self._user_id, self._first, self._shown, self._chosen = user_id, {}, {}, {}
        if type(slate) is Sampled:
            chosen = self._chosen.setdefault(slate.timestamp // DAY, Counter())
            chosen.update([slate.items[0], ""])  # no item has the empty id, so it counts them all
            return [chosen[slate.items[0]] <= DAILY_CAP and chosen[""] <= DAILY_CHOICES] * len(slate.items)
        day = slate.timestamp // DAY
        if len(first := self._first.setdefault(day, [])) < DAILY_CAP:  # a list has an item only once
            first.append(slate.items)
            return [True] * len(slate.items)
        shown = self._shown[day] = self._shown.get(day) or Counter(chain.from_iterable(first))
        shown.update(slate.items)
        return [shown[item] <= DAILY_CAP for item in slate.items]
