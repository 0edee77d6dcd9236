"""Mappings of a team's own."""

import json

import jmespath
import pytest
from aiokafka import ConsumerRecord
from hypothesis import given
from hypothesis import strategies as st
from msgspec.json import encode
from msgspec.structs import replace

from slatewise import clock
from slatewise.errors import InvalidEvent, SlatewiseError, UsageError
from slatewise.events import Action, Identify, Impression
from slatewise.kafka import topics
from slatewise.mapping import Mapping
from slatewise.messages import parse
from slatewise.settings import load_settings
from streaming.importing.rejects import erase_rejects
from streaming.mapping import open_mapping
from streaming.mapping.paths import Lookup
from streaming.worker import intake
from tests.streaming.importing.test_importer import clicks, counts
from tests.streaming.mapping.manual import EVENTS, LINES, SHOP, TOML

SHOWN, TAPPED, PAID, _ = EVENTS


def translate(event, **changes):
    mapper = open_mapping("shop", {"shop": replace(SHOP, **changes)}, 1)
    return [parse(message, arrival=clock.now()) for message in mapper.translate(encode(event))]


@pytest.mark.slow
def test_the_manuals_example(cli, settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slatewise.toml").write_text(TOML)
    (tmp_path / "events.jsonl").write_text(LINES + json.dumps(TAPPED | {"sku": [], "session": "s"}))
    report = cli("import", "--mapping", "shop", "events.jsonl", status=3)
    assert counts(report) == {"impressions": 1, "clicks": 1, "identifies": 1, "actions": 1, "rejected": 1}
    user = cli("user", 41)
    assert clicks(user) == [("b", 2, [("a", 1)])]
    assert [one["revenue"] for one in user["actions"] if one["action"] == "purchase"] == [80]
    assert erase_rejects(settings, "c7") == 1

    for name, value in load_settings(settings.home).environment().items():
        monkeypatch.setenv(name, value)
    (tmp_path / "slatewise.toml").unlink()
    assert load_settings().mappings == {"shop": SHOP}


def test_a_table_goes_through_the_same_mapping(read):
    mappings = {"shop": replace(SHOP, anonymous_id="cookie")}
    rows = [f"shelf_shown,14.03.2026 10:00,c7,home,{item}\n" for item in ("a,$12.50", "b,80")]
    table = "Name,AT,Cookie,Shelf,SKU,Price\n" + "".join(rows)
    assert read(table, mapping="shop", mappings=mappings) == translate(SHOWN)
    with pytest.raises(SlatewiseError, match=r"shop does not fit \(event: nothing at name\). Found 'Kind'"):
        read(table.replace("Name", "Kind"), mapping="shop", mappings=mappings)


def test_values_beside_a_list_of_ids_are_each_items_or_shared():
    [shown] = translate(SHOWN | {"tiles": ["a", None, 7], "price": [1, 2, None]})
    assert (shown.items, shown.positions, shown.item_fields) == (["a", "7"], [1, 3], [{"price": 1}, {}])
    [shown] = translate(SHOWN | {"tiles": "a|b|c", "price": "12.50||80"})
    assert shown.item_fields == [{"price": 12.5}, {}, {"price": 80}]
    for price, revenues in ([3, 4], [3, 4]), (7, [7, 0]):
        assert [one.revenue for one in translate(PAID | {"tiles": "a|b", "price": price})[1:]] == revenues


def test_a_displayed_item_that_comes_alone_needs_a_position_that_is_sure():
    alone = TAPPED | {"name": "impression"}
    for slot, problem in (None, "needs one"), (0, "first_position = 0"):
        with pytest.raises(InvalidEvent, match=problem):
            translate(alone | {"slot": slot}, position="slot")
    assert translate(alone | {"slot": 4}, position="slot", first_position=0)[0].positions == [5]


@pytest.mark.parametrize(
    ("event", "changes", "reason"),
    [
        (SHOWN, {"items": "tile"}, "items: nothing at tile"),
        (SHOWN, {"item_id": "id"}, "item_id: nothing at id"),
        (SHOWN, {"timestamp": []}, "timestamp: the mapping does not say"),
        (SHOWN, {"timestamp": "visitor"}, "timestamp: neither text"),
        (SHOWN, {"surface": "length(visitor.account)"}, "surface: .*invalid type"),
        (SHOWN | {"tiles": [{}] * 1001}, {}, "items: more than 1,000"),
        (TAPPED | {"sku": 1.23e18}, {}, "item_id: an id is text or a whole number"),
        (PAID | {"tiles": [{"sku": "a", "price": "1,5"}]}, {}, "revenue: '1,5' is not a number"),
        (SHOWN | {"all": [{}] * 99, "shelf": "x" * 99_000}, {"each": "all"}, "event: it makes more than"),
        (7, {}, "event: neither an object"),
    ],
    ids=range(10),
)
def test_a_refusal_names_the_key(event, changes, reason):
    with pytest.raises(InvalidEvent, match=reason):
        translate(event, **changes)


@pytest.mark.parametrize(
    ("name", "mappings", "problem"),
    [
        ("shpo", {"shop": SHOP}, "no mapping 'shpo'; there are .*shop"),
        ("shop", {"shop": Mapping()}, "give `event`"),
        ("shop", {"shop": replace(SHOP, user_id="a..b")}, r"mappings\.shop\.user_id: "),
        ("metarank", {"metarank": Mapping(user_id="u")}, "takes only topics"),
    ],
)
def test_a_wrong_mapping_is_a_wrong_setting(name, mappings, problem):
    with pytest.raises(UsageError, match=problem):
        open_mapping(name, mappings, 1)


def test_a_topic_has_one_format(settings):
    for other in "clicks", "web.events":
        with pytest.raises(UsageError, match=f"{other} is one of ours, or has another mapping"):
            topics(replace(settings, mappings={"shop": SHOP, "ga4": Mapping(topics=[other])}))


def test_a_presets_name_changes_only_the_keys_given():
    own = Mapping(events={"Shelf viewed": "impression"}, surface="'home'")
    mapper = open_mapping("segment", {"segment": own}, 1)
    call = {"anonymousId": "d", "timestamp": 1773482400, "properties": {"products": [{"sku": "a"}]}}
    for name in "Shelf Viewed", "Product List Viewed":
        shown = parse(*mapper.translate(encode(call | {"event": name})), arrival=clock.now())
        assert (type(shown), shown.surface) == (Impression, "home")


def test_a_batch_that_is_stored_again_brings_its_login_again(settings, monkeypatch):
    written = []

    def fail(events):
        written.append(list(map(type, events)))
        raise OSError

    monkeypatch.setattr(intake, "DeadLetters", lambda _: None)
    worker = intake.Intake(replace(settings, mappings={"shop": SHOP}))
    monkeypatch.setattr(worker.ingest, "write", fail)
    record = ConsumerRecord("web.events", 0, 0, 0, 0, None, encode(PAID), None, 0, 0, ())
    for _ in range(2):
        with pytest.raises(OSError):
            worker.store([record, record])
    assert written == [[Identify, Action, Action]] * 2


PATHS = "a", "a.b", "a.b.a", "a[0].b", "a && b", "a[*].b", "a.b || b", "a.b != `1`", "a && !b", "a[?b] | [0]"
_values = st.recursive(
    st.sampled_from([None, 0, 1, "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=5,
)


@given(st.dictionaries(st.sampled_from("ab"), _values))
def test_the_short_cuts_find_what_jmespath_does(document):
    for path in PATHS:
        expected = jmespath.search(path, document)
        assert Lookup("shop", "key", path)(document) == (None if expected == [] else expected)
