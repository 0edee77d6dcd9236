"""Who is logged in on a device, and when."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter

Login = tuple[int, str]  # timestamp, account. An empty account stands for one that was forgotten.


def condense(logins: Iterable[Login]) -> list[Login]:
    """Oldest first, with only the first and last of each account's run. A tie goes to the greatest id."""
    kept: list[Login] = []
    for _, same in groupby(dict(sorted(logins)).items(), itemgetter(1)):
        first, *rest = same
        kept += [first, *rest[-1:]]
    return kept


def in_force[T](logins: Sequence[tuple[int, T]], timestamp: int) -> T:
    """The newest login at or before the time, or else the first."""
    return logins[max(bisect_right(logins, timestamp, key=itemgetter(0)) - 1, 0)][1]


def affected(before: list[Login], after: list[Login]) -> set[str]:
    """The accounts that gain or lose some of the device's time."""
    return {account for account, _, _ in _periods(before) ^ _periods(after)} - {""}


def _periods(logins: list[Login]) -> set[tuple[str, int | None, int | None]]:
    runs = [next(same) for _, same in groupby(logins, itemgetter(1))]
    changes = [None, *(timestamp for timestamp, _ in runs[1:]), None]
    return {(account, changes[at], changes[at + 1]) for at, (_, account) in enumerate(runs)}
