import random
import shutil
import subprocess
from itertools import count

import pytest
from msgspec.structs import replace

from feature_repo.materialize import materialize
from feature_repo.offline import tables
from feature_repo.offline.folders import SCHEMAS, Offline
from feature_repo.offline.log import Log
from feature_repo.offline.sources import Sources
from feature_repo.offline.tables import Table
from feature_repo.users.ingest import Ingest
from infra.child import SLATEWISE
from slatewise import clock
from slatewise.clock import DAY, MINUTE
from slatewise.events import Identify, Record
from slatewise.records import item_versions
from slatewise.settings import Settings
from slatewise.slate import canonical
from tests.feature_repo.homes import (
    START,
    click,
    contents,
    counts,
    files,
    item,
    load,
    shown,
    table,
    traffic,
    versions,
)

pytestmark = pytest.mark.slow


def test_revisions_change_only_with_what_they_stand_for(settings):
    sources, events = Sources(settings), [shown("ann", "r", "ab"), item("a", kind="x")]

    def after(batch):
        load(settings, batch)
        return sources.manifest().revision, sources.catalog_revision()

    first = after(events)
    assert after(events) == first
    second = after([click("ann", "r", "a"), item("a", DAY, kind="x")])
    assert (second[0] != first[0], second[1] == first[1]) == (True, True)
    assert after([item("a", 2 * DAY, available=False)])[1] != first[1]
    assert versions(settings) == [
        ("a", START, True, '{"kind":"x"}'),
        ("a", START + 2 * DAY, False, '{"kind":"x"}'),
    ]


def test_a_small_addition_rewrites_no_large_file_and_files_stay_few(settings):
    load(settings, [shown(f"u{n}", "r", "ab", n % 2 * 9 * DAY) for n in range(1000)])
    large = {path for path in files(settings) if path.match("impressions/day=*/*") or path.match("*-10/*")}
    load(settings, *([shown("ann", f"r{n}", "ab", n), click("ann", f"r{n}", "a")] for n in range(8)))
    offline = Offline(settings)
    live = [file for name in SCHEMAS for file in offline.table(name).files]
    assert large <= {settings.home / file.path for file in live}
    assert len(offline.table("impressions").files) <= 5 and len(offline.table("interactions").files) <= 3


def test_replaced_files_and_old_versions_are_deleted_after_their_grace(settings, monkeypatch):
    for name in "deletedFileRetentionDuration", "logRetentionDuration":
        monkeypatch.setitem(tables._PROPERTIES, f"delta.{name}", "interval 0 seconds")
    monkeypatch.setattr("feature_repo.materialize.GRACE_MINUTES", 0)
    load(settings, *([shown("ann", f"r{n}", "a", n)] for n in range(9)))
    folder = settings.home / "tables/traffic"
    assert len(list(folder.glob("day=*/*"))) == 1
    assert not (folder / f"_delta_log/{1:020}.json").exists()


@pytest.fixture(scope="module")
def half_done(tmp_path_factory):
    """A home with waiting events, and the fingerprint and contents of a clean load."""
    own, clean = (Settings(home=tmp_path_factory.mktemp(name)) for name in ("waiting", "clean"))
    events = traffic(1, lists=20)
    Ingest(load(own, events[3:30])).write(events[:3] + events[30:])
    return own.home, Log(load(clean, events)).fingerprint(), contents(clean)


@pytest.mark.parametrize("step", [1, 2, 3, 5, 8])
def test_a_crash_between_commits_changes_no_result(settings, half_done, monkeypatch, step):
    home, fingerprint, expected = half_done
    shutil.copytree(home, settings.home)
    commit, calls = Table.commit, count(1)

    def crash(*arguments):
        if next(calls) == step:
            raise KeyboardInterrupt
        commit(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Table, "commit", crash)
        materialize(settings, feast=False)
    assert Log(settings).fingerprint() == fingerprint
    materialize(settings, feast=False)
    assert contents(settings) == expected


def test_counting_whole_days_after_many_events_changes_no_result(settings, other, monkeypatch):
    events = traffic(4, lists=30)
    random.Random(0).shuffle(events)
    load(other, events)
    monkeypatch.setattr("feature_repo.materialize.BULK_EVENTS", 0)
    monkeypatch.setattr("feature_repo.offline.dirty._dirty_minutes", None)
    assert contents(load(settings, events[:30], events[30:])) == contents(other)


