"""Everyone's counts as they stood at any time: decayed with age, and without what is ruled out."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from hashlib import sha256
from itertools import pairwise
from typing import NamedTuple

import msgspec
import polars as pl

from feature_repo.items.outages import NEVER, find_outages
from feature_repo.offline.queries import collect
from feature_repo.offline.sources import Sources
from slatewise.clock import DAY, HOUR, MINUTE, to_datetime
from slatewise.features.timeline import Period, Timeline
from slatewise.settings import Settings
from slatewise.storage import Storage

HALF_LIFE = 30 * DAY
HORIZON = 8 * HALF_LIFE
RENEWAL = 0.1  # counts age when the displays since they last did are this share of them
FRAME_EVENTS = 500_000
BAD_DAYS = "validation/bad-days.json"

Span = tuple[int, int]  # from a time up to another


def bad_days(settings: Settings) -> list[Span]:
    """What validation has ruled out."""
    return msgspec.json.decode(Storage(settings).get(BAD_DAYS) or b"[]", type=list[Span])


def rule_out(settings: Settings, days: Collection[int], since: int, until: int) -> None:
    """Take validation's word on the days of a period. What it said of other days stands."""
    before = bad_days(settings)
    spans = [span for span in before if span[0] < since or span[1] > until]
    spans = sorted({*spans, *((day, min(day + DAY, until)) for day in days)})
    if spans != before:
        Storage(settings).put(BAD_DAYS, msgspec.json.encode(spans))


class CappedUser(NamedTuple):
    """What did not count of one user's events."""

    fingerprint: str
    days: int
    displays: int
    actions: int


def capped_users(settings: Settings, since: int, until: int) -> list[CappedUser]:
    """The ten heaviest on the days of a period."""
    first, last = (to_datetime(time).date() for time in (since, until))
    rows = (
        Sources(settings)
        .scan("capped_users")
        .filter(pl.col("day").is_between(first, last))
        .group_by("fingerprint")
    )
    sums = rows.agg(pl.n_unique("day"), pl.sum("displays", "actions"))
    heaviest = sums.sort(-pl.col("displays") - pl.col("actions"), "fingerprint").head(10)
    return list(map(CappedUser._make, collect(settings, heaviest).rows()))


def timeline(settings: Settings, since: int) -> Timeline:
    """The counts for lists that were displayed from `since` on."""
    return Timeline(max(0, since - HOUR), lambda start: Counts(settings).periods(start))


