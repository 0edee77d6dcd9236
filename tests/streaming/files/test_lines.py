import bz2
import gzip
import json
import lzma
import tracemalloc

import polars as pl
import pyarrow
import pytest

from slatewise.errors import SlatewiseError, UsageError
from slatewise.events import Action, Click, Identify, Impression, ItemRecord, UserRecord
from streaming.files import FileOptions, lines, read_rows
from tests.conftest import INPUTS
from tests.streaming.files.conftest import load

AWKWARD = (INPUTS / "awkward.jsonl").read_bytes()
USER = b'{"type": "user", "user_id": "u"}\n'
SECOND = 1_700_000_000


def metarank(*events):
    return "\n".join(json.dumps({"id": "r", "timestamp": f"{SECOND}000"} | event) for event in events)


def test_the_awkward_file_has_three_bad_rows_named_by_line():
    found = load(INPUTS / "awkward.jsonl")
    assert len(found) == 16
    assert [row.split(":")[0] for row in found if isinstance(row, str)] == [
        "15 items",
        "16 timestamp",
        "17 event",
    ]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.jsonl.gz", gzip.compress),
        ("a.ndjson.bz2", bz2.compress),
        ("A.JSON.XZ", lzma.compress),
        ("a.jsonl.zst", lambda data: pyarrow.compress(data, "zstd", asbytes=True)),
        ("a.jsonl", lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")),
        ("a.jsonl", lambda data: data.decode().encode("utf-16")),
    ],
)
def test_how_a_file_was_saved_changes_nothing(read, name, save):
    assert read(save(AWKWARD), name) == load(INPUTS / "awkward.jsonl")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl.gz", gzip.compress(AWKWARD)[:-30], "ended before"),
        ("a.jsonl.gz", AWKWARD, "Not a gzipped file"),
        ("a.json", b"[\n" + USER + b",", "element 2 .*cut short"),
        ("a.json", b"[\n" + USER + b', {"type": us', "element 2 is not JSON"),
        ("a.parquet", b"PAR1\x15\0\0", "a.parquet: "),
        ("a.xlsx", b"PK\3\4", "looks like an Excel workbook .*save it as CSV"),
        ("a.csv", b"PK\3\4", "looks like an Excel workbook"),
        ("a.csv", gzip.compress(AWKWARD), "looks like gzip"),
        ("a.csv", USER, "looks like JSON; give --format jsonl"),
        ("000000000000", USER, "looks like JSON; give --format jsonl"),
        ("a.parquet", USER, "looks like JSON"),
        ("a.jsonl", "item_id,price\na,1\n".encode("utf-16"), "looks like a table of text"),
        ("a.jsonl", b"Obj\1", "looks like Avro"),
        ("a.csv", b"\x89PNG", "looks like a picture"),
        ("a.log", b'192.0.2.1 - - [01/Dec/2026:10:00:00 +0000] "GET /"', "looks like a web server's"),
        ("a.jsonl", b"\n<!DOCTYPE html>", "looks like a web page"),
        ("a.jsonl", b'{"who": "u", "tiles": [{"sku": "a"}]}', "another tool's events.*'tiles'.*--mapping"),
        ("a.jsonl", b'{"who": "u", "at": {"page": 1}}', "Found 'who', 'at.page'.*--mapping"),
    ],
    ids=range(18),
)
def test_a_file_that_cannot_be_read_stops_with_the_cause(read, name, content, cause):
    with pytest.raises(SlatewiseError, match=cause):
        read(content, name)


def test_a_missing_file_stops_before_any_row_is_read(tmp_path):
    with pytest.raises(UsageError, match="no such file"):
        next(read_rows([INPUTS / "awkward.jsonl", tmp_path / "absent.csv"], FileOptions()))


def test_a_folder_is_read_by_name_without_its_marker_files(tmp_path):
    (tmp_path / "b").mkdir()
    for name in "b/1.jsonl", "a.jsonl", "_SUCCESS", ".a.jsonl", "README":
        (tmp_path / name).write_bytes(USER)
    origins = [row.origin for row in read_rows([tmp_path], FileOptions())]
    assert origins == [f"{tmp_path}/a.jsonl:1", f"{tmp_path}/b/1.jsonl:1"]


def test_bytes_that_are_not_utf8_spoil_one_row_which_is_kept_whole(read, tmp_path):
    spoilt = b'{"type": "user", "user_id": "caf\xe9"}'
    first, second = read(spoilt + b"\n" + USER, "a.jsonl")
    assert first.startswith("1 event") and second.user_id == "u"
    assert next(read_rows([tmp_path], FileOptions())).raw == spoilt
    assert load(tmp_path, encoding="cp1252")[0].user_id == "café"


