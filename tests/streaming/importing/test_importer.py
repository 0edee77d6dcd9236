import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from feature_repo.offline.log import Log
from feature_repo.offline.sources import Sources
from feature_repo.users.ingest import Ingest
from infra.cli import main
from slatewise.settings import Settings
from streaming.files import Row
from streaming.importing import importer, loading, staged
from streaming.importing.rejects import Rejects, erase_rejects
from streaming.simulator import Scenario, simulate
from tests.conftest import INPUTS
from tests.feature_repo.homes import contents, files, states, versions
from tests.servers import wait_for
from tests.trained import write_events

AWKWARD = INPUTS / "awkward.jsonl"


def counts(report):
    return {name: report[name] for name in importer.COUNTS if report[name]}


def clicks(user):
    return [
        (click["item_id"], click["position"], [tuple(near.values()) for near in click["context"]])
        for click in user["clicks"]
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_awkward_rows_give_their_results_in_any_order_and_twice(cli, settings, tmp_path, seed):
    lines = AWKWARD.read_bytes().splitlines()
    if seed:
        random.Random(seed).shuffle(lines)
    (file := tmp_path / "events.jsonl").write_bytes(b"\n".join(lines))
    first = cli("import", file, status=3)
    assert counts(first) == {"impressions": 4, "clicks": 6, "items": 2, "duplicates": 1, "rejected": 3}
    stored, revision = contents(settings), Sources(settings).manifest().revision
    assert counts(cli("import", file, status=3)) == {"duplicates": 13, "rejected": 3}
    assert (contents(settings), Sources(settings).manifest().revision) == (stored, revision)

    assert clicks(cli("user", 7)) == [("b", 2, [("a", 1), ("c", 3)]), ("41", 21, [("ü/1", 23)])]
    assert cli("user", 7)["clicks"][0]["timestamp"] == "2026-03-01T10:00:04Z"
    assert (clicks(cli("user", "007")), clicks(cli("user", "stranger"))) == ([("a", 1, [])], [])
    [rejects] = (settings.home / "rejects").iterdir()
    rows = [json.loads(line) for line in rejects.read_text().splitlines()]
    assert str(rejects) == first["rejects_file"]
    assert sorted(row["reason"].partition(":")[0] for row in rows) == ["event", "items", "timestamp"]
    assert all(lines[int(row["origin"].rpartition(":")[2]) - 1] == row["event"].encode() for row in rows)


@pytest.mark.slow
def test_shards_on_two_processes_load_what_one_does(settings, tmp_path, monkeypatch):
    scenario = Scenario(lists=300, users=40, items=30, days=2)
    messages = [json.dumps(one).encode() for one in simulate(scenario)]
    logins = ({"type": "identify", "user_id": f"u{n}", "anonymous_id": f"u{n + 9}"} for n in range(6))
    messages += (json.dumps(one | {"timestamp": scenario.time_of(150)}).encode() for one in logins)
    rows = [Row("", one, one) for one in messages + messages[-50:]]
    spoilt = [Row("early", b"{", b"{"), *rows, Row("late", b"a,b", None, "too many cells")]
    whole = importer.import_rows(settings, spoilt)
    assert [(row["origin"], row["reason"][:8]) for row in whole["first_rejected"]] == [
        ("early", "event: n"),
        ("late", "too many"),
    ]

    monkeypatch.setattr("feature_repo.offline.event_rows.BATCH_BYTES", sum(map(len, messages)) // 12)
    sharded = Settings(home=tmp_path / "sharded", processes=2)
    assert importer.import_rows(sharded, spoilt) | {"rejects_file": 0} == whole | {"rejects_file": 0}
    assert contents(sharded) == contents(settings)
    again = importer.import_rows(Settings(home=sharded.home, processes=1), rows, check=True)
    assert counts(again) == {"duplicates": len(rows)}


@pytest.mark.slow
def test_what_one_id_sent_is_loaded_in_portions_with_the_same_result(settings, tmp_path, monkeypatch):
    events = [one | {"user_id": "anonymous"} for one in simulate(Scenario(lists=200, items=30, days=2))]
    rows = [Row("", one, one) for one in (json.dumps(event).encode() for event in events + events[-50:])]
    whole, sizes = importer.import_rows(settings, rows), []

    def load_shard(*arguments):
        sizes.append(len(staged.read_pieces(arguments[-1][1])))
        return loading.load_shard(*arguments)

    monkeypatch.setattr(importer, "load_shard", load_shard)
    monkeypatch.setattr(staged, "PORTION_BYTES", 20_000)
    portioned = Settings(home=tmp_path / "portioned", processes=1)
    assert importer.import_rows(portioned, rows) == whole
    assert max(sizes) < 0.7 * len(rows) and contents(portioned) == contents(settings)


@pytest.mark.slow
def test_check_counts_the_same_and_writes_nothing(cli, settings):
    checked = cli("import", AWKWARD, "--check", status=3)
    assert not settings.home.exists()
    assert checked["import_id"] is None
    assert checked | {"rejects_file": 0, "import_id": "1"} == cli("import", AWKWARD, status=3) | {
        "rejects_file": 0
    }
    before = files(settings)
    assert counts(cli("import", AWKWARD, "--check", status=3)) == {"duplicates": 13, "rejected": 3}
    assert files(settings) == before


@pytest.mark.slow
def test_undated_records_are_repeats_only_if_they_change_nothing(cli, settings, tmp_path):
    def load(*prices):
        rows = [
            {"type": kind, f"{kind}_id": "a", "fields": {"price": p}}
            for p in prices
            for kind in ("item", "user")
        ]
        found = counts(cli("import", write_events(tmp_path / "records.jsonl", rows)))
        assert cli("user", "a")["fields"] == json.loads(versions(settings)[-1][3])
        return found, cli("user", "a")["fields"]["price"]

    assert load(1, 2, 2) == ({"items": 2, "users": 2, "duplicates": 2}, 2)
    assert load(1, 2, 2) == ({"duplicates": 6}, 2)
    assert load(1) == ({"items": 1, "users": 1}, 1)


@pytest.mark.slow
def test_actions_logins_and_answers_are_counted_and_their_exact_repeats_too(cli, tmp_path):
    who = {"user_id": "u", "timestamp": 1772359200}
    listed, done = who | {"impression_id": "r"}, who | {"type": "action", "action": "cart", "item_id": "a"}
    rows = [
        listed | {"type": "impression", "items": ["a"]},
        listed | {"type": "answer", "candidates": ["a", "b"]},
        who | {"type": "click", "item_id": "a"},
        who | {"type": "identify", "anonymous_id": "device"},
        who | {"type": "user", "fields": {"city": "Lyon"}},
        done,
        done | listed,
        done | {"event_id": 2},
    ]
    file = write_events(tmp_path / "e.jsonl", rows + rows)
    once = dict.fromkeys(("impressions", "answers", "clicks", "identifies", "users"), 1)
    assert counts(cli("import", file)) == once | {"actions": 3, "duplicates": 8}
    assert counts(cli("import", file)) == {"duplicates": 16}


@pytest.mark.slow
def test_an_import_interrupted_between_log_and_store_can_be_run_again(cli, settings, tmp_path, monkeypatch):
    scroll = {"type": "impression", "impression_id": "r", "user_id": "u", "timestamp": 1772359200}
    record = {"type": "user", "user_id": "u", "fields": {"city": "Lyon"}}
    file = write_events(tmp_path / "e.jsonl", [record, scroll | {"items": ["a"]}, scroll | {"items": ["b"]}])
    assert counts(cli("import", file, "--check")) == {"impressions": 1, "extended": 1, "users": 1}

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Ingest, "_fold", interrupt)
        cli("import", file, status=130)
    assert len(list(Log(settings).slates())) == 1 and states(settings) == {}
    assert counts(cli("import", file)) == {"duplicates": 3}
    assert (states(settings)["u"].lists[0].items, cli("user", "u")["fields"]) == (
        ["a", "b"],
        {"city": "Lyon"},
    )


@pytest.mark.slow
def test_ranklens(cli, ranklens):
    found = cli("import", ranklens)
    assert (found["impressions"], found["clicks"], found["items"]) == (9800, 46125, 2512)


@pytest.mark.parametrize(
    ("row", "erased"),
    [
        (b'{"user_id": 7, "item_i', 1),
        (b'{"event": "ranking", "user": "7"}', 1),
        (b'{"user_id": "007", "position": 7, "item_id": "7"}', 0),
        (b'{"type": "identify", "user_id": "u", "anonymous_id": "7"}', 1),
        (b'{"event": "ranking", "user": "u", "session": "7"}', 1),
        (b"r1;7;caf\xe9", 1),
        (b"r7,77,7.5", 0),
    ],
)
def test_forgetting_finds_a_user_in_rows_of_any_form(settings, row, erased):
    with Rejects(settings) as rejects:
        rejects.add("file:1", "a reason", row)
        kept = Path(rejects.keep())
    assert erase_rejects(settings, "7") == erased
    assert len(kept.read_bytes().splitlines()) == 1 - erased


@pytest.mark.slow
def test_forgetting_spares_rows_that_only_hold_the_id_in_another_column(cli, settings, tmp_path):
    file = tmp_path / "shown.csv"
    file.write_text("Impression ID,User ID,Timestamp,Item ID,Position,Clicked\nr,42,1773482400,a,1,maybe\n")
    cli("import", file, status=3)
    assert [erase_rejects(settings, user) for user in ("1", "42")] == [0, 1]


@pytest.mark.slow
def test_a_homes_name_is_not_read_as_a_url(tmp_path):
    home = tmp_path / "homes" / "a%20b?c #d"
    assert (
        main(["import", str(INPUTS / "displays.csv"), "--home", str(home), str(INPUTS / "displays.csv")]) == 0
    )
    assert list(home.parent.iterdir()) == [home]
    assert (home / "feast" / "registry.pb").is_file()


@pytest.mark.slow
def test_a_stopped_import_leaves_no_table_in_the_temporary_folder(settings, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    file = tmp_path / "users.csv"
    file.write_text("user_id,city\n" + "".join(f"u{number},Lyon\n" for number in range(500_000)))
    command = [sys.executable, "-m", "infra", "import", "--check", file, "--home", settings.home]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}) as child:
        wait_for(lambda: list(scratch.rglob("*.parquet")))
        child.terminate()
    assert child.returncode and not list(scratch.iterdir())
