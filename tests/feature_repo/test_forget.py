import json
import shutil
from pathlib import Path

import msgspec
import polars as pl
import pytest
from msgspec.structs import replace

from feature_repo.forget import forget
from feature_repo.materialize import materialize
from feature_repo.offline.log import Log
from feature_repo.offline.tombstones import Tombstones
from feature_repo.online import open_online
from feature_repo.users.ingest import Ingest
from slatewise import clock
from slatewise.events import Action, Answer, Identify, UserRecord
from slatewise.settings import Settings
from tests.feature_repo.homes import START, contents, load, shown, states, traffic
from tests.feature_repo.users.test_ingest import before_first
from tests.trained import write_events

pytestmark = pytest.mark.slow
USER = "forget-me"
EVENTS = traffic(4, lists=30, users=(USER, "bob"))
OTHERS = [event for event in EVENTS if getattr(event, "user_id", None) != USER]


def mentions(settings, name=USER):
    def text(path):
        return repr(pl.read_parquet(path).rows()).encode() if path.suffix == ".parquet" else path.read_bytes()

    return [path for path in settings.home.rglob("*") if path.is_file() and name.encode() in text(path)]


@pytest.fixture(scope="module")
def without_them(tmp_path_factory):
    return contents(load(Settings(home=tmp_path_factory.mktemp("others")), OTHERS))


def test_the_home_is_as_if_the_user_had_never_come_even_after_a_replay(each_store, without_them):
    worker = Ingest(load(each_store, EVENTS[:50]))
    worker.write(EVENTS[50:])
    assert mentions(each_store)
    assert forget(each_store, USER) == len({repr(event) for event in EVENTS if event not in OTHERS})
    assert mentions(each_store) == []
    worker.write(EVENTS)
    assert mentions(each_store) == []
    materialize(each_store, feast=False)
    assert contents(each_store) == without_them

    worker.write([shown(USER, "again", "ab", clock.now() - START)])
    assert [slate.impression_id for slate in states(each_store)[USER].lists] == ["again"]


@pytest.mark.parametrize("pause", ["append", "write"])
def test_a_paused_worker_does_not_bring_the_user_back(settings, pause):
    worker = Ingest(settings)
    before_first(worker.online if pause == "write" else worker._log, pause, lambda: forget(settings, USER))
    worker.write(EVENTS)
    materialize(settings, feast=False)
    assert list(states(settings)) == ["bob"]
    assert not any(USER in event for event in contents(settings)["log"])


def test_the_next_materialization_finishes_an_interrupted_forget(settings, without_them):
    Tombstones(load(settings, EVENTS)).add(USER, [])
    materialize(settings, feast=False)
    assert contents(settings) == without_them


def test_the_command_erases_rejects_and_outlasts_a_second_import(settings, cli, tmp_path):
    ahead = clock.now() + 5 * clock.MINUTE
    lists = [
        {"type": "impression", "impression_id": "r", "user_id": u, "timestamp": ahead} for u in (USER, "bob")
    ]
    valid = [{"type": "user", "user_id": USER, "fields": {"city": "Lyon"}}, lists[0] | {"items": ["a"]}]
    rejects = cli("import", write_events(tmp_path / "all.jsonl", valid + lists), status=3)["rejects_file"]
    assert cli("forget", USER) == {"events_erased": 2, "rejected_rows_erased": 1}
    assert cli("import", write_events(tmp_path / "valid.jsonl", valid))["forgotten"] == 2
    assert mentions(settings) == []
    with Path(rejects).open() as kept:
        assert [json.loads(json.loads(line)["event"]) for line in kept] == [lists[1]]


@pytest.fixture(scope="module")
def forgotten_record(tmp_path_factory):
    own = Settings(home=tmp_path_factory.mktemp("forgotten"))
    had = [(0, {"email": "me@example.com", "age": 40}), (1, {"age": 41})]
    forget(load(own, [UserRecord(USER, timestamp=START + at, fields=fields) for at, fields in had]), USER)
    return own.home


@pytest.mark.parametrize(
    ("table", "is_back"),
    [
        ("user_id,email,age\n{},me@example.com,41", False),
        ("user_id,mail,plan\n{},Me@example.com,pro", False),
        ("user_id,age,plan\n{},40.0,pro", False),
        ("user_id,plan\n{},", False),
        ("user_id,plan\n{},pro", True),
    ],
)
def test_an_undated_table_brings_back_no_value_that_the_user_had(
    forgotten_record, settings, cli, tmp_path, table, is_back
):
    shutil.copytree(forgotten_record, settings.home)
    (file := tmp_path / "users.csv").write_text(table.format(USER))
    assert cli("import", file)["forgotten"] == (not is_back)
    assert bool(mentions(settings)) == is_back


