import pytest
from msgspec.structs import replace

from feature_repo.materialize import materialize
from feature_repo.offline.log import Log
from slatewise.clock import DAY, HOUR
from slatewise.errors import SlatewiseError
from slatewise.events import UserRecord
from tests.feature_repo.homes import START, click, item, shown

RECORD = UserRecord("ann", timestamp=START + 9 * DAY, fields={"city": "Lyon"})
EVENTS = [
    click("ann", "r2", "c", DAY + 5),
    shown("ann", "r1", "ab"),
    shown("bob", "r1", "ab", HOUR),
    shown("ann", "r2", "cd", DAY),
    click("ann", "r1", "a", 2 * DAY),
    click("bob", "orphan", "a", DAY),
    RECORD,
    item("ann"),
]


@pytest.fixture
def log(settings):
    Log(settings).append(EVENTS)
    return Log(settings)


def test_a_user_comes_with_records_first_and_each_list_together(log):
    found = {user: list(events) for user, events in log.by_user()}
    assert found["ann"][0] == RECORD
    assert [event.impression_id for event in found["ann"][1:]] == ["r1", "r1", "r2", "r2"]
    assert len(found["bob"]) == 2


def test_users_are_chosen_by_activity_or_id_and_events_by_time(log):
    people = log.histories(HOUR, active_since=START + DAY, until=START + DAY + 5)
    found = {user: [entry.event for entry in entries] for user, entries in people}
    assert found == {"ann": [RECORD, EVENTS[1], EVENTS[3]]}
    assert [user for user, _ in log.by_user(users=["bob", "x' OR '1'='1"])] == ["bob"]
    assert list(log.by_user(users=[])) == []


def test_a_slate_belongs_to_its_own_time_not_to_a_late_click(log):
    found = [(user, slate.impression_id, slate.items) for user, slate in log.slates(since=START + DAY)]
    assert sorted(found) == [("ann", "r2", ["c", "d"]), ("bob", "orphan", [])]
    assert [slate.clicks for _, slate in log.slates(until=START + 1)] == [{}]
    assert log.impression_days() == [START, START + DAY]
    assert log.impression_days(START + DAY) == [START]


@pytest.mark.slow
def test_the_fingerprint_follows_new_data_alone(log, settings):
    whole, early = log.fingerprint(), log.fingerprint(START + DAY)
    log.append(EVENTS[:3])
    assert log.fingerprint() == whole
    materialize(settings, feast=False)
    assert log.fingerprint() == whole
    log.append([shown("ann", "r2", "ce", DAY)])
    assert log.fingerprint() != whole
    assert log.fingerprint(START + DAY) == early


@pytest.mark.slow
def test_a_reader_in_progress_neither_blocks_compaction_nor_is_harmed(settings):
    log = Log(settings)
    log.append([shown(f"u{n}", "r", "a") for n in range(6000)])
    reader = log.slates()
    next(reader)
    materialize(settings, feast=False)
    assert not list(settings.home.glob("tables/_landing/*"))
    assert len(list(reader)) == 5999


def test_reading_an_empty_home_makes_nothing(settings):
    assert list(Log(settings).slates()) == []
    assert not settings.home.exists()


@pytest.mark.slow
def test_a_home_may_have_any_name(settings, tmp_path):
    odd = replace(settings, home=tmp_path / "it's [a] *home?" / "id=3")
    for key in "r1", "r2":
        Log(odd).append([shown("ann", key, "ab"), click("ann", key, "a"), item("a", kind=key)])
        assert materialize(odd, feast=False)["events"] == 3
    assert [user for user, _ in Log(odd).slates()] == ["ann", "ann"]


def test_a_later_format_is_refused(log, settings):
    (settings.home / "offline/format").write_text("3")
    with pytest.raises(SlatewiseError, match=r"has format 3.*upgrade"):
        Log(settings)


def test_a_damaged_part_is_named(log, settings):
    (settings.home / "tables/_landing/damaged.parquet").write_bytes(b"not a Parquet file")
    with pytest.raises(SlatewiseError, match=r"damaged\.parquet"):
        list(log.slates())
