"""`hide`, `limit_per`, `pin`, `boost`, `not` and dates, with a model and without."""

import itertools
import json
import re
import shlex
import shutil
from collections import Counter

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from serving import exploration
from serving.field_index import Columns, FieldIndex, ItemFields
from serving.rules.limit import Limits
from serving.scorer import Scorer
from slatewise import clock
from slatewise.api import InvalidRequest, RankKeys
from slatewise.clock import DAY, HOUR, MINUTE, SECOND
from slatewise.errors import UsageError
from slatewise.messages import parse
from slatewise.registry import Registry
from slatewise.settings import Settings, load_settings
from tests.serving.homes import ask, backtest_scores, feed, ids, item, scores, visit
from tests.test_docs import read
from tests.trained import SCENARIO

NOW = clock.parse_time("2026-07-01T12:00")
BEST = list("abcdef")  # in falling order of click rate
GIANT = [f"g{number}" for number in range(600)]  # one seller's, which fill any shortlist
SMALL = [f"s{number}" for number in range(12)]
EVERY = BEST + GIANT + SMALL


def did(user, action, item_id, timestamp):
    return {"type": "action", "action": action, "user_id": user, "item_id": item_id, "timestamp": timestamp}


def busy_user():
    """Bought `a` 29 days ago, clicked `b` 50 minutes ago and saw `c` 9 minutes ago, and much since each."""
    yield from (did("busy", "purchase", one, NOW - days * DAY) for one, days in (("a", 29), ("d", 31)))
    yield from visit("busy", "long ago", NOW - 50 * MINUTE, ["b", "e"], ["b"])
    yield from visit("busy", "lately", NOW - 9 * MINUTE, ["c"])
    for n in range(300):
        yield did("busy", "purchase", f"x{n}", NOW - DAY + n)
        yield from visit("busy", n, NOW - MINUTE + n, [f"x{n}"], [f"x{n}"])
    for n in range(40):
        yield from visit("regular", n, NOW - n * DAY, ["x0"])


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    settings = Settings(home=tmp_path_factory.mktemp("shop"), explore_share=0, store_deadline_ms=10_000)
    feed(
        settings,
        item("a", seller="x", brand="Acme", unitPrice=5, ends="2026-07-01", listed=1782900000),
        item("b", seller="x", brand="Acme", tags=["red", "sale"], ends="2026-06-30", listed=1782000000000),
        item("c", seller="x", brand="Bolt", tags=["red"], ends="2026-07-01T13:00:00+02:00"),
        item("d", seller="y", tags=["sale"], ends="2026-07-01T12:00:01Z"),
        item("e", seller="y", brand="Bolt", campaign="spring", ends="1950-05-01"),
        item("f", brand="Acme", ends="soon", unitPrice="7.50", listed="1782000001"),
        item("gone", False, seller="z"),
        *(item(one, seller="giant", row=1, column=1) for one in GIANT),
        item("s0", seller="s0", campaign="small", row=1, column=2),
        item("s1", seller="s1", campaign="small", row=2, column=1),
        *(item(one, seller=one, campaign="small") for one in SMALL[2:]),
        *(one for n in range(60) for one in visit(n, "r", NOW - HOUR, BEST, BEST[: 6 - n // 10])),
        *(
            one
            for n in range(25)
            for one in visit(n, "s", NOW - HOUR, SMALL + [f"dud{at}" for at in range(99)])
        ),
        *busy_user(),
    )
    return settings


@pytest.fixture(scope="module")
def scorer(shop):
    return Scorer(shop)


@pytest.fixture(params=["given", "catalogue"])
def ranked(request, scorer):
    """The first `k` of every item, whether a request names them or not."""
    items = {"items": [*EVERY[::-1], "gone"]} if request.param == "given" else {}
    return lambda k=6, **keys: ask(scorer, NOW, k=k, **items, **keys)


def among_best(response):
    return "".join(one for one in ids(response) if one in BEST)


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"brand": {"not": ["Acme"]}}, "cde"),
        ({"brand": {"not": "Bolt"}, "tags": {"not": ["red", "blue"]}}, "adf"),
        ({"brand": {"not": []}}, "abcdef"),
        ({"seller": {"not": ["x", *range(99)]}}, "def"),
        ({"unitPrice": {"max": 5, "not": [4]}}, "a"),
        ({"unitPrice": {"min": 5, "max": 7.5}}, "af"),
        ({"ends": {"min": "now"}}, "ad"),
        ({"ends": {"max": "now"}}, "abce"),
        ({"ends": {"min": "now-2h", "max": "now+1s"}}, "acd"),
        ({"ends": {"min": "2026-07-01", "max": "2026-07-01"}}, "acd"),
        ({"ends": {"max": "1969-12-31"}}, "e"),
        ({"listed": {"min": "now-1d"}}, "a"),
        ({"listed": {"min": 1781000000, "max": "2026-06-30"}}, "bf"),
    ],
)
def test_not_and_dates(ranked, conditions, expected):
    assert among_best(ranked(filter=conditions)) == expected