class Counts:
    """Reads one version of the tables. An event counts once its minute is over."""

    def __init__(self, settings: Settings, item_ids: Collection[str] | None = None) -> None:
        self._settings, sources = settings, Sources(settings)
        self._minutes, self._days = sources.scan("minute_counts"), sources.scan("day_counts")
        if item_ids is not None:
            wanted = pl.col("item_id").is_in(list(item_ids))
            self._minutes, self._days = self._minutes.filter(wanted), self._days.filter(wanted)
        spans = [*sources.discarded(), *bad_days(settings)]
        self._ruled_out = [(since - since % MINUTE, until + -until % MINUTE) for since, until in spans]
        traffic = sources.scan("traffic").group_by("minute").agg(pl.sum("shown", "clicks", "events"))
        self._traffic = collect(settings, traffic).sort("minute")
        counted = self._traffic.filter(~_within("minute", self._ruled_out))
        self._outages, self._renewals = find_outages(counted, settings.window), _renewals(counted)

    def periods(self, since: int) -> Iterator[Period]:
        """A period ends where earlier events change their weight."""
        since -= since % MINUTE
        for start, end in pairwise([since, *self._changes(since)]):
            yield Period(start, self._opening(start), self._steps(start, end))

    def weights(self, timestamp: int) -> tuple[str, int]:
        """A name for the weights that events have in the period at that time, and when the period ends."""
        start = timestamp - timestamp % MINUTE
        end = self._changes(start)[0]
        return sha256(repr([self._present(start), self._hidden(start), end]).encode()).hexdigest()[:12], end

    def between(self, since: int, until: int) -> pl.DataFrame:
        """The `count` of each `item_id` and `action` from the day of `since` on, without decay."""
        return self._summed(
            self._before(until - until % MINUTE).filter(pl.col("origin") >= since - since % DAY)
        )

    def _changes(self, since: int) -> list[int]:
        changes = {time for one in self._outages for time in (one.noticed, one.cleared)} | {*self._renewals}
        return [*sorted(time for time in changes if since < time < NEVER), NEVER]

    def _before(self, timestamp: int) -> pl.LazyFrame:
        """The rows that count at a whole minute: by day, but for its own and those that count in part."""
        oldest, today = self._present(timestamp) - HORIZON, timestamp - timestamp % DAY
        hidden = [span for span in self._hidden(timestamp) if span[1] > oldest]
        edges = {time - time % DAY for span in hidden for time in span if time % DAY and time < timestamp}
        in_part, minute = _within("origin", [(day, day + DAY) for day in edges]), pl.col("minute")
        rows = [
            self._days.filter(~in_part, minute < today),
            self._minutes.filter(minute >= today, minute < timestamp),
            *[self._minutes.filter(in_part, minute < today)] * bool(edges),
        ]
        columns = "item_id", "origin", "action", "count"
        counted = pl.col("origin") >= oldest, ~_within("origin", hidden)
        return pl.concat(some.filter(counted).select(columns) for some in rows)

    def _opening(self, start: int) -> pl.DataFrame:
        return self._summed(
            self._before(start).with_columns(self._decayed(start)).filter(pl.col("count") > 0)
        )

    def _steps(self, start: int, end: int) -> Iterator[pl.DataFrame]:
        inside = pl.col("minute").is_between(start, end, "left")
        traffic = self._traffic.filter(inside)
        cuts = traffic.filter((pl.col("events").cum_sum() // FRAME_EVENTS).is_first_distinct())["minute"]
        rows = self._minutes.filter(~_within("origin", self._hidden(start)))
        for span in pairwise([*cuts, end]):
            found = rows.filter(_within("minute", [span]))
            found = found.select("minute", "item_id", "action", self._decayed(start))
            yield collect(self._settings, found).sort("minute")

    def _summed(self, rows: pl.LazyFrame) -> pl.DataFrame:
        keys = "item_id", "action"
        return collect(self._settings, rows.group_by(keys).agg(pl.sum("count"))).sort(keys)

    def _hidden(self, timestamp: int) -> list[Span]:
        outages = [(one.start, one.end) for one in self._outages if one.noticed <= timestamp < one.cleared]
        return self._ruled_out + outages

    def _present(self, timestamp: int) -> int:
        """The day from which ages are measured."""
        at = bisect_right(self._renewals, timestamp)
        return (self._renewals[at - 1] - MINUTE) // DAY * DAY if at else 0

    def _decayed(self, timestamp: int) -> pl.Expr:
        age = (self._present(timestamp) - pl.col("origin") // DAY * DAY).clip(0)
        # Sums of these fractions are exact, so the order of adding them changes no bit of a score.
        weight = (2.0 ** (14 - age / HALF_LIFE)).round() / 2**14
        return pl.col("count") * weight * (age <= HORIZON)


def _renewals(traffic: pl.DataFrame) -> list[int]:
    """The times at which counts age, at most one a day. A trickle after a long pause leaves them alone."""
    actions_alone = pl.col("shown").cum_sum() == 0  # they stand for displays until there are some
    traffic = traffic.with_columns(shown=pl.when(actions_alone).then("events").otherwise("shown"))
    days = traffic.group_by(day=pl.col("minute") // DAY * DAY, maintain_order=True)
    times, held, fresh, present, previous = [], 0.0, 0.0, 0, 0
    for day, minutes, shown in days.agg("minute", pl.col("shown").cum_sum()).iter_rows():
        fresh *= 0.5 ** ((day - previous) / HALF_LIFE)
        at = bisect_right(shown, RENEWAL * held - fresh)
        fresh, previous = fresh + shown[-1], day
        if at < len(minutes):
            times.append(minutes[at] + MINUTE)
            held, fresh, present = held * 0.5 ** ((day - present) / HALF_LIFE) + fresh, 0.0, day
    return times


def _within(column: str, spans: Iterable[Span]) -> pl.Expr:
    tests = [(pl.col(column) >= since) & (pl.col(column) < until) for since, until in spans]
    return pl.any_horizontal(tests) if tests else pl.lit(False)
