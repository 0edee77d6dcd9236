"""The tables as other engines see them, beside a materialization, and on S3."""

import re
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable
from msgspec.structs import replace

from feature_repo.forget import forget
from feature_repo.materialize import materialize
from feature_repo.offline import sql
from feature_repo.offline.event_rows import EVENT, decode
from feature_repo.offline.log import Log
from feature_repo.offline.uris import table_uris
from feature_repo.users.ingest import Ingest
from slatewise import clock
from slatewise.clock import DAY, MINUTE, SECOND
from slatewise.events import Action, Answer, Click, Identify, Impression, ItemRecord, UserRecord
from slatewise.storage import Storage, StorageError
from tests.feature_repo.homes import START, click, contents, item, load, shown, traffic

pytestmark = pytest.mark.slow
ODD = {
    "big": 2**70,
    "whole": 2.0,
    "tiny": 1e-300,
    "sum": 0.1 + 0.2,
    "it's": '"\\\n\0é🙂',
    "no": None,
    "tags": [],
}
EACH_TYPE = [
    Impression("ann", "r", START, ["a", "b"], [1, 3], [ODD, {}], ODD, "home", "7", [0, 9], False),
    Impression("ann", "r", START + 1, ["c", "a"], [2, 4]),
    Impression("\0'*é", "r", 0, ["a"], [10**9 + 1], model_version=""),
    Click("ann", "r", START, "a", 0.1 + 0.2),
    Action("ann", "click", START, "a"),
    Action("ann", "buy", START, "a", "r", -1e15, "e"),
    Answer("ann", "r", START, []),
    Answer("ann", "s", START, ["a"], [ODD], ODD, "home", "7", False, True, ["a"], 0.02, (1, 2), {"a": 1 / 3}),
    Identify("ann", "phone", START),
    ItemRecord("a", False, timestamp=START, fields=ODD, sequence=0),
    ItemRecord("b", timestamp=START),
    UserRecord("ann", timestamp=START, fields=ODD),
]


def test_every_event_comes_back_as_it_was_sent(settings):
    log = Log(settings)
    log.append(EACH_TYPE)
    for _ in "landed", "committed":
        found = [decode(event) for (event,) in log.query(f"SELECT {EVENT} FROM log ORDER BY 1")]
        assert sorted(map(repr, found)) == sorted(map(repr, EACH_TYPE))
        materialize(settings, feast=False)
    assert [user for user, _ in log.histories(DAY, people=["\0'*é"])] == ["\0'*é"]
    log.append(found)
    assert materialize(settings, feast=False)["events"] == 0


def test_a_list_is_one_row_however_it_came(settings):
    midnight = [shown("bob", "r", "b", -SECOND), shown("bob", "r", "ba", SECOND)]
    load(settings, [EACH_TYPE[1], midnight[1]], [EACH_TYPE[0], *midnight])
    lists = pl.read_delta(table_uris(settings)["impressions"]).sort("user_id")
    assert lists.select("user_id", "items", "positions", "ranks", pl.col("day").dt.day()).rows() == [
        ("ann", ["a", "c", "b"], [1, 2, 3], [0, 0, 9], 1),
        ("bob", ["b", "a"], [1, 2], None, 28),
    ]


def test_many_lists_that_came_in_pieces_are_merged_within_the_limit_on_memory(
    settings, monkeypatch, all_cores
):
    monkeypatch.setattr(sql, "run", lambda db, statement, **_: db.execute(statement))  # never raises it
    halves = "abcdefghij", "klmnopqrst"
    Log(settings).append(
        [shown(f"u{n}", "r", half, at) for n in range(5000) for at, half in enumerate(halves)]
    )
    materialize(settings, feast=False)
    lists = pl.read_delta(table_uris(settings)["impressions"])
    assert lists["items"].list.join("").to_list() == ["akblcmdneofpgqhrisjt"] * 5000


def test_the_documented_queries_run(settings, monkeypatch, tmp_path):
    home = replace(settings, home=tmp_path / ".slatewise")
    load(home, [shown("ann", "r", "ab"), shown("bob", "r", "a"), click("ann", "r", "a"), item("a", price=5)])
    monkeypatch.chdir(tmp_path)
    found = {}
    for code in re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/storage.md").read_text(), re.S
    ):
        exec(code, found)
    assert found["most_shown"].rows() == [("a", 2), ("b", 1)]
    assert found["by_position"].fetchall() == [(1, 0.5), (2, 0.0)]
    assert found["prices"].rows() == [("a", 5.0)]


