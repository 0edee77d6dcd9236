import json
import random

import polars as pl
import pytest

from feature_repo.offline.log import Log
from slatewise.clock import DAY, HOUR, SECOND, parse_time
from slatewise.events import UserRecord
from slatewise.slate import Slate
from training.validation import Profile, validate
from training.validation.profile import MAX_FIELDS

slow = pytest.mark.slow  # Great Expectations
MONDAY = parse_time("2025-03-03")
ITEMS, POSITIONS = list("abcdefghij"), list(range(1, 11))


def day(number, lists=200, rate=0.05, orphans=0.02, hours=24, fields=None, shown=None):
    draw = random.Random(number)
    for _ in range(lists * hours // 24):
        timestamp = MONDAY + number * DAY + draw.randrange(hours * HOUR)
        clicks = {item: (timestamp + SECOND, 0.0) for item in ITEMS if draw.random() < rate}
        if clicks and draw.random() < orphans:
            yield Slate("lost", timestamp, clicks=clicks)
            clicks = {}
        item_fields = [{"price": 9.5} if shown is None else shown] * 10
        request = {"device": "ios"} if fields is None else fields
        yield Slate("r", timestamp, ITEMS, POSITIONS, item_fields, request, clicks=clicks)


def catalogue(*changes):
    """Each change is a day and the fields that all items have from its noon on."""
    states = [(0, {"brand": "x"}), *((MONDAY + n * DAY + 12 * HOUR, fields) for n, fields in changes)]
    rows = [(str(item), start, True, json.dumps(fields)) for item in range(50) for start, fields in states]
    return pl.DataFrame(rows, ["item_id", "valid_from", "available", "fields"], orient="row")


def night(
    settings, days=10, changed=None, *, items=(), until=None, accept=False, accepted=None, ignore=(), **usual
):
    """Validate at 03:00 after `days` days. `changed` maps a day's number to how it differs."""
    profile, changed = Profile(HOUR, ignore), changed or {}
    for number in {*range(days), *changed}:
        for slate in day(number, **usual | changed.get(number, {})):
            profile.add(slate)
    until = until or MONDAY + days * DAY + 3 * HOUR
    return validate(
        settings, profile, catalogue(*items), until=until, accept_change=accept, accepted_day=accepted
    )


BROKEN = {
    "no clicks": {"rate": 0},
    "the volume collapsed": {"lists": 20},
    "the click rate rose": {"rate": 0.15},
    "the click rate fell": {"rate": 0.015},
    "most clicks join nothing": {"orphans": 0.7},
    "request field 'device' went empty": {"fields": {"device": ""}},
    "request field 'device' changed type from text to number": {"fields": {"device": 3}},
    "display field 'price' went empty": {"shown": {}},
    "display field 'price' changed type from number to text": {"shown": {"price": "9,50"}},
}


@slow
@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_day_stops_the_run_if_it_is_the_newest_and_is_left_out_if_older(settings, cause):
    stopped = night(settings, changed={9: BROKEN[cause]})
    assert any(failure.startswith(f"2025-03-12: {cause}") for failure in stopped.failures), stopped.failures
    later = night(settings, changed={6: BROKEN[cause]})
    assert (later.failures, later.bad_days) == ([], [MONDAY + 6 * DAY])


@slow
@pytest.mark.parametrize("cause", list(BROKEN)[1:])
def test_a_change_stops_every_night_until_it_is_accepted_and_none_after(settings, cause):
    changed = dict.fromkeys(range(9, 12), BROKEN[cause])
    assert not night(settings, 12, changed).passed
    accepted = night(settings, 12, changed, accept=True)
    assert (accepted.passed, accepted.bad_days) == (True, [])
    for days in 13, 25:
        following = night(
            settings, days, dict.fromkeys(range(9, days), BROKEN[cause]), accepted=accepted.accepted_day
        )
        assert (following.failures, following.accepted_day) == ([], accepted.accepted_day)
    assert night(settings, 13, changed, accepted=accepted.accepted_day).passed, (
        "nor does a return to the old ways"
    )
    assert not night(settings, 13, changed | {12: {"rate": 0}}, accepted=accepted.accepted_day).passed


@slow
def test_an_accepted_change_outlasts_its_days_place_in_the_window(settings):
    assert not night(settings, orphans=0.7).passed
    assert night(settings, orphans=0.7, accepted=MONDAY - 5 * DAY).passed


@slow
def test_a_day_without_clicks_is_never_learned_from_and_never_becomes_usual(settings):
    accepted = night(settings, changed={9: {"rate": 0}}, accept=True)
    assert (accepted.passed, accepted.bad_days) == (True, [MONDAY + 9 * DAY])
    assert not night(
        settings, 25, {number: {"rate": 0} for number in range(9, 25)}, accepted=accepted.accepted_day
    ).passed


@slow
@pytest.mark.parametrize(("fields", "cause"), [({}, "went empty"), ({"brand": ["x"]}, "changed type")])
def test_a_broken_catalogue_stops_the_run(settings, fields, cause):
    [failure] = night(settings, items=[(9, fields)]).failures
    assert f"item field 'brand' {cause}" in failure
    assert night(settings, items=[(9, fields)], ignore=["brand"]).passed


@slow
@pytest.mark.parametrize(("age", "causes"), [(31, []), (None, ["went empty"]), ("31", ["changed type"])])
def test_broken_user_records_stop_the_run(settings, age, causes):
    log, profile = Log(settings), Profile(HOUR)
    for start, value in (0, 30), (MONDAY + 9 * DAY, age):
        log.append(
            [UserRecord(user_id=str(user), timestamp=start, fields={"age": value}) for user in range(50)]
        )
    lists = [(str(at % 99), slate) for number in range(10) for at, slate in enumerate(day(number))]
    for _, slate in lists:
        profile.add(slate)
    profile.add_users(log, lists, {})
    failures = validate(settings, profile, catalogue(), until=MONDAY + 10 * DAY, accept_change=False).failures
    assert len(failures) == len(causes)
    assert all(f"user field 'age' {cause}" in failures[0] for cause in causes)


ORDINARY = {
    "a quiet first weekend": {"days": 7, "changed": {5: {"lists": 70}, 6: {"lists": 60}}},
    "a shop that is all but closed on Sundays": {"days": 14, "changed": {6: {"lists": 0}, 13: {"lists": 9}}},
    "a busy day": {"changed": {9: {"lists": 1000, "rate": 0.07}}},
    "new fields": {
        "changed": {9: {"fields": {"device": "ios", "os": 17}}},
        "items": [(9, {"brand": "x", "n": 1})],
    },
    "whole numbers among fractions": {"changed": {9: {"shown": {"price": 9}}}},
    "a field of one day": {"changed": {5: {"fields": {"device": "ios", "campaign": "spring"}}}},
    "a trial long before": {
        "days": 3,
        "changed": {-60: {"lists": 2, "rate": 0.5, "fields": {"debug": True}}},
    },
    "a tiny site": {"days": 28, "lists": 5},
    "a log under a week": {"days": 6, "changed": {5: {"lists": 20, "rate": 0.3, "fields": {}}}},
    "last year's log": {"until": MONDAY + 400 * DAY},
    "last year's log, exported at dawn": {"changed": {10: {"hours": 3}}, "until": MONDAY + 400 * DAY},
    "yesterday's log, exported at dawn": {"changed": {9: {"hours": 3}}},
    "a live log": {"changed": {10: {"hours": 3}}},
    "an old log, then live traffic": {"changed": {40: {"hours": 3}}, "until": MONDAY + 40 * DAY + 3 * HOUR},
    "one hour of traffic": {"days": 1, "hours": 1},
}


@slow
@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_change_stops_nothing_and_leaves_nothing_out(settings, case):
    found = night(settings, **ORDINARY[case])
    assert (found.failures, found.bad_days) == ([], [])


@slow
def test_a_silent_day_in_a_live_log_is_a_collapse(settings):
    assert "the volume collapsed" in night(settings, changed={9: {"lists": 0}, 10: {"hours": 3}}).failures[0]


@slow
def test_an_unfinished_day_is_left_out_but_stops_nothing(settings):
    found = night(settings, changed={10: {"hours": 22, "rate": 0}}, until=MONDAY + 10 * DAY + 22 * HOUR)
    assert (found.passed, found.bad_days) == (True, [MONDAY + 10 * DAY])


@slow
@pytest.mark.parametrize(
    ("slates", "cause"),
    [
        ([], "no impressions"),
        ([Slate("r", MONDAY, ["a"], [1])], "no clicks"),
        ([Slate("r", MONDAY, ["a"], [1], clicks={"a": (MONDAY, 0)})], "every displayed item was clicked"),
    ],
)
def test_rows_that_cannot_be_learned_from_cannot_be_accepted(settings, slates, cause):
    profile = Profile(HOUR)
    for slate in slates:
        profile.add(slate)
    [failure] = validate(
        settings, profile, catalogue().clear(), until=MONDAY + DAY, accept_change=True
    ).failures
    assert cause in failure


def test_the_click_delay_is_the_99th_percentile_of_joined_clicks():
    profile = Profile(HOUR)
    assert profile.click_delay == 0
    for seconds in *range(1, 1001), *[4000] * 100:
        profile.add(Slate("r", 0, ["a"], [1], clicks={"a": (seconds * SECOND, 0)}))
    assert 990 * SECOND <= profile.click_delay <= 1.032 * 990 * SECOND


def test_ever_new_field_names_neither_grow_the_profile_nor_hide_a_known_field():
    profile = Profile(HOUR)
    for number in range(2000):
        profile.add(Slate("r", 0, ["a"], [1], fields={"device": "ios", f"name{number}": 1}))
    types = profile.days[0].types
    assert (len(types), types["request", "device"]) == (MAX_FIELDS, {"text": 2000})


@slow
@pytest.mark.parametrize(("strays", "passes"), [(1, True), (100, False)])
def test_clicks_after_the_last_list_stop_a_run_only_if_they_are_many(settings, strays, passes):
    profile, late = Profile(HOUR), MONDAY + 11 * DAY + HOUR
    for number in range(10):
        for slate in day(number):
            profile.add(slate)
    for _ in range(strays):
        profile.add(Slate("lost", late, clicks={"a": (late, 0.0)}))
    assert (
        validate(settings, profile, catalogue(), until=late + 9 * DAY, accept_change=False).passed == passes
    )