def test_an_enormous_line_is_skipped_without_being_held(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE", 50_000)
    (tmp_path / "a.jsonl").write_bytes(b"x" * 5_000_000 + b"\n" + USER)
    tracemalloc.start()
    long, user = read_rows([tmp_path], FileOptions())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "larger than" in long.problem and user.origin.endswith(":2") and peak < 1_000_000


def test_metarank_events_become_ours(read):
    fields = [{"name": "sizes", "value": [38, 40.0, 0.5]}, {"name": "new", "value": True}]
    events = metarank(
        {"event": "item", "item": "a", "fields": fields},
        {"event": "user", "user": "u", "fields": [{"name": "age", "value": 33}]},
        {
            "event": "ranking",
            "user": "u",
            "session": "s",
            "items": [{"id": "b", "relevancy": 2}, {"id": "a"}],
        },
        {"event": "interaction", "type": "click", "ranking": "r", "session": "s", "item": "a"},
        {"event": "interaction", "type": "click", "ranking": "r", "item": "a"},
        {"event": "item", "type": "click", "impression_id": "q", "user_id": "v", "item_id": "c"},
    )
    moment = SECOND * 10**6
    assert read(events, "a.jsonl") == [
        ItemRecord("a", timestamp=moment, fields={"sizes": ["38", "40", "0.5"], "new": True}),
        UserRecord("u", timestamp=moment, fields={"age": 33}),
        Identify("u", "s", moment),
        Impression("u", "r", moment, ["b", "a"], [1, 2], [{"relevancy": 2.0}, {}]),
        Click("s", "r", moment, "a"),
        Click("r", "r", moment, "a"),
        Click("v", "q", moment, "c"),
    ]


def test_other_interactions_are_actions_and_need_no_list(read):
    done = {"event": "interaction", "user": "u", "item": "a"}
    bought = done | {"type": "purchase", "ranking": "q", "fields": [{"name": "revenue", "value": 9.5}]}
    events = metarank(bought, done | {"type": "click"}, done | {"type": "like", "user": None})
    purchase, click, nobodys = read(events, "a.jsonl")
    assert purchase == Action("u", "purchase", SECOND * 10**6, "a", "q", 9.5, "r")
    assert click == Action("u", "click", SECOND * 10**6, "a")
    assert nobodys.startswith("3 user: missing")
    purchase, click, _ = read(events, "a.jsonl", click_types=["purchase"])
    assert purchase == Click("u", "q", SECOND * 10**6, "a", 9.5) and "--click-types" in click


def test_a_session_is_identified_only_when_a_line_says_something_new(read):
    seen = [("u", 5), ("u", 6), ("s", 7), (None, 8), ("u", 2), ("u", 3), ("v", 9), ("v", 10), ("u", 11)]
    view = {"event": "interaction", "type": "view", "item": "a", "session": "s"}
    events = read(
        metarank(*(view | {"user": user, "timestamp": SECOND + at} for user, at in seen)), "a.jsonl"
    )
    logins = [(one.user_id, one.timestamp // 10**6 - SECOND) for one in events if type(one) is Identify]
    assert logins == [("u", 5), ("u", 2), ("v", 9), ("u", 11)]
    assert len(events) == len(seen) + len(logins)


def test_numbers_as_python_writes_them_are_read(read):
    event = {"impression_id": "r", "user_id": "u", "item_id": "a", "timestamp": SECOND}
    events = [
        event | {"type": "impression", "items": [{"item_id": "a", "position": 2.0}]},
        event | {"type": "click", "revenue": "12.50"},
        event | {"type": "item", "fields": {"price": float("nan"), "code": "12", "note": "NaN"}},
        event | {"type": "click", "revenue": "nan"},
        event | {"type": "click", "user_id": 1.23e18},
        event | {"type": "impression", "items": [{"item_id": "a", "position": 2.5}]},
    ]
    shown, click, item, *refused = read("\n".join(map(json.dumps, events)), "a.jsonl")
    assert (shown.positions, click.revenue) == ([2], 12.5)
    assert item.fields == {"price": None, "code": "12", "note": "NaN"}
    assert [reason.split(":")[0] for reason in refused] == ["4 revenue", "5 user_id", "6 items[0].position"]


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_or_indented_objects_read_like_lines(read, monkeypatch, indent):
    monkeypatch.setattr(lines, "CHUNK", 7)
    events = [json.loads(line) for line in AWKWARD.splitlines()[:-1] if line]
    expected = read("\n".join(map(json.dumps, events)), "a.jsonl")
    assert len(expected) == 15
    assert read(json.dumps(events, indent=indent), "a.json") == expected
    assert read("".join(json.dumps(event, indent=1) for event in events), "a.json") == expected
    assert read("// March\n" + json.dumps(events, indent=indent), "a.json")[1:] == expected
    assert read("[]", "a.json") == []


def test_flat_rows_of_json_read_like_the_same_table(read):
    rows = pl.read_csv(INPUTS / "displays.csv").to_dicts()
    expected = load(INPUTS / "displays.csv")
    assert read(json.dumps(rows), "a.json") == expected
    damaged = "\n".join(map(json.dumps, rows)).replace("user_id", "visitor") + '\n{"visitor": "u'
    *events, rejected = read(damaged, "a.jsonl", columns={"user_id": "visitor"})
    assert events == expected and rejected.startswith("9 event: not JSON")
    first, second = read('{"item_id": 7, "size": {"cm": 3}}\n{"item_id": "007", "tags": ["a"]}', "a.jsonl")
    assert (first.item_id, first.fields, second.item_id, second.fields) == (
        "7",
        {"size.cm": 3},
        "007",
        {"tags": ["a"]},
    )


def test_a_bad_line_among_clicks_does_not_make_a_table_of_them(read):
    click = {"type": "click", "user_id": "u", "item_id": "a", "timestamp": SECOND}
    assert read("\n".join(map(json.dumps, [click, click | {"type": "clik"}])), "a.jsonl")[1].startswith(
        "2 type"
    )
    shown = click | {"type": "impression", "impression_id": "r"}
    assert read("\n".join(map(json.dumps, [shown, click, click])), "a.jsonl")[0].items == ["a"]
