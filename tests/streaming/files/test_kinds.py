"""What a table is taken for."""

import pytest

from slatewise.errors import SlatewiseError
from slatewise.events import Action, Click, Identify, Impression, UserRecord
from streaming.files import delimited

T, TIME = 1773482400, 1773482400 * 10**6


def table(header, *rows):
    """Every row is user u's, at one time."""
    return f"user_id,timestamp,{header}\n" + "".join(f"u,{T},{row}\n" for row in rows)


def action(name, item, *rest):
    return Action("u", name, TIME, item, *rest)


def shown(items, positions=(1, 2), **rest):
    return Impression("u", "r", TIME, list(items), list(positions), **rest)


@pytest.mark.parametrize("column", ["action", "FeedbackType", "Event Type", "event", "type"])
def test_a_column_of_names_makes_actions(read, column):
    assert read(table(f"item_id,{column}", "a,like", "b,\uff21dd to cart")) == [
        action("like", "a"),
        action("add_to_cart", "b"),
    ]
    assert read(table(f"item_id,{column}", "a,view", "b,click")) == [
        action("view", "a"),
        action("click", "b"),
    ]


def test_an_action_may_have_a_list_revenue_and_an_id(read):
    rows = (
        "a,purchase,shoes,r,$49.90,007",
        "a,view,shoes,r,,",
        "a,Clicks,shoes,r,,",
        "b,like,hats,N/A,,",
        "b,,,,,",
    )
    assert read(table("item_id,action,type,impression_id,revenue,event_id", *rows), "clickstream.csv") == [
        action("purchase", "a", "r", 49.9, "007"),
        action("view", "a", "r"),
        Click("u", "r", TIME, "a"),
        action("like", "b"),
        "6 action: empty",
    ]


def test_the_whole_column_decides_whether_views_are_displays(read, monkeypatch):
    monkeypatch.setattr(delimited, "FRAME_CHARACTERS", 100)
    views = table("impression_id,item_id,action", *["r,a,view", "r,b,view"] * 20)
    assert read(views) == [shown("ab", item_fields=None)]
    assert read(views + f"u,{T},r,b,cart\n")[-2:] == [action("view", "b", "r"), action("cart", "b", "r")]
    assert read(views, table="actions")[0] == action("view", "a", "r")


def test_one_table_may_hold_displays_clicks_and_actions(read):
    rows = "r,a,impression", ",z,view", "r,b,impression", "r,b,click", "r,b,view", ",a,click", ",c,impression"
    found = read(table("impression_id,item_id,event", *rows, *[",b,purchase"] * 4100))
    assert found[:4] == [
        shown("ab"),
        Click("u", "r", TIME, "b"),
        action("view", "b", "r"),
        action("view", "z"),
    ]
    assert found[4:] == [action("click", "a"), "8 impression_id: empty", *[action("purchase", "b")] * 4100]


def test_views_with_positions_are_displays_beside_other_actions(read):
    found = read(table("impression_id,item_id,position,action", "r,a,1,view", "r,a,1,click", "r,a,,cart"))
    assert found == [shown("a", [1]), Click("u", "r", TIME, "a"), action("cart", "a", "r")]


def test_clicks_and_logins_need_no_list(read):
    assert read(table("item_id", "a"), "clicks.csv") == [action("click", "a")]
    assert read(table("anonymous_id", "007")) == [Identify("u", "007", TIME)]
    [user] = read(table("anonymous_id,city", "d,Lyon"), table="users")
    assert user == UserRecord("u", timestamp=TIME, fields={"anonymous_id": "d", "city": "Lyon"})


def test_a_type_that_names_no_event_stays_a_field(read):
    [listed] = read(table("impression_id,item_id,type", "r,a,shoes"), "impressions.csv")
    assert listed.item_fields == [{"type": "shoes"}]
    assert read(table("impression_id,item_id,action", "r,a,"), "impressions.csv") == [shown("a", [1])]
    assert read("item_id,type,action\na,display,1\n")[0].fields == {"type": "display", "action": 1}


@pytest.mark.parametrize(
    ("content", "options", "advice"),
    [
        (table("item_id,rating", "a,5"), {}, "--table clicks, --columns action=NAME"),
        (table("product_id,action", "a,like"), {}, "--columns item_id=NAME"),
        (table("product_id,request_id,is_clicked", "a,r,0"), {}, "--columns item_id=product_id"),
        (f"visitorid,itemid,timestamp\nu,a,{T}\n", {}, "--columns user_id=visitorid"),
        ("user_id,thing,when\nu,a,1\nu,b,2\n", {}, "'u' has rows with different values and no time"),
        (table("thing", "a", "b"), {}, "different values at one time"),
        ("user_id,anonymous_id\nu,d\n", {}, "no column for timestamp"),
        (table("anonymous_id,city", "d,Lyon"), {}, "--table logins or --table users"),
        (table("request,item_id,action", "r,a,impression"), {}, "--columns impression_id=NAME"),
        (table("impression_id,item_id,type", "r,a,view", "r,a,click", "r,a,buy"), {}, "--table actions"),
        (table("impression_id,item_id,position,event_name", "r,a,1,seen"), {}, "never says impression"),
        (table("impression_id,item_id,position,x", "r,a,1,seen"), {"columns": {"event": "x"}}, "never says"),
        (
            table("impression_id,item_id,clicked,x", "r,a,1,seen"),
            {"columns": {"event": "x"}},
            "--columns names",
        ),
        (table("item_id", "a"), {"table": "actions"}, "no column for action"),
    ],
    ids=range(14),
)
def test_a_table_that_could_be_misread_stops(read, content, options, advice):
    with pytest.raises(SlatewiseError, match=advice):
        read(content, **options)


def test_rank_and_ordered_describe_the_incoming_order(read):
    content = table("impression_id,item_id,clicked,rank,ordered", "r,a,0,7,no", "r,b,0,3,no")
    assert read(content) == [shown("ab", ranks=[7, 3], ordered=False)]
    assert read(content, columns={"position": "rank"}) == [shown("ba", [3, 7], ordered=False)]


@pytest.mark.parametrize(
    ("column", "cells"),
    [("rank", (0.5, 2)), ("rank", (3, 3)), ("rank", (0, 1)), ("rank", ("gold", "x")), ("ordered", (0, 1))],
)
def test_a_rank_or_ordered_that_means_something_else_stays_a_field(read, column, cells):
    [listed] = read(
        table(f"impression_id,item_id,clicked,{column}", *map("r,{},0,{}".format, "ab", cells, strict=False))
    )
    assert listed == shown("ab", item_fields=[{column: cell} for cell in cells])


@pytest.mark.parametrize("first_position", [0, 1])
def test_a_rejected_row_keeps_its_place_in_a_list_without_positions(read, first_position):
    content = table("impression_id,item_id,clicked", "r,a,0", "r,b,maybe", "r,a,0", "r,,0", "r,d,0")
    assert read(content, first_position=first_position)[-1] == shown("ad", [1, 4])