@pytest.mark.parametrize(
    ("periods", "expected"),
    [
        ({"purchase": "30d"}, "bcdef"),
        ({"Purchase": "5w"}, "bcef"),
        ({"purchase": "28d", "click": "49m", "shown": "8m", "refund": "1d"}, "abcdef"),
        ({"click": "1h"}, "acdef"),
        ({"shown": "10m"}, "abdef"),
        ({"shown": "1d"}, "adf"),
    ],
)
def test_hide_holds_for_its_whole_period_however_active_the_user(ranked, periods, expected):
    response = ranked(user_id="busy", hide=periods)
    assert (among_best(response), len(response.items), response.degraded) == (expected, 6, False)
    assert (
        among_best(ranked(user_id="stranger", hide=periods)) == among_best(ranked(hide=periods)) == "abcdef"
    )


def test_a_period_that_cannot_be_kept_is_refused_and_a_surfaces_is_marked(shop, scorer):
    assert not ask(scorer, NOW, user_id="regular", hide={"shown": "30d"}).degraded
    with pytest.raises(InvalidRequest, match=f"hide.shown: .* only {31 * 24 * 60}m, not 60d"):
        ask(scorer, NOW, user_id="regular", hide={"shown": "60d"})
    surfaces = {"feed": RankKeys(hide={"shown": "60d"})}
    assert ask(Scorer(replace(shop, surfaces=surfaces)), NOW, user_id="regular", surface="feed").degraded


def test_limits_are_kept_and_k_items_still_come(ranked):
    assert ids(ranked(4, limit_per={"seller": 2})) == list("abde")
    assert among_best(ranked(limit_per={"tags": 1})) == "abef"
    assert among_best(ranked(limit_per={"Seller": 2, "brand": 1})) == "acd"
    found = ids(ranked(12, limit_per={"seller": 1}))
    assert found[:3] == list("adf") and found[3] in GIANT and len(set(found[4:]) & set(SMALL)) == 8
    assert len(ranked(100, limit_per={"seller": 1}).items) == 16


values = st.lists(st.integers(0, 3), max_size=2)


@given(
    st.lists(st.fixed_dictionaries({"p": values, "q": values}), max_size=7),
    st.integers(1, 4),
    st.integers(1, 2),
)
def test_k_items_come_back_whenever_any_k_fit_together(fields, k, most):
    index = FieldIndex(Columns.read(enumerate(fields)), len(fields))
    limits = Limits({"p": 1, "q": most}, lambda some: ItemFields(index, np.array(some, int)), [])

    def fit(some):
        used = Counter((name, one) for at in some for name in "pq" for one in set(fields[int(at)][name]))
        return all(count <= {"p": 1, "q": most}[name] for (name, _), count in used.items())

    every = list(map(str, range(len(fields))))
    best = limits.best(every, k)
    assert fit(best) and best == sorted(best)
    assert (len(best) == k) == any(map(fit, itertools.combinations(every, k)))


