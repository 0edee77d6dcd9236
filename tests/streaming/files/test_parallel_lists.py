"""Tables whose rows are whole lists, with lists of values and the chosen item beside them."""

import re

import polars as pl

from slatewise.events import Action, Click, Impression
from tests.streaming.files.conftest import load
from tests.test_docs import ROOT

T, TIME = 1773482400, 1773482400 * 10**6


def test_parallel_lists_give_each_item_its_value(read):
    rows = "r,a|b|c,b,10|$20.50|,x|y|z,5|6|7,new|sale", "q,a|b,,1|2,x|y,1|2,new"
    header = "user_id,timestamp,impression_id,items,item_id,prices,categories,positions,tags\n"
    unclicked, shown, click = read(header + "".join(f"u,{T},{row}\n" for row in rows))
    fields = [{"price": 10, "category": "x"}, {"price": 20.5, "category": "y"}, {"category": "z"}]
    assert shown == Impression("u", "r", TIME, list("abc"), [5, 6, 7], fields, {"tags": "new|sale"})
    assert (click, unclicked.items) == (Click("u", "r", TIME, "b"), ["a", "b"])


def test_a_row_with_too_few_values_is_rejected(read):
    rows = [f"u,{T + at},a|b,a,1|2\n" for at in range(9)] + [f"u,{T},c|d,c,1\n"]
    found = read("user_id,timestamp,items,clicked_id,prices\n" + "".join(rows))
    assert len({one.impression_id for one in found[:-1]}) == 9
    assert found[-1] == "11 price: 1 values for 2 items"


def test_lists_need_no_id_and_may_stand_among_actions(read):
    rows = "search,,", "view,z,", "click,b,a|b", "book,a,a|c"
    table = "user_id,timestamp,action,item_id,items\n" + "".join(
        f"u,{T + at},{row}\n" for at, row in enumerate(rows)
    )
    empty, view, shown, click, other, book = read(table)
    assert (empty, view) == ("2 items: empty", Action("u", "view", TIME + 10**6, "z"))
    assert click == Click("u", shown.impression_id, shown.timestamp, "b")
    assert book == Action("u", "book", other.timestamp, "a", other.impression_id)
    assert shown.impression_id != other.impression_id


def test_rows_of_displayed_items_that_repeat_their_list_are_no_clicks(read):
    for column, cell in ("items", "1|2"), ("clicked_id", "2"):
        rows = "".join(f"r,u,{T},{item},{cell}\n" for item in (1, 2))
        [shown] = read(f"impression_id,user_id,timestamp,item_id,{column}\n{rows}", "impressions.csv")
        assert (shown.items, shown.item_fields) == (["1", "2"], [{column: cell}] * 2)


def test_a_count_of_items_is_no_list(read):
    assert read(f"user_id,timestamp,action,item_id,items\nu,{T},buy,a,3\n") == [Action("u", "buy", TIME, "a")]


def test_a_null_in_parquet_keeps_its_place(tmp_path):
    row = {"user_id": "u", "timestamp": T, "items": [1, 2], "clicked": 2, "prices": [None, 2.5]}
    pl.DataFrame([row]).write_parquet(tmp_path / "a.parquet")
    shown, click = load(tmp_path)
    assert (shown.item_fields, click.item_id) == ([{}, {"price": 2.5}], "2")


def test_printed_vectors_are_lists(read):
    found = read('item_id,vec\na,"[-0.3, 1e-05]"\nb,[-0.3  1.0e-05]\n')
    assert [list(map(float, one.fields["vec"])) for one in found] == [[-0.3, 1e-5]] * 2


def test_the_manuals_example(read):
    shown, click = read(re.findall(r"```csv\n(.*?)```", (ROOT / "docs/files.md").read_text(), re.S)[-1])
    assert [fields["price"] for fields in shown.item_fields] == [12.5, 80, 7.25]
    assert (shown.fields, click.item_id) == ({"device": "phone"}, "b")
