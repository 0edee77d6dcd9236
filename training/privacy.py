"""Bundles and reports outlive `forget`, so they hold a user's or request's value only if five users do."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import count

import numpy as np
import polars as pl

from feature_repo.offline.queries import collect
from feature_repo.offline.sources import Sources
from slatewise.events import Fields, Value
from slatewise.features.schema import as_labels, as_number
from slatewise.settings import Settings

MIN_USERS = 5


def accounts_of(settings: Settings, ids: Collection[str]) -> dict[str, str]:
    """An account for each of these ids that has logged in, so that one person's devices count once."""
    logins = Sources(settings).scan("aliases").select("anonymous_id", "user_id")
    wanted = pl.col("anonymous_id").is_in(list(ids)) & (pl.col("user_id") != "")
    return dict(collect(settings, logins.filter(wanted).group_by("anonymous_id").min()).rows())


def widely_held(held: Iterable[tuple[str, Iterable[str]]]) -> set[str]:
    """Of what each user has, that which enough of them have."""
    users: defaultdict[str, set[str]] = defaultdict(set)
    for user, things in held:
        for thing in things:
            if len(own := users[thing]) < MIN_USERS:
                own.add(user)
    return {thing for thing, own in users.items() if len(own) == MIN_USERS}


class Holders:
    """Tells what of some users' fields may be kept. What the `public` catalogue says is nobody's secret."""

    def __init__(self, held: Sequence[tuple[str, Fields]], public: Sequence[Fields] = ()) -> None:
        self._held, self._public = defaultdict[str, list[tuple[str, Value]]](list), public
        for user, row in held:
            for name, value in row.items():
                self._held[name].append((user, value))
        self._names = widely_held(held).union(*public)

    def allows(self, name: str) -> bool:
        """A field's name may itself be a value, as where an e-mail address is a key."""
        return name in self._names

    def allows_vector(self, name: str, length: int) -> bool:
        """A model keeps the mean of a field's vectors, which is one user's own if the others send none."""
        return str(length) in self.labels(
            name, lambda value: [str(len(value))] if type(value) is list else []
        )

    def labels(self, name: str, split: Callable[[Value], Iterable[str]] = as_labels) -> set[str]:
        held = widely_held((user, split(value)) for user, value in self._held[name])
        return held.union(*(split(row[name]) for row in self._public if name in row))

    def blurred(self, name: str, numbers: Iterable[float]) -> list[float]:
        """Each number, rounded until enough users have one that rounds to it. Empty if too few have any."""
        public = {as_number(row.get(name)) for row in self._public}
        pairs = {(as_number(value), user) for user, value in self._held[name]}
        held = sorted(pair for pair in pairs if not math.isnan(pair[0]))
        values, users = np.array([value for value, _ in held]), [user for _, user in held]

        def enough(middle: float, reach: float) -> bool:
            start, end = values.searchsorted(middle - reach), values.searchsorted(middle + reach, "right")
            return len(set(users[start:end])) >= MIN_USERS

        def blur(number: float) -> float:
            if number in public or enough(number, 0):
                return number
            powers = count(math.floor(math.log10(abs(number) or 1)) - 9)
            return next(near for power in powers if enough(near := round(number, -power), 10.0**power / 2))

        return [blur(one) for one in numbers if one in public or enough(0, math.inf)]