def test_the_best_item_makes_way_if_only_that_fills_the_list(ranked):
    assert sorted(ids(ranked(2, filter={"row": [1, 2]}, limit_per={"row": 1, "column": 1}))) == ["s0", "s1"]


def test_pins(ranked):
    assert ids(ranked(4, pin={"s1": 3, "b": 1})) == ["b", "a", "s1", "c"]
    assert ids(ranked(3, pin={"a": 4})) == list("bcd")
    assert ids(ranked(3, pin={"c": 3}, limit_per={"seller": 1})) == list("dfc")
    assert ids(ranked(9, pin={"a": 8, "b": 20}, filter={"seller": "x"})) == list("cba")
    refused = {"pin": {"gone": 1, "typo": 2, "e": 3, "d": 4, "a": 5}, "filter": {"brand": {"not": "Bolt"}}}
    assert ids(ranked(2, user_id="busy", exclude=["d"], hide={"purchase": "30d"}, **refused)) == list("bf")


def test_a_pin_joins_the_given_items_if_the_catalogue_has_it(scorer):
    assert ids(ask(scorer, items=["b", "unlisted", "a"], pin={"f": 2, "unlisted": 9})) == [*"afb", "unlisted"]
    assert ids(ask(scorer, items=[], pin={"f": 2})) == ["f"]


def test_a_boost_changes_the_order_and_not_the_score(ranked):
    spring = {"filter": {"campaign": "spring"}, "by": 2}
    response = ranked(boost=[spring])
    assert (among_best(response), scores(response)) == ("abecdf", scores(ranked()))
    assert among_best(ranked(boost=[spring, {"filter": {"brand": "Bolt"}, "by": 2}])) == "ecabdf"
    assert set(ids(ranked(12, boost=[{"filter": {"campaign": "small"}, "by": 1e6}]))) == set(SMALL)
    buried = {"filter": {"campaign": {"not": "small"}}, "by": 0}
    assert set(ids(ranked(12, boost=[buried]))) == set(SMALL)
    many = [{"filter": {"seller": one}, "by": 1e4 * 2**at} for at, one in enumerate(SMALL)]
    assert ids(ranked(12, boost=many)) == SMALL[::-1]


def test_a_candidates_own_fields_stand_in_where_its_record_has_none(scorer):
    items = [{"item_id": one, "fields": {"Seller": "y", "paid": one == "f"}} for one in "adf"]
    assert ids(ask(scorer, items=items, limit_per={"seller": 1})) == list("ad")
    assert ids(ask(scorer, items=items, filter={"seller": "y"})) == list("df")
    assert ids(ask(scorer, items=items, boost=[{"filter": {"paid": True}, "by": 99}])) == list("fad")


