"""The figures that compare each day with the others, and the words for one that is off."""

import math
from collections import Counter
from collections.abc import Iterator
from statistics import median

from msgspec import Struct

from slatewise.clock import DAY
from training.validation.profile import FEW_CLICKS, Day, Field, Profile

VOLUME_FACTOR = 5
CLICK_RATE_FACTOR = 2
FILLED_FACTOR = 10
TYPE_FACTOR = 1.25
UNJOINED_SHARE = 0.5
COMMON_FIELD = 0.25
SIGMAS = 6  # of a Poisson count: enough for events that come in clusters, as users' do


class Measure(Struct, frozen=True):
    """A count, its ordinary range, and what it means if it lies outside. `day` is None for the window.

    The suite judges the first of its `figures`, which are columns of its day's or its field's row.
    """

    day: int | None
    name: str
    value: float
    cause: str
    low: float = 0
    high: float = math.inf
    figures: dict[str, float] = {}
    field: Field | None = None


def of_window(profile: Profile) -> Iterator[Measure]:
    days = profile.days.values()
    lists, shown = sum(day.lists for day in days), sum(day.shown for day in days)
    clicks = sum(day.clicks for day in days)
    figures: dict[str, float]
    cause = "there are no impressions to learn from, and too few actions"
    yield Measure(None, "lists", lists, cause, 1, figures={"lists": lists})
    if lists:
        yield Measure(
            None,
            "joined clicks",
            clicks,
            "there are no clicks that join a list",
            1,
            figures={"clicks": clicks},
        )
        figures, cause = {"not_clicked": shown - clicks}, "every displayed item was clicked"
        yield Measure(None, "items not clicked", shown - clicks, cause, 1, figures=figures)


def joining(day: Day, accepted: list[Day]) -> Measure:
    """The one measure of a day that needs no other days."""
    shares = [other.unjoined / (other.clicks + other.unjoined) for other in accepted if other.clicks]
    usual = median(shares) if shares else 0
    excused, clicks = usual * (day.clicks + day.unjoined), day.clicks + day.unjoined
    high = max(FEW_CLICKS, excused + (clicks - excused) * UNJOINED_SHARE)
    figures = {"unjoined_share": max(0, day.unjoined - excused) / (clicks - excused or 1)}
    return Measure(
        day.start, "clicks without a list", day.unjoined, "most clicks join nothing", 0, high, figures
    )


def volume(day: Day, earlier: list[Day], accepted: list[Day]) -> Iterator[Measure]:
    """A day may be as quiet as the week before it, or as its weekday usually is."""
    lists = {other.start: other.lists for other in earlier}
    week, weekdays = (
        [lists.get(start, 0) for start in range(day.start - step, earlier[0].start - 1, -step)[:count]]
        for step, count in ((DAY, 7), (7 * DAY, 4))
    )
    usual = min(median(counts) for counts in (week, weekdays, [other.lists for other in accepted]) if counts)
    low, figures = _least(usual, VOLUME_FACTOR), _compared("lists", day.lists, usual)
    yield Measure(day.start, "lists", day.lists, "the volume collapsed", low, figures=figures)


def click_rate(day: Day, usual: list[Day], accepted: list[Day]) -> Iterator[Measure]:
    rates = ([other.clicks / other.shown for other in days if other.clicks] for days in (usual, accepted))
    if expected := [median(found) * day.shown for found in rates if found]:
        change = "rose" if day.clicks > expected[0] else "fell"
        cause = f"the click rate {change} to {day.clicks / (expected[0] or 1):.2g} times the usual"
        low, high = _least(min(expected), CLICK_RATE_FACTOR), _most(max(expected), CLICK_RATE_FACTOR)
        figures = _compared("clicks", day.clicks, median([min(expected), day.clicks, max(expected)]))
        yield Measure(
            day.start, "clicks", day.clicks, cause if day.clicks else "no clicks", low, high, figures
        )


def fields(day: Day, earlier: list[Day], accepted: list[Day]) -> Iterator[Measure]:
    """Each field that was common in the fortnight before is still filled, and with the same type."""
    before = [other for other in earlier if other.lists][-14:]
    for key in sorted({key for other in before for key in other.types}):
        if _filled(key, before) < COMMON_FIELD:
            continue
        references = [days for days in (before, accepted) if days]
        label, types = f"{key[0]} field {key[1]!r}", day.types.get(key, Counter())
        usual = min(_filled(key, days) for days in references) * day.holders(key)
        low, figures = _least(usual, FILLED_FACTOR), _compared("filled", types.total(), usual)
        cause = f"{label} went empty"
        yield Measure(day.start, f"values of {label}", types.total(), cause, low, math.inf, figures, key)

        kind = sum((other.types.get(key, Counter()) for other in before), Counter()).most_common(1)[0][0]
        usual = min(_typed(key, kind, days) for days in references) * types.total()
        low, figures = _least(usual, TYPE_FACTOR), _compared("typed", types[kind], usual)
        others = " and ".join(sorted(types.keys() - {kind}))
        cause = f"{label} changed type from {kind} to {others}"
        yield Measure(day.start, f"{kind} values of {label}", types[kind], cause, low, math.inf, figures, key)


def _filled(key: Field, days: list[Day]) -> float:
    return median(day.types.get(key, Counter()).total() / (day.holders(key) or 1) for day in days)


def _typed(key: Field, kind: str, days: list[Day]) -> float:
    return median([day.types[key][kind] / day.types[key].total() for day in days if key in day.types] or [1])


def _compared(name: str, count: float, usual: float) -> dict[str, float]:
    # The square root of a Poisson count has a standard deviation of 1/2.
    sigmas = 2 * abs(math.sqrt(count) - math.sqrt(usual))
    return {f"{name}_ratio": count / usual if usual else 1, f"{name}_sigmas": sigmas}


def _least(expected: float, factor: float) -> float:
    return min(expected / factor, max(0, math.sqrt(expected) - SIGMAS / 2) ** 2)


def _most(expected: float, factor: float) -> float:
    return max(expected * factor, (math.sqrt(expected) + SIGMAS / 2) ** 2)
