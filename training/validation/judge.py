"""Which days and rows are judged, by which suites, and what follows."""

import math
from collections.abc import Iterator
from itertools import dropwhile

import polars as pl
from msgspec import Struct

from feature_repo.items.counts import rule_out
from slatewise import clock
from slatewise.clock import DAY, HOUR
from slatewise.settings import Settings
from slatewise.storage import Storage
from training.privacy import accounts_of
from training.validation import measures
from training.validation.measures import Measure
from training.validation.profile import Day, Profile
from training.validation.results import Result, keep
from training.validation.tables import Cell, sample, tabulate

SHORTEST_COMPARED = 7 * DAY
TRICKLE = 50  # times fewer lists than on the busiest day


class Check(Struct, frozen=True):
    measure: Measure
    passed: bool

    @property
    def date(self) -> str | None:
        return None if self.measure.day is None else clock.to_iso(self.measure.day)[:10]

    @property
    def expected(self) -> str:
        low, high = math.ceil(self.measure.low), self.measure.high
        if high == math.inf:
            return f"at least {low:,}"
        return f"{low:,} to {int(high):,}" if low else f"at most {int(high):,}"

    def __str__(self) -> str:
        found = f"{self.measure.name}: {self.measure.value:,.0f}, expected {self.expected}"
        return f"{self.date or 'training window'}: {self.measure.cause} ({found})"


class Validation(Struct, frozen=True):
    """`bad_days` are to be left out, and `accepted_day` is to be handed to the next run.

    `checks` are our expectations of the daily figures, day by day. `results` are all the others.
    """

    checks: list[Check]
    failures: list[str]
    bad_days: list[int]
    deciding_day: int | None
    accepted_day: int | None
    results: list[Result] = []
    results_path: str = ""  # in the storage

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def acceptable(self) -> bool:
        """Whether accepting the change would let the run go on."""
        window = all(check.passed for check in self.checks if check.date is None)
        return window and not any(result.stops for result in self.results)


def validate(
    settings: Settings,
    profile: Profile,
    item_versions: pl.DataFrame,
    *,
    until: int,
    accept_change: bool,
    accepted_day: int | None = None,
) -> Validation:
    """Judge the window and each day in it. Of the days, only the newest complete one can stop the run.

    The bad days stop counting. `accept_change` makes that day the accepted one, and any like it ordinary.
    """
    # Great Expectations takes seconds to import, which a run that finds no new data need not pay.
    from training.validation.expectations import load_theirs, run, store_ours

    profile.add_catalogue(item_versions)
    deciding = _deciding_day(profile, until)
    if accept_change:
        accepted_day = deciding
    starts = sorted(start for start in {*profile.days, deciding} if start is not None)
    days, storage = [profile.days.get(start) or Day(start) for start in starts], Storage(settings)
    measured = [*measures.of_window(profile), *_of_days(days, deciding, accepted_day)]
    (figures, cells), ours = tabulate(days, measured, deciding), store_ours(storage)

    daily, failed = [], set[Cell]()
    for suite in (suite for suite in ours if suite.table in figures):
        for result, rows in run(storage, suite, figures[suite.table].to_pandas(), {}):
            daily.append(result)
            if not result.success:
                failed |= {(suite.table, result.column, row) for row in (*rows, None)}
    checks = [Check(measure, cell not in failed) for measure, cell in zip(measured, cells, strict=True)]
    faults = [check for check in checks if not check.passed]
    bad_days = sorted({check.measure.day for check in faults if check.measure.day is not None})
    rule_out(settings, bad_days, min(starts, default=until), until)

    results = []
    for suite in *(suite for suite in ours if suite.table not in figures), *load_theirs(storage):
        if suite.table in figures:
            frame = figures[suite.table].to_pandas()
        else:
            frame = sample(settings, suite.table, deciding or 0, until, suite.text)
        if len(frame) or suite not in ours:
            accounts = accounts_of(settings, set(frame["user_id"])) if "user_id" in frame else {}
            results += [result for result, _ in run(storage, suite, frame, accounts)]

    # A day without clicks teaches nothing true, so accepting it lets the run go on without it.
    stopping = {None} if deciding == accepted_day else {None, deciding}
    failures = [str(check) for check in faults if check.measure.day in stopping]
    failures += [str(result) for result in results if result.stops]
    record = {
        "success": not failures,
        "failures": failures,
        "faults": list(map(str, faults)),
        "results": daily + results,
        "days": figures["days"].to_dicts(),
    }
    return Validation(checks, failures, bad_days, deciding, accepted_day, results, keep(storage, record))


def _deciding_day(profile: Profile, until: int) -> int | None:
    """The newest complete day in event time, or the only day there is.

    The log's last day is complete if it is over and the log reaches the hour by which most of a day's lists
    are in. Otherwise the log merely ends there, as any exported log does.
    """
    if not profile.last:
        return None
    last, hours = profile.last // DAY * DAY, profile.lists_by_hour
    reached = sum(hours[: profile.last % DAY // HOUR + 1]) >= 0.75 * sum(hours)
    return last if last == min(profile.days) or (reached and last + DAY <= until) else last - DAY


def _of_days(days: list[Day], deciding: int | None, accepted_day: int | None) -> Iterator[Measure]:
    if deciding is None:
        return
    # A trickle before the log proper, such as a first trial, says nothing of what is usual.
    enough = max(day.lists for day in days) / TRICKLE
    proper = list(dropwhile(lambda day: day.lists < enough and day.start < deciding, days))
    complete = [day for day in proper if day.start <= deciding]
    accepted = [day for day in days if day.start == accepted_day]
    if accepted_day is not None and accepted_day < days[0].start:
        accepted = complete
    yield from (measures.joining(day, accepted) for day in days)
    for at, day in enumerate(proper if deciding + DAY - proper[0].start >= SHORTEST_COMPARED else []):
        yield from measures.click_rate(day, complete, accepted)
        if at:
            yield from measures.fields(day, proper[:at], accepted)
            if day.start <= deciding:
                yield from measures.volume(day, proper[:at], accepted)