def test_an_explanation_names_the_rules(ranked):
    rules = {
        "pin": {"f": 1},
        "limit_per": {"seller": 1},
        "boost": [{"filter": {"campaign": "spring"}, "by": 2}],
    }
    found = {
        one.item_id: list(map(msgspec.structs.astuple, one.rules))
        for one in ranked(3, explain=True, **rules).items
    }
    assert found == {
        "f": [("pin", "pinned to slot 1")],
        "a": [],
        "e": [
            ("boost", "its score counts 2 times"),
            ("limit_per", "moved up past items over the limit of 1 per seller"),
        ],
    }
    assert ranked(**rules).items[0].rules is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"filter": {"sellr": "x"}}, "filter: no item has the field 'sellr'; the nearest is 'seller'"),
        ({"filter": {"price": {"not": 1}}}, "the nearest is 'unitprice'"),
        ({"limit_per": {"brnad": 1}}, "limit_per: .* 'brand'"),
        ({"boost": [{"filter": {"campain": "x"}, "by": 2}]}, "boost: .* 'campaign'"),
        ({"hide": {"purchased": "1d"}}, "hide: .* did you mean 'purchase'"),
        ({"hide": {"impression": "1d"}}, "did you mean 'shown'"),
        ({"hide": {"click": "1 month"}}, "hide.click: .* 30d"),
        ({"hide": {"click": 30}}, r"hide\['click'\]"),
        ({"filter": {"ends": {"min": "yesterday"}}}, "filter.*'yesterday' is neither a date"),
        ({"filter": {"ends": {"min": -1, "max": "now"}}}, "filter.*before 1970"),
        ({"limit_per": {"seller": 0}}, r"limit_per\['seller'\]"),
        ({"pin": {"a": 0}}, r"pin\['a'\]"),
        ({"pin": {"": 1}}, "pin: an id"),
        ({"pin": {"a": 1, "b": 1}}, "pin: two items"),
        ({"boost": [{"filter": {}, "by": -1}]}, r"boost\[0\].by"),
    ],
)
def test_a_bad_or_misspelt_rule_is_refused(ranked, keys, message):
    with pytest.raises(InvalidRequest, match=message):
        ranked(**keys)


def test_a_new_shop_is_refused_no_name(settings):
    rules = {"hide": {"purchase": "30d"}, "limit_per": {"seller": 1}, "filter": {"banned": {"not": True}}}
    assert ids(ask(Scorer(settings), user_id="u", items=["a", "b"], explore=0, **rules)) == ["a", "b"]


def test_with_no_records_a_name_is_checked_against_the_candidates_own(settings):
    scorer, items = Scorer(settings), [{"item_id": "a", "fields": {"Brand": "x"}}]
    assert ids(ask(scorer, items=items, filter={"brand": "x", "banned": {"not": True}})) == ["a"]
    with pytest.raises(InvalidRequest, match="no item has the field 'brnad'; the nearest is 'brand'"):
        ask(scorer, items=items, filter={"brnad": "x"})


def test_a_surface_has_defaults_for_every_key_and_a_request_replaces_each_whole(shop, settings, caplog):
    settings.home.mkdir()
    (file := settings.home / "slatewise.toml").write_text("""
        [surfaces.Home]
        k = 3
        explain = true
        exclude = ["e"]
        filter = { brand = { not = ["Bolt"] }, banned = { not = true } }
        hide = { purchase = "30d" }
        limit_per = { seller = 1 }
        pin = { s0 = 2 }
        boost = [{ filter = { seller = "y" }, by = 3 }]
        [surfaces.typo]
        filter = { sellr = "x" }
    """)
    scorer = Scorer(replace(shop, surfaces=load_settings(settings.home).surfaces))
    response = ask(scorer, NOW, user_id="busy", surface="home")
    assert (ids(response), response.items[1].rules[0].rule) == (["d", "s0", "b"], "pin")
    assert ids(ask(scorer, NOW, user_id="busy", surface="HOME", pin={}, boost=[], hide={})) == list("adf")
    assert caplog.text.count("no item has the field 'banned'") == 1
    with pytest.raises(InvalidRequest, match=r"surface 'typo'.*'seller'"):
        ask(scorer, surface="typo")
    file.write_text('surfaces.home.hide = { purchase = "a month" }')
    with pytest.raises(UsageError, match=r"hide\.purchase"):
        load_settings(settings.home)