def test_a_read_opens_only_the_files_of_its_days(settings):
    load(settings, [shown("ann", f"r{day}", "a", day * DAY) for day in (0, 9, 20)])
    for day in "01", "21":
        next(settings.home.glob(f"tables/impressions/day=2026-03-{day}/*")).write_bytes(b"damaged")
    found = Log(settings).slates(since=START + 9 * DAY, until=START + 10 * DAY)
    assert [slate.impression_id for _, slate in found] == ["r9"]
    assert (
        load(settings, [shown("ann", "r9", "b", 9 * DAY)])
        and Log(settings).displayed(START + 9 * DAY, START + 10 * DAY) == 2
    )


def test_a_reader_whose_files_are_deleted_starts_again(settings):
    log = Log(load(settings, [shown("ann", "r", "a"), shown("bob", "r", "a")]))
    log.append([shown("cy", "r", "a")])
    meanwhile = [lambda: materialize(settings, feast=False), lambda: forget(settings, "bob")]

    def query(db):
        if meanwhile:
            meanwhile.pop(0)()
        return sql.rows(db, "SELECT id FROM log ORDER BY id")

    assert list(log.read(query)) == [("ann",), ("cy",)]
    assert not meanwhile


def mentions(settings, name):
    """The files that hold a name, in their bytes or once decompressed."""
    storage, found = Storage(settings), []
    for path, *_ in storage.list(""):
        content = storage.get(path)
        if path.endswith(".parquet"):
            content += repr(pl.read_parquet(content).rows()).encode()
        found += [path] * (name.encode() in content + path.encode())
    return found


@pytest.mark.parametrize("place", ["settings", "s3_settings"])
def test_forget_and_retention_leave_nothing_in_any_version_log_or_object(place, request, other, monkeypatch):
    own, user = request.getfixturevalue(place), "zz-forget-me"
    staying = [event for event in traffic(6, lists=12) if event.timestamp >= START + DAY]
    theirs = [replace(event, user_id=user) for event in EACH_TYPE if getattr(event, "user_id", "") == "ann"]
    expiring = [shown("zz-expired", "r", "a"), click("zz-expired", "r", "a")]
    Ingest(load(own, theirs + expiring, staying)).write([shown(user, "landed", "a", MINUTE)])
    uris, storage = table_uris(own), Storage(own)
    for uri in uris.values():
        DeltaTable(uri, storage_options=storage.options).create_checkpoint()
    storage.put("tables/records/day=2026-03-01/uncommitted.parquet", storage.get(mentions(own, user)[-1]))
    assert {path.split("/")[1] for path in mentions(own, user)} > {"impressions", "aliases", "_landing"}
    assert forget(own, user) == len(theirs) + 1
    assert mentions(own, user) == mentions(own, "phone") == []

    assert mentions(own, "zz-expired")
    monkeypatch.setattr(clock, "now", lambda: START + 3 * DAY)
    materialize(replace(own, retention_days=2), feast=False)
    assert mentions(own, "zz-expired") == []
    assert contents(own) == contents(load(other, staying))
    lists = DeltaTable(uris["impressions"], storage_options=storage.options)
    assert lists.count() == len(contents(other)["lists"]) > 0


def test_a_store_that_refuses_says_so_and_loses_nothing(s3_settings, monkeypatch):
    events = [shown("ann", "r", "a"), shown("bob", "r", "a")]
    Log(load(s3_settings, events[:1])).append(events[1:])
    refused = replace(s3_settings, storage_secret_key="wrong")
    for use in lambda: Log(refused).append(events), lambda: list(Log(refused).slates()):
        with pytest.raises(StorageError, match="cannot use the storage at s3://"):
            use()
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="cannot use the storage at s3://"):
        patch.setattr(
            Storage, "get_range", lambda _, *where, get=Storage.get_range: get(Storage(refused), *where)
        )
        materialize(s3_settings, feast=False)
    assert materialize(s3_settings, feast=False)["events"] == 1
    assert len(list(Log(s3_settings).slates())) == 2


def test_large_events_are_committed_and_read_back(settings, all_cores):
    log, text = Log(settings), "x" * 80_000
    for start in range(0, 6000, 500):
        users = map(str, range(start, start + 500))
        log.append([replace(shown(user, "r", "a"), fields={"text": user + text}) for user in users])
    materialize(settings, feast=False)
    assert sum(len(slate.fields["text"]) > len(text) for _, slate in log.slates()) == 6000
