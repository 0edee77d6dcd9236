"""Periods whose lists do not count, in everyone's counts or in training. Their events stay in the log."""

from collections.abc import Iterable

from feature_repo.offline.folders import Offline

Period = tuple[int, int]  # from a time up to another
_FILE = "discarded.json"


def discarded(offline: Offline) -> list[Period]:
    """In order, and apart from each other."""
    return offline.read(_FILE, list[Period], [])


def set_discarded(offline: Offline, since: int, until: int, *, restore: bool) -> None:
    old = discarded(offline)
    if not restore:
        touching = [(since, until), *((a, b) for a, b in old if a <= until and since <= b)]
        since, until = min(a for a, _ in touching), max(b for _, b in touching)
    pieces = [piece for a, b in old for piece in ((a, min(b, since)), (max(a, until), b))]
    offline.write(_FILE, sorted([(a, b) for a, b in pieces if a < b] + [(since, until)] * (not restore)))


def is_within(timestamp: int, periods: Iterable[Period]) -> bool:
    return any(since <= timestamp < until for since, until in periods)
