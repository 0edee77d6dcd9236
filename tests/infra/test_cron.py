import pytest

from infra.cron import Cron
from slatewise import clock
from slatewise.errors import UsageError


def coming(expression, zone, after, count):
    cron, timestamps = Cron(expression, zone), [clock.parse_time(after)]
    for _ in range(count):
        timestamps.append(cron.next_after(timestamps[-1]))
    return [clock.to_iso(timestamp)[5:16] for timestamp in timestamps[1:]]


def test_the_hour_is_the_zone_s():
    assert coming("0 3 * * *", "Asia/Tokyo", "2027-01-02T18:00:00Z", 2) == ["01-03T18:00", "01-04T18:00"]


def test_a_time_that_the_clocks_skip_is_due_an_hour_later():
    found = coming("30 2 * * *", "Europe/Paris", "2027-03-27T00:00:00Z", 3)
    assert found == ["03-27T01:30", "03-28T01:30", "03-29T00:30"]
    assert coming("30 2 * * *", "Europe/Paris", "2027-03-28T01:10:00Z", 1) == ["03-28T01:30"]


def test_a_time_that_the_clocks_repeat_is_due_once():
    found = coming("30 2 * * *", "Europe/Paris", "2027-10-30T00:00:00Z", 3)
    assert found == ["10-30T00:30", "10-31T00:30", "11-01T01:30"]
    assert coming("30 2 * * *", "Europe/Paris", "2027-10-31T01:10:00Z", 1) == ["11-01T01:30"]


@pytest.mark.parametrize(
    ("expression", "zone", "setting"),
    [
        ("nightly", "UTC", "schedule"),
        ("0 25 * * *", "UTC", "schedule"),
        ("0 3 30 2 *", "UTC", "schedule"),
        ("0 3 * * *", "Mars/Olympus", "time_zone"),
        ("0 3 * * *", "Europe", "time_zone"),
        ("0 3 * * *", "../UTC", "time_zone"),
    ],
)
def test_a_wrong_setting_is_named(expression, zone, setting):
    with pytest.raises(UsageError, match=f"setting {setting}"):
        Cron(expression, zone)