@pytest.mark.parametrize("share", [None, 0.5])
@pytest.mark.parametrize("asked", [{"items": EVERY}, {}])
def test_chance_keeps_every_rule_and_its_record_has_the_slots_returned(shop, asked, share, monkeypatch):
    monkeypatch.setattr(exploration, "CHANCE", 1)
    records, rules = [], {"pin": {"e": 1, "s0": 4}, "limit_per": {"seller": 2}, "hide": {"purchase": "30d"}}
    scorer = Scorer(replace(shop, explore_share=share), record=records.append, seed=0)
    rules |= {"user_id": "busy", "k": 8, "boost": [{"filter": {"seller": "x"}, "by": 2}], **asked}
    best = ids(ask(scorer, NOW, explore=0, **rules))
    sellers = dict(zip("bcde", "xxyy", strict=True)) | dict.fromkeys(GIANT, "giant")
    for _ in range(60):
        found, record = ids(ask(scorer, NOW, **rules)), records[-1]
        assert (found[0], found[3], len(set(found))) == ("e", "s0", 8) and "a" not in found
        assert max(Counter(sellers.get(one, one) for one in found).values()) == 2
        assert (record.top, record.pinned, record.boosted) == (found, ["e", "s0"], {"b": 2, "c": 2})
        changed = tuple(slot for slot in range(1, 9) if found[slot - 1] != best[slot - 1])
        assert (
            changed == record.swapped
            if record.swapped
            else list(record.explored) == found[-len(record.explored) :]
        )
    assert sum(bool(one.explored) for one in records) > 15
    assert {one.swapped[0] for one in records if one.swapped} == (set() if share else {2})
    assert parse(msgspec.json.encode(record), arrival=NOW) == record


def test_the_commands_take_rules(shop, cli, settings, tmp_path, monkeypatch):
    shutil.copytree(shop.home, settings.home)
    monkeypatch.setattr(clock, "now", lambda: NOW)
    monkeypatch.setenv("SLATEWISE_EXPLORE_SHARE", "0")

    def ranked(arguments):
        return "".join(one["item_id"] for one in cli("rank", "busy", *BEST, *arguments.split())["items"])

    assert ranked("--hide purchase=30d --hide click=1h --limit-per seller=1 --pin f=1") == "fcd"
    assert ranked('--boost campaign=spring:9 --pin {"f":2} -k 3') == "efa"
    assert ranked('--boost {"filter":{"brand":"Bolt"},"by":9} -k 2') == "ce"
    assert ranked("--filter brand!=Bolt --filter ends>=now-1d --filter ends<=now") == "ab"
    assert "'seller'" in cli("rank", "u", "--limit-per", "sellr=1", status=2)


@pytest.mark.slow
def test_the_nightly_lists_follow_a_surfaces_rules(shop, cli, settings, tmp_path, monkeypatch):
    shutil.copytree(shop.home, settings.home)
    monkeypatch.setattr(clock, "now", lambda: NOW + SECOND)
    rules = (
        '{"k": 2, "limit_per": {"seller": 1}, "hide": {"purchase": "30d", "shown": "60d"}, "explore": 0.5}'
    )
    monkeypatch.setenv("SLATEWISE_SURFACES", f'{{"email": {rules}}}')
    done = cli("recommend", out := tmp_path / "out.parquet", "--surface", "email")
    assert (done["users"], done["rows"], done["users_left_out"]) == (
        61,
        25 + 36 * 2,
        1,
    )  # 25 saw all but GIANT
    assert pl.read_parquet(out).filter(user_id="busy")["item_id"].to_list() == ["d", "f"]
    assert "surfaces.emial" in cli("recommend", out, "--surface", "emial", status=2)


