"""Other tools' exports, as they are documented and as rough as they come."""

import json
import random

import polars as pl
import pytest

from slatewise.events import Action, Click, Identify, Impression, ItemRecord, UserRecord
from streaming.files import translating
from streaming.mapping import snowplow
from tests.conftest import INPUTS
from tests.streaming.files.conftest import load
from tests.streaming.importing.test_importer import clicks, counts

TRACKERS = INPUTS / "trackers"
T, TIME = 1773482400, 1773482400 * 10**6
ACTION = "unstruct_event_com_snowplowanalytics_snowplow_ecommerce_snowplow_ecommerce_action_1"
PRODUCTS = "contexts_com_snowplowanalytics_snowplow_ecommerce_product_1"


def lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events)


def places(shown):
    return dict(zip(shown.items, shown.positions, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected", "user", "clicked"),
    [
        ("ga4.ndjson", {}, "1.2", ("b", 2, [("a", 1)])),
        ("segment.ndjson", {}, "v1", ("b", 2, [("a", 1)])),
        ("ubi.ndjson", {}, "c1", ("a", 1, [])),
        ("ga4-flat.csv", {}, "u1", ("b", 2, [("a", 1), ("c", 3)])),
        ("snowplow-flat.csv", {"actions": 1}, "d1", ("b", 2, [("a", 1)])),
        ("personalize.csv", {"impressions": 2, "clicks": 2}, "u2", ("d", 1, [("a", 2)])),
        ("like-without-list.jsonl", {"actions": 1}, "ann", ("b", 2, [("a", 1)])),
    ],
)
def test_an_export_needs_no_option(cli, name, expected, user, clicked):
    report = cli("import", TRACKERS / name)
    assert counts(report) == {"impressions": 1, "clicks": 1} | expected
    assert report["joins"]["joined"] == report["clicks"]
    assert clicks(cli("user", user)) == [clicked]


@pytest.mark.parametrize("name", ["ga4", "segment"])
def test_a_list_with_no_id_gets_the_same_one_in_any_format(read, tmp_path, name):
    shown, _ = expected = load(file := TRACKERS / f"{name}.ndjson")
    assert shown.surface == "spring"
    pl.read_ndjson(file).write_parquet(tmp_path / "a.parquet")
    assert load(tmp_path / "a.parquet", mapping=name) == expected
    assert read(pl.read_ndjson(file).write_json(), "a.json") == expected


def ga4(name, *items, **rest):
    base = {"event_name": name, "event_timestamp": str(TIME), "user_pseudo_id": "d", "user_id": None}
    return base | {"items": [{"item_list_name": "(not set)"} | item for item in items]} | rest


@pytest.mark.parametrize(
    ("indexes", "positions"),
    [
        (["(not set)"] * 3, [1, 2, 3]),
        (["Slide 3", "Slide 4", "Slide 9"], [3, 4, 9]),
        (["Slide 3"] * 3, [3, 4, 5]),
        (["0", "1", "2"], [1, 2, 3]),
        (["13", "(not set)", "15"], [13, 14, 15]),
        ([3, 1, 2.0], [3, 1, 2]),
    ],
)
@pytest.mark.parametrize("first_position", [0, 1])
def test_ga4s_indexes_are_text(read, indexes, positions, first_position):
    items = [{"item_id": item, "item_list_index": at} for item, at in zip("cab", indexes, strict=True)]
    [shown] = read(lines(ga4("view_item_list", *items)), "a.ndjson", first_position=first_position)
    shifted = first_position == 0 and indexes[0] not in ("0", "(not set)")
    assert places(shown) == {item: at + shifted for item, at in zip("cab", positions, strict=True)}


def test_a_list_name_in_two_spellings_is_one_list(read):
    items = {"item_id": "a", "item_list_name": "New in"}, {"item_id": "b", "item_list_name": "NEW IN "}
    [shown] = read(lines(ga4("view_item_list", *items)), "a.ndjson")
    assert (places(shown), shown.surface) == ({"a": 1, "b": 2}, "new_in")


def test_a_day_of_ga4(read):
    named = [{"key": "item_list_name", "value": {"string_value": "Related"}}]
    bought = {"item_id": "a", "item_revenue": 5}, {"item_id": "a", "item_revenue": "2.5"}
    events = (
        ga4("page_view"),
        ga4("click"),
        ga4("view_promotion", {"item_id": "(not set)"}),
        ga4(
            "view_item_list",
            {},
            {"item_id": "a"},
            {"item_id": "b", "item_list_name": "top"},
            event_params=named,
        ),
        ga4("select_item", {"item_id": "a"}, {"item_id": "b"}),
        ga4("login", user_id="u"),
        ga4("purchase", *bought, user_id="u", ecommerce={"transaction_id": "t"}),
        ga4("refund", *bought, user_id="u"),
        ga4("add_to_cart", {"item_id": "a"}, user_pseudo_id=None),
    )
    related, top, *rest = read(lines(*events), "a.ndjson")
    assert [(one.surface, places(one)) for one in (related, top)] == [
        ("related", {"a": 2}),
        ("top", {"b": 1}),
    ]
    assert related.impression_id != top.impression_id
    assert rest == [
        Action("d", "click", TIME, "a"),
        Identify("u", "d", TIME),
        Action("u", "purchase", TIME, "a", "", 7.5, "t"),
        Action("u", "refund", TIME, "a"),
        "9 user_id: nothing at user_id",
    ]


def test_segments_orders_logins_batches_and_warehouse_tables(read):
    call = {"type": "track", "anonymousId": "d", "userId": None, "timestamp": T}
    product = {"product_id": 7, "price": 2.5, "quantity": 2}
    calls = [
        call | {"event": "Product Added", "properties": product},
        call | {"type": "page", "properties": product},
        call | {"type": "identify", "userId": "u", "traits": {"email": "u@example.com"}},
        call
        | {"event": "Order Completed", "properties": {"order_id": "o", "total": 9, "products": [product]}},
    ]
    added, login, order = read(lines(*calls), "a.json")
    assert (added, login) == (Action("d", "product_added", TIME, "7"), Identify("u", "d", TIME))
    assert order == Action("d", "order_completed", TIME, "7", "", 5, "o")
    assert read(lines({"batch": calls, "sentAt": T}), "a.json") == [login, added, order]
    assert read(lines(*calls, call | {"properties": product}), "a.json")[-1].startswith("5 event: nothing at")
    table = "anonymous_id,event_text,timestamp,list_id,products\n"
    [shown] = read(table + f'd,Product List Viewed,{T},top,"[{{""product_id"": ""a""}}]"\n')
    assert (shown.items, shown.surface) == (["a"], "top")


def ubi(name, item, ordinal, query="q", **rest):
    attributes = item and {"object": {"object_id": item}, "position": {"ordinal": ordinal}}
    ids = {"query_id": query, "client_id": "c", "user_id": ""}
    return {"action_name": name, "timestamp": T, "event_attributes": attributes} | ids | rest


def test_ubis_lists_count_from_0_or_from_1(read, monkeypatch):
    events = [ubi("impression", item, at, "q0") for at, item in enumerate("cba")]
    events += [ubi("impression", item, at, "q1") for at, item in enumerate("cba", 1)]
    events += [ubi("click", None, None), {"index": {}}, ubi("brand_filter", None, None)]
    random.Random(0).shuffle(events)
    assert [places(one) for one in read(lines(*events), "a.ndjson")] == [{"c": 1, "b": 2, "a": 3}] * 2
    monkeypatch.setattr(translating, "HELD_BYTES", 0)
    assert len(read(lines(*events), "a.ndjson")) == 6


def test_ubis_queries_hold_the_list(read):
    query = {"query_id": "q", "client_id": "c", "timestamp": T, "user_query": "wool coat"}
    events = query | {"query_response_hit_ids": ["a", 7]}, query | {"query_response_hit_ids": []}
    expected = [
        Impression("c", "q", TIME, ["a", "7"], [1, 2], fields={"query": "wool coat"}),
        Action("c", "add_to_cart", TIME, "7", "q"),
    ]
    events += (ubi("add_to_cart", 7, None),)
    assert read(lines(*events), "a.ndjson") == expected
    assert read(lines(*({"_index": "ubi", "_source": one} for one in events)), "a.ndjson") == expected


def test_snowplow_in_a_warehouse_and_on_its_stream(read):
    def event(kind, second, *products):
        base = {"domain_userid": "d", "event_name": "snowplow_ecommerce_action"}
        time = f"2026-03-14 10:00:0{second}.000"
        return base | {"derived_tstamp": time, ACTION: {"type": kind, "name": "top"}, PRODUCTS: products}

    def enriched(one):
        vendor, cells = "iglu:com.snowplowanalytics.snowplow.ecommerce", [""] * snowplow.CELLS
        entities = [{"schema": f"{vendor}/product/jsonschema/1-0-0", "data": data} for data in one[PRODUCTS]]
        action = {"schema": f"{vendor}/snowplow_ecommerce_action/jsonschema/1-0-2", "data": one[ACTION]}
        cells[52], cells[58] = json.dumps({"data": entities}), json.dumps({"data": action})
        cells[15], cells[124], cells[126] = one["domain_userid"], one["derived_tstamp"], one["event_name"]
        return "\t".join(cells) + "\n"

    events = (
        event("list_view", 0, {"id": "b", "position": None}, {"id": "a", "position": None}),
        event("list_click", 1, {"id": "a"}),
        event("transaction", 2, {"id": "a", "price": 3, "quantity": 2}),
        event("checkout_step", 3),
    )
    shown, click, order = found = read(lines(*events), "a.json")
    assert (places(shown), shown.surface, click.action, order.revenue) == (
        {"b": 1, "a": 2},
        "top",
        "click",
        6,
    )
    assert read("".join(map(enriched, events)), "a.tsv") == found
    cells = [{name.upper(): json.dumps(value).strip('"') for name, value in one.items()} for one in events]
    assert read(pl.DataFrame(cells).write_csv()) == found


def test_a_trackers_table_may_be_saved_by_a_spreadsheet(read):
    text = (TRACKERS / "snowplow-flat.csv").read_text()
    saved = "Export, March, all\n" + text.replace(",", ";").replace("2026-03-14 10", "14.03.2026 11")
    assert read(saved, time_zone="Europe/Paris") == load(TRACKERS / "snowplow-flat.csv")


def test_a_trackers_columns_beside_ours_are_fields(read):
    header = "user_id,item_id,timestamp,event_name,derived_tstamp\n"
    assert read(f"{header}u,a,{T},like,x\n") == [Action("u", "like", TIME, "a")]


def test_personalizes_rows_without_a_list_and_its_requests(read):
    header = "USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,IMPRESSION,RECOMMENDATION_ID\n"
    click, shown, watch = read(f"{header}u,a,{T},click,,lost\nu,b,{T},Watch,a|b,\n")
    assert click == Action("u", "click", TIME, "a")
    assert read((TRACKERS / "personalize.csv").read_text().lower()) == load(TRACKERS / "personalize.csv")
    assert watch == Action("u", "watch", TIME, "b", shown.impression_id)
    event = {"eventType": "click", "itemId": "b", "sentAt": T, "impression": ["b"], "recommendationId": "r"}
    assert read(lines({"userId": "u", "sessionId": "s", "eventList": [event]}), "a.json") == [
        Identify("u", "s", TIME),
        Impression("u", "r", TIME, ["b"], [1]),
        Click("u", "r", TIME, "b"),
    ]


def test_gorses_feedback_items_and_users(read):
    like, seen = load(TRACKERS / "gorse-feedback.csv")
    assert (like, seen.action) == (Action("41", "like", TIME, "900"), "read")
    feedback = {"FeedbackType": "like", "UserId": "41", "ItemId": "900", "Timestamp": "2026-03-14T10:00:00Z"}
    item = {"ItemId": "900", "IsHidden": True, "Categories": None, "Timestamp": "0001-01-01T00:00:00Z"}
    user = {"UserId": "41", "Labels": ["new"]}
    found = read(lines(feedback, item | {"Labels": {"brand": "x"}}, user), "a.jsonl")
    assert list(map(type, found)) == [Action, ItemRecord, UserRecord] and found[0] == like
    assert (found[1].available, found[1].fields) == (False, {"labels.brand": "x"})
    assert found[2].fields == {"labels": ["new"]}