def test_rounds_and_shards_change_no_result(settings, other, monkeypatch):
    events = traffic(5, lists=30, users=("ann", "bob", "cy"))
    load(other, events)
    monkeypatch.setattr("feature_repo.materialize.ROUND_EVENTS", 40)
    monkeypatch.setattr("feature_repo.items.recount.TASK_ROWS", 40)
    monkeypatch.setattr("feature_repo.offline.tables.HELD_BYTES", 1)
    monkeypatch.setattr("feature_repo.offline.commit.ROW_GROUP", 4)
    for start in range(4):
        Log(settings).append(events[start::4])
    materialize(replace(settings, processes=1), feast=False)
    assert len(Offline(settings).table("minute_counts").files) > 3
    assert counts(settings) == counts(other)
    assert contents(settings)["lists"] == contents(other)["lists"]


def test_days_that_are_counted_together_keep_their_own_files(settings, monkeypatch):
    monkeypatch.setattr("feature_repo.items.recount.TASK_DAYS", 2)
    load(replace(settings, processes=1), [shown("ann", f"r{n}", "abc"[: n + 1], n * DAY) for n in range(3)])
    for name, column in ("day_counts", "count"), ("traffic", "shown"):
        stored = Offline(settings).table(name)
        sums = [stored.scan([START // DAY + n]).collect()[column].sum() for n in range(3)]
        assert sums == [1, 2, 3]


def test_many_lists_with_logins_and_scrolling_are_counted_without_hanging(settings):
    events = [shown(f"u{n}", f"r{n}", "abcdefghijklmnopqrst", n * MINUTE // 10) for n in range(10_000)]
    events += [shown("u0", "r0", "z", MINUTE), Identify("account", "u1", START)]
    Log(settings).append(events)
    subprocess.run([*SLATEWISE, "materialize", "--home", settings.home], check=True, timeout=300)
    assert table(settings, "traffic")["shown"].sum() == 200_001


def test_slices_change_no_result_though_only_some_have_a_list_in_pieces(settings, other, monkeypatch):
    events = traffic(6, lists=12)
    load(other, events[::2], events)
    monkeypatch.setattr("feature_repo.offline.commit.SLICE_BYTES", 1500)
    assert contents(load(settings, events[::2], events)) == contents(other)
    merged = table(settings, "impressions")["merged"]
    assert merged.any() and merged.has_nulls()


@pytest.mark.parametrize("seed", range(2))
def test_item_versions_follow_the_records_in_any_batching(settings, seed):
    chance, records = random.Random(seed), []
    for step in range(6):
        batch = [
            replace(
                item(name, chance.choice([step, step, step, 1]) * DAY, chance.choice([None, True, False])),
                fields={chance.choice("xy"): chance.choice([1, 2.0, None])},
                sequence=chance.choice([None, None, step]),
            )
            for name in chance.sample("abcdefgh", 6)
        ]
        records += batch
        assert versions(load(settings, batch)) == [
            (name, timestamp, available, canonical(fields).decode())
            for name in "abcdefgh"
            for timestamp, available, fields in item_versions(one for one in records if one.item_id == name)
        ]
    newest = {row[0]: row for row in versions(settings)}
    assert sorted(row[:4] for row in table(settings, "items").rows()) == list(newest.values())


def test_retention_leaves_what_a_load_of_the_rest_would(settings, other, monkeypatch):
    events = traffic(2)
    load(settings, events)
    monkeypatch.setattr(clock, "now", lambda: START + 3 * DAY + MINUTE)
    load(replace(settings, retention_days=2), events[-40:])
    load(other, [event for event in events if isinstance(event, Record) or event.timestamp >= START + DAY])
    assert contents(settings) == contents(other)
    assert not list(settings.home.glob("tables/i[mn]*/day=2026-03-01"))


def test_another_window_and_a_lost_table_are_counted_anew(settings, other):
    events = traffic(3, lists=30)
    wide = contents(load(settings, events))
    narrow = replace(settings, attribution_seconds=10)
    materialize(narrow, feast=False)
    assert wide != contents(narrow) == contents(load(replace(other, attribution_seconds=10), events))
    shutil.rmtree(settings.home / "tables/day_counts")
    materialize(narrow, feast=False)
    assert contents(narrow) == contents(other)