@pytest.mark.slow
def test_the_manuals_examples_run(settings, cli, tmp_path, monkeypatch):
    def blocks(language):
        return re.findall(rf"```{language}\n(.*?)```", read("rules.md"), re.S)

    on_sale = {"brand": "Acme", "ends": "2200-01-01", "seller": "x"}
    feed(
        settings,
        *(item(one, **on_sale) for one in "abcd"),
        item("gift-card", ends="2200-01-01"),
        item("bolt", **on_sale | {"brand": "Bolt"}),
        item("tulips", **on_sale | {"campaign": "spring", "seller": "y"}),
        did("ana", "purchase", "a", clock.now()),
    )
    (settings.home / "slatewise.toml").write_text("explore_share = 0\n" + blocks("toml")[0])
    monkeypatch.chdir(tmp_path)
    ranked, written = (cli(*shlex.split(block.replace("\\\n", ""))[1:]) for block in blocks("sh"))
    asked = ask(Scorer(load_settings(settings.home)), **json.loads(blocks("json")[0]))
    assert [one["item_id"] for one in ranked["items"]] == ids(asked) == ["tulips", "b", "gift-card", "c"]
    assert pl.read_parquet(written["file"])["item_id"].to_list() == ["tulips", "b", "bolt", "gift-card"]


@pytest.mark.slow
def test_with_a_model_the_rules_hold_and_served_scores_equal_the_backtests(trained, tmp_path):
    from feature_repo.offline.log import Log
    from training.evaluate import evaluate

    home = shutil.copytree(trained.home, tmp_path / "copy")
    home, now = replace(trained, home=home, explore_share=0, store_deadline_ms=10_000), SCENARIO.end + DAY
    feed(home, *(item(one, seller="giant") for one in GIANT), *(item(one, seller=one) for one in SMALL))
    records, served, logged = [], {}, []
    scorer, small = Scorer(home, record=records.append), {"filter": {"seller": SMALL[:2]}, "by": 1e6}
    rules = {"pin": {"i199": 2}, "limit_per": {"seller": 1, "brand": 1}, "boost": [small], "k": 8}
    items = [{"item_id": f"i{n}", "fields": {"price": n}} for n in range(50)] + GIANT[:9] + SMALL
    for user, asked in ("u0", {"items": items}), ("u1", {}), ("u2", {"items": []}):
        response = ask(scorer, now, user_id=user, **asked, **rules)
        served |= {(response.impression_id, one.item_id): one.score for one in response.items}
        logged += visit(user, response.impression_id, now, ids(response), ids(response)[:1])
        assert user == "u2" or (ids(response)[1], {*ids(response)[0:3:2]}) == ("i199", {"s0", "s1"})
    sellers = ask(
        scorer, now, user_id="u0", k=13, limit_per={"seller": 1}, filter={"seller": ["giant", *SMALL]}
    )
    assert len(sellers.items) == 13 and set(SMALL) < set(ids(sellers))
    negative = ask(scorer, now, items=["i1", "s0", "i2"], objective={"click": -1}, boost=[small])
    assert ids(negative)[0] == "s0"
    feed(home, *logged, *records[:3])
    assert len(served) == 17 and served == pytest.approx(backtest_scores(home, now, tmp_path), abs=1e-5)
    assert [
        slate.answer
        for _, slate in Log(home).slates(since=now)
        if len(slate.items) == 8 and not slate.answer.retrieved
    ] == records[:1]

    # The model would reverse this list, were its items not pinned.
    worst_first = ids(ask(scorer, now + HOUR, user_id="u3", items=["i1", "i2"], ordered=False))[::-1]
    slots = {one: slot for slot, one in enumerate(worst_first, 1)}
    response = ask(scorer, now + HOUR, user_id="u3", items=worst_first, ordered=False, pin=slots)
    feed(home, records[-1], *visit("u3", response.impression_id, now + HOUR, worst_first, worst_first[1:]))
    assert evaluate(home, since=now + HOUR)["lift"]["click"]["estimate"] == 0

    experiment = Registry(home).start_experiment("incoming", 0.5)
    user = next(f"u{n}" for n in range(20) if experiment.version_for(f"u{n}") == "incoming")
    response = ask(Scorer(home), user_id=user, items=[*GIANT[:3], "s5", "s0"], **rules)
    assert (response.model_version, ids(response)) == ("incoming", ["s0", "i199", "g0", "s5"])
    assert list(scores(response).values()) == [1, 1 / 2, 1 / 3, 1 / 4]