def visit(user, key, at):
    """One of each kind of event, all within a few seconds."""
    return [
        Answer(user, key, START + at, ["a", "b"]),
        shown(user, key, "ab", at),
        Action(user, "click", START + at + clock.SECOND, "a"),
        Action(user, "purchase", START + at + 2 * clock.SECOND, "a", revenue=5.0),
    ]


def login(user, device, at):
    return Identify(user, device, START + at)


H = clock.HOUR
BOBS = [*visit("kiosk", "b0", 0), login("bob", "kiosk", H), login("bob", "kiosk", 4 * H)]
BOBS += [*visit("kiosk", "b1", 4 * H), *visit("bob", "b2", 3 * H), *visit("stranger", "s", 0)]
LINKS = [login(USER, "kiosk", 2 * H), login(USER, "own-phone", H)]
ON_DEVICES = [*visit("kiosk", "f0", 2 * H), *visit("own-phone", "f1", 0), *visit("own-phone", "f2", 2 * H)]
ON_DEVICES.append(UserRecord("own-phone", timestamp=START, fields={"city": "Lyon"}, sequence=0))


def kept(settings):
    found = contents(settings)
    found["log"] = [event for event in found["log"] if '"user_id":""' not in event]
    return found


@pytest.fixture(scope="module")
def only_bobs(tmp_path_factory):
    return kept(load(Settings(home=tmp_path_factory.mktemp("bobs")), BOBS))


@pytest.mark.parametrize("links", ["compacted", "fresh", "later", "imported later"])
def test_an_account_goes_with_its_periods_on_each_device_and_stays_gone(
    settings, only_bobs, links, cli, tmp_path
):
    theirs = visit(USER, "f3", 0) + ON_DEVICES
    worker = Ingest(load(settings, BOBS + theirs + (LINKS if links == "compacted" else [])))
    worker.write(LINKS if links == "fresh" else [])
    assert forget(settings, USER) == (4 if "later" in links else len(theirs + LINKS))
    if links == "imported later":
        messages = [json.loads(msgspec.json.encode(link)) for link in LINKS]
        cli("import", write_events(tmp_path / "links.jsonl", messages))
    elif links == "later":
        worker.write(LINKS)
        materialize(settings, feast=False)
    assert kept(settings) == only_bobs
    worker.write([*BOBS, *theirs, *LINKS, replace(ON_DEVICES[-1], timestamp=clock.now())])
    open_online(settings).scrub()
    assert mentions(settings) == mentions(settings, "own-phone") == []
    materialize(settings, feast=False)
    assert kept(settings) == only_bobs


def test_a_device_goes_without_the_rest_of_its_account(each_store, other):
    own = [*visit("bob", "b", 0), login("bob", "laptop", 0), *visit("laptop", "l", H)]
    device = [*visit(USER, "f0", 0), login("bob", USER, H), *visit(USER, "f1", 2 * H)]
    worker = Ingest(load(each_store, own + device))
    assert forget(each_store, USER) == len(device)
    worker.write(device)
    assert mentions(each_store) == []
    assert kept(each_store) == kept(load(other, own))


def test_a_device_does_not_go_back_to_the_account_before_a_forgotten_one(settings):
    worker = Ingest(
        load(settings, [login("bob", "kiosk", 0), *visit("kiosk", "b", 0), login(USER, "kiosk", H)])
    )
    forget(settings, USER)
    load(settings, [shown("kiosk", "new", "ab", clock.now() - START)])
    assert [slate.impression_id for slate in worker.online.read_owner("kiosk").state.lists] == ["new"]
    assert [slate.impression_id for slate in states(settings)["bob"].lists] == ["b"]


def test_a_login_after_the_erasure_brings_back_nothing_from_before_it(settings):
    load(settings, visit("phone", "old", 0))
    forget(settings, USER)
    now = clock.now() - START
    load(settings, [login(USER, "phone", now), shown("phone", "new", "ab", now)])
    assert [slate.impression_id for slate in states(settings)[USER].lists] == ["new"]
    assert [slate.impression_id for _, slate in Log(settings).slates()] == ["new"]


def test_another_accounts_late_login_ends_a_forgotten_period(settings):
    load(settings, [login(USER, "kiosk", 0)])
    forget(settings, USER)
    load(
        settings, [login("bob", "kiosk", 2 * H), *visit("kiosk", "theirs", H), *visit("kiosk", "bobs", 2 * H)]
    )
    assert [slate.impression_id for _, slate in Log(settings).slates()] == ["bobs"]


def test_two_accounts_do_not_merge_when_the_device_of_one_is_forgotten(settings):
    load(settings, [login("ann", USER, 0), login("bob", "ann", H), *visit("ann", "a", 0)])
    forget(settings, USER)
    assert [len(states(settings)[user].lists) for user in ("ann", "bob")] == [1, 0]
