import argparse
import gzip
import json
from datetime import datetime
from decimal import Decimal

import polars as pl
import pytest

from infra.commands.file_options import add_file_options, file_options
from slatewise.clock import parse_time
from slatewise.errors import SlatewiseError, UsageError
from slatewise.events import Click, Impression
from streaming.files import FileOptions, delimited, read_rows
from tests.conftest import INPUTS
from tests.streaming.files.conftest import load

CLEAN = (INPUTS / "displays.csv").read_text()
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
IDS = "impression_id,user_id,timestamp,item_id"
T, MOMENT = "2026-03-14T10:00:00Z", parse_time("2026-03-14T10:00:00Z")


@pytest.fixture(scope="module")
def clean():
    return load(INPUTS / "displays.csv")


def test_a_row_per_displayed_item_gives_lists_and_clicks(clean):
    prices = {"shoes": 12.5, "coats": 1099.0, "hats": 7.25}
    fields = [{"price": price, "category": category} for category, price in prices.items()]
    assert clean[:2] == [
        Impression("u1", "r1", MOMENT, list("abc"), [1, 2, 3], fields),
        Click("u1", "r1", MOMENT, "b"),
    ]
    assert [type(event) for event in clean] == [Impression, Click] * 3


SAVED = {
    "european": CLEAN.replace(",", ";").replace(".", ",").replace("1099", "1.099"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": "\ufeffsep=,\r\n" + CLEAN.replace("\n", "\r\n"),
    "header": " Impression ID,userId,TIMESTAMP,Item-ID , Position,Clicked,Price ,Category\n" + "".join(ROWS),
    "title and empty rows": 'Clicks; "March", by user\n\n' + CLEAN.replace("\nr2", "\n,,,,,,,\n\nr2"),
    "flags": CLEAN.replace(",2,1,", ",2,TRUE,").replace(",1,1,", ",1.0,yes,").replace(",3,1,", ",3,1.0,"),
    "money": CLEAN.replace("1099.00", '"$1,099.00"'),
    "day first": CLEAN.replace("2026-03-14", "14.03.2026").replace("2026-03-15", "15/3/2026"),
    "month first": CLEAN.replace("2026-03-15 18:30:00", "3/15/2026 6:30 PM"),
    "scattered": HEADER + "".join(ROWS[::2] + ROWS[1::2]),
    "joined twice": CLEAN + HEADER + ROWS[0],
    "pandas index": "," + HEADER + "".join(f"{at},{row}" for at, row in enumerate(ROWS)),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, clean, way):
    assert read(SAVED[way]) == clean


def test_lists_and_types_hold_across_frames(read, clean, monkeypatch):
    monkeypatch.setattr(delimited, "FRAME_CHARACTERS", 200)
    assert read(gzip.compress(SAVED["scattered"].encode()), "a.csv.gz") == clean
    sizes = read("item_id,size\n" + "a,38\n" * 40 + "b,007\n")
    assert {record.fields["size"] for record in sizes} == {"38", "007"}


def test_parquet_reads_like_csv(clean, tmp_path):
    table = pl.read_csv(INPUTS / "displays.csv", try_parse_dates=True)
    table.cast({"clicked": pl.Boolean, "price": pl.Decimal(9, 2)}).write_parquet(tmp_path / "a.parquet")
    assert load(tmp_path) == clean


def test_parquet_keeps_its_types_and_every_digit(tmp_path):
    moment = pl.Series([datetime(2026, 3, 14, 11)]).dt.replace_time_zone("Europe/Paris")
    row = {"item_id": [Decimal(10**20 + 1)], "timestamp": moment, "zip": ["1.234"], "tags": [[1, None]]}
    pl.DataFrame(row | {"size": [{"cm": 3}], "none": [float("nan")]}).write_parquet(tmp_path / "a.parquet")
    [record] = load(tmp_path)
    assert (record.item_id, record.timestamp) == (str(10**20 + 1), MOMENT)
    assert record.fields == {"zip": "1.234", "tags": ["1"], "size.cm": 3}
    for table, cause in (
        ({"item_id": [1.23e18]}, "lost digits"),
        ({"item_id": [1], "x": [[{"a": 1}]]}, "'x' holds"),
    ):
        pl.DataFrame(table).write_parquet(tmp_path / "a.parquet")
        with pytest.raises(SlatewiseError, match=cause):
            load(tmp_path)


def test_impressions_and_clicks_come_as_separate_files(read):
    table = f"{IDS}\nr,u,{T},b\nq,u,{T},c\nr,u,{T},a\n"
    assert read(table, "Impressions 03.csv")[1] == Impression("u", "r", MOMENT, ["b", "a"], [1, 2])
    assert read(table, "clicks.csv")[0] == Click("u", "r", MOMENT, "b")
    assert read(table, table="clicks") == read(table, "clicks.csv")
    for unclear in table, f"{IDS},position\nr,u,{T},b,3\n":
        with pytest.raises(SlatewiseError, match="--table clicks"):
            read(unclear)


def test_the_other_shapes_of_a_log(read):
    expected = [
        Impression("u", "r", MOMENT, ["a", "b"], [1, 2]),
        Click("u", "r", MOMENT + 5 * 10**6, "b", 0.5),
    ]
    later = T.replace("00Z", "05Z")
    assert read(f"{IDS},clicked,clicked_at,revenue\nr,u,{T},a,0,,\nr,u,{T},b,1,{later},0.5") == expected
    assert (
        read(f"{IDS},type,revenue\nr,u,{later},b,click,.5\nr,u,{T},a,impression\nr,u,{T},b,impression")
        == expected
    )
    assert read(f"impression_id,user_id,timestamp,items\nr,u,{T},a|b") == expected[:1]
    scrolled = read(f"{IDS},position\nr,u,{T},a,1\nr,u,{later},b,2")
    assert [(part.timestamp, part.positions) for part in scrolled] == [
        (MOMENT, [1]),
        (expected[1].timestamp, [2]),
    ]


def test_item_and_user_tables(read):
    table = "item_id,available,type,tags,sale,shop_id,cost\n"
    table += '007,no,NA,"[""a,b""]",TRUE,5,N/A\n7,,x,[],false,6,9%\n'
    first, second = read(table)
    assert (first.item_id, first.available, second.item_id, second.available) == ("007", False, "7", None)
    assert first.fields == {"type": "NA", "tags": ["a,b"], "sale": True, "shop_id": "5"}
    assert second.fields["cost"] == 0.09
    [user] = read("User ID,likes\n12345678901234567890,a|b\n", list_columns=["Likes"])
    assert (user.user_id, user.fields) == ("12345678901234567890", {"likes": ["a", "b"]})
    assert [record.item_id for record in read("item_id\n7.0\n") + read('item_id\n="07"\n')] == ["7", "07"]
    assert "footer" in read("item_id,price\na,1\nTotal,1\n")[1]


def test_columns_are_mapped_and_a_missing_one_lists_those_found(read, clean, settings):
    table = CLEAN.replace("user_id", "Visitor").replace("clicked", "is_click")
    with pytest.raises(SlatewiseError, match=r"no column for user_id\. Found 'impression_id', 'Visitor', "):
        read(table)
    with pytest.raises(SlatewiseError, match="--columns clicked=is_click"):
        read(table, columns={"user_id": "visitor"})
    parser = argparse.ArgumentParser()
    add_file_options(parser)
    options = file_options(
        settings, parser.parse_args(["f", "--columns", "user_id=visitor", "--columns", "clicked=is_click"])
    )
    assert read(table, **vars(options)) == clean


@pytest.mark.parametrize(
    ("column", "cells", "flag", "options", "value"),
    [
        ("timestamp", ["03/04/2026"], "--date-format", {"date_format": "dmy"}, "2026-04-03"),
        ("timestamp", ["03/04/2026"], "--date-format", {"date_format": "mdy"}, "2026-03-04"),
        ("timestamp", ["13/03/2026", "03/14/2026"], "--date-format", {"date_format": "dmy"}, "2026-03-13"),
        ("timestamp", ["26/03/14"], "--date-format", {"date_format": "%y/%m/%d"}, "2026-03-14"),
        ("timestamp", ["46095,5"], "--date-format", {"date_format": "excel"}, "2026-03-14 12:00"),
        ("timestamp", ["20260314"], "--date-format", {"date_format": "%Y%m%d"}, "2026-03-14"),
        ("timestamp", ["1.77E+12"], "--date-format", {"date_format": "epoch"}, 1_770_000_000),
        ("price", ["1.234"], "--decimal", {"decimal": ","}, 1234),
        ("price", ["1,234"], "--decimal", {"decimal": ","}, 1.234),
        ("price", ["1.5", "2,5"], "--decimal", {"decimal": "."}, 1.5),
        ("price", ["1", "2", "ask"], "--text-columns", {"text_columns": ["price"]}, "1"),
        ("price", ["é"], "--encoding", {"encoding": "cp1252"}, "é"),
    ],
)
def test_an_ambiguous_file_stops_before_any_row_and_names_the_option(
    tmp_path, column, cells, flag, options, value
):
    (tmp_path / "a.csv").write_text(
        f"item_id;{column}\n" + "".join(f"i{at};{cell}\n" for at, cell in enumerate(cells)), "cp1252"
    )
    with pytest.raises(SlatewiseError, match=flag):
        next(read_rows([tmp_path], FileOptions()))
    record = load(tmp_path, **options)[0]
    assert record.timestamp == parse_time(value) if column == "timestamp" else record.fields[column] == value


def test_an_id_that_a_spreadsheet_rounded_stops_the_file(read):
    table = "item_id\n1e5\n1.23E+18\n"
    with pytest.raises(
        SlatewiseError, match=r"table.csv:3: '1.23E\+18' in 'item_id'.*--text-columns item_id"
    ):
        read(table)
    assert read(table, text_columns=["item_id"])[1].item_id == "1.23E+18"


def test_times_take_the_zone_they_name_or_the_option_and_are_never_completed(read):
    times = ["2026-03-14 11:00", "2026-03-14 10:00:00 UTC", "14 Mar 2026 12:00 GMT+2", "1773482400000"]
    times += ["March 2026", "10:00", "2026-03-14 10:00 CST"]
    found = read("item_id,timestamp\n" + "".join(f"a,{time}\n" for time in times), time_zone="Europe/Paris")
    assert [record.timestamp for record in found[:4]] == [MOMENT] * 4
    assert all("is not a date" in reason for reason in found[4:])


def test_a_bad_row_is_rejected_whole_and_its_list_is_kept(read, tmp_path):
    found = read(
        f'{IDS},clicked,note\nr,u,{T},a,0,"two\nlines"\nr,u,{T},b,maybe,\nr,u,{T},c,0,1,5\nr,u,{T},,0,'
    )
    assert [reason.split(":")[0] for reason in found[:3]] == ["4 clicked", "5 row", "6 item_id"]
    assert found[3].item_fields == [{"note": "two\nlines"}]
    assert json.loads(next(read_rows([tmp_path], FileOptions())).raw)["clicked"] == "maybe"


def test_a_list_past_the_limit_is_rejected_row_by_row(read):
    found = read(f"{IDS},clicked\n" + "".join(f"r,u,{T},{item},0\n" for item in range(4002)))
    assert len(found) == 4002 and found[-1] == "4003 items: more than 1,000 in one impression"


@pytest.mark.parametrize(
    ("table", "cause"),
    [('item_id,x\na,"b\nc,d\n', "table.csv:2: .*stray quote"), ("item_id,x,X\n", "two columns")],
)
def test_a_broken_table_stops(read, table, cause):
    with pytest.raises(SlatewiseError, match=cause):
        read(table)


@pytest.mark.parametrize("option", ["encoding", "time_zone", "delimiter", "date_format"])
def test_a_wrong_option_is_a_wrong_call(option):
    with pytest.raises(UsageError, match=option.replace("_", "-")):
        FileOptions(**{option: "what"})


LIST = "impression_id,user_id,timestamp,item_id,{}\nr,u,1773482400,a,{}\nr,u,1773482400,b,{}\n"


@pytest.mark.parametrize("words", [("action", "view", "click"), ("Event Name", "Impressions", "Clicks")])
def test_other_words_tell_clicks_from_displays(read, words):
    shown, click = read(LIST.format(*words), "clickstream.csv")
    assert (shown.items, click.item_id) == (["a"], "b")


@pytest.mark.parametrize(
    ("cells", "options", "advice"),
    [
        (("what", "seen", "Click"), {}, "--columns event=what"),
        (("click_count", 0, 1), {}, "--columns clicked=click_count"),
        (("rank", 2, 1), {"columns": {"position": "rnak"}}, "no file has that column. Found .*'rank'"),
    ],
)
def test_a_column_that_would_be_missed_stops_the_file(read, cells, options, advice):
    with pytest.raises(SlatewiseError, match=advice):
        read(LIST.format(*cells), "impressions.csv", **options)


def test_an_overlong_id_costs_only_its_row(read):
    rejected, shown = read(LIST.format("clicked", 0, 0).replace(",b,", f",{'é' * 129},"))
    assert (rejected, shown.items) == ("3 item_id: longer than 256 bytes", ["a"])


def test_a_row_per_list_takes_printed_arrays_and_the_ids_that_were_clicked(read):
    def lists(*rows, **options):
        header = "impression_id,user_id,timestamp,items,clicked,revenue\n"
        return read(header + "".join(f"r{at},u,{T},{row}\n" for at, row in enumerate(rows)), **options)

    printed = lists("['a' 'b c']", "[11 12]", "[1 2 ... 9]")
    assert (printed[0].items, printed[1].items) == (["a", "b c"], ["11", "12"]) and "shortened" in printed[2]
    _, first, second, unclicked = lists("11|12|13,12|13,5", "11|14,")
    assert (first, second) == (Click("u", "r0", MOMENT, "12", 5), Click("u", "r0", MOMENT, "13"))
    assert unclicked.items == ["11", "14"]
    for row, advice in ("a b c", r"put \| between"), ("a|b,1", "which of the items"):
        with pytest.raises(SlatewiseError, match=advice):
            lists(row)
    assert lists("a b", text_columns=["items"])[0].items == ["a b"]


def test_an_amount_may_name_its_currency_if_all_name_the_same(read):
    found = read("item_id,price,pack\na,12.50 EUR,6 PCS\nb,eur 99,2 PCS\n")
    assert [record.fields for record in found] == [
        {"price": 12.5, "pack": "6 PCS"},
        {"price": 99, "pack": "2 PCS"},
    ]
    with pytest.raises(SlatewiseError, match=r"csv:4: .*another currency"):
        read("item_id,price\na,12 EUR\nb,3\nc,900 JPY\n")


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.jsonl", {"columns": {"user_id": "visitor"}}, "--columns is for tables"),
        ("a.jsonl", {"time_zone": "Europe/Paris"}, "--time-zone is for"),
        ("a.csv", {"click_types": ["tap"]}, "--click-types is for Metarank"),
        ("a.csv", {"list_columns": ["tgas"]}, "--list-columns tgas: no file has"),
    ],
)
def test_an_option_that_cannot_take_effect_stops(read, name, options, cause):
    with pytest.raises(UsageError, match=cause):
        read("item_id,tags\na,b\n" if name == "a.csv" else '{"type": "user", "user_id": 1}', name, **options)
