"""The sums behind the overview, over the newest days of the log."""

from collections import Counter, defaultdict
from typing import NamedTuple

from feature_repo.offline.event_rows import IS_DATED
from feature_repo.offline.log import Log
from feature_repo.offline.snapshot import ALL_DAYS, reach
from infra.web.console.pages import DAYS
from slatewise.clock import DAY
from slatewise.settings import Settings
from streaming.importing.joins import count_joins
from training.experiment import add_list


class Traffic(NamedTuple):
    since: int
    newest: int
    users: int
    days: dict[int, defaultdict[str, float]]  # lists, displayed items and goals, as an experiment counts them
    actions: dict[str, Counter[int]]  # each by day, credited to a list or not
    joins: dict[str, int]

    def total(self, name: str) -> float:
        return sum(day[name] for day in self.days.values())


def count_traffic(settings: Settings) -> Traffic | None:
    """None if there has been none. The period ends with the newest event, so an imported log shows too."""
    log = Log(settings)
    if (newest := log.last_timestamp()) is None:
        return None
    first = max(newest // DAY - DAYS + 1, 0)
    since = first * DAY
    days: dict[int, defaultdict[str, float]] = {}
    for _, slate in log.slates(since=since):
        if slate.items:
            add_list(days.setdefault(slate.timestamp // DAY, defaultdict(float)), slate, settings.window)
    recent = f"FROM log WHERE {IS_DATED} AND kind != 'answer' AND timestamp >= {since}"
    [(users,)] = log.query(f"SELECT count(DISTINCT id) {recent}", since)
    actions: dict[str, Counter[int]] = {}
    named = f"SELECT action, timestamp // {DAY}, count(DISTINCT digest) {recent} AND kind != 'impression'"
    for action, day, count in log.query(f"{named} GROUP BY ALL", since):
        actions.setdefault(action, Counter())[day] = count
    joins = count_joins(settings, recent, ALL_DAYS[max(first - reach(settings), 0) :])
    return Traffic(since, newest, users, days, actions, joins)
