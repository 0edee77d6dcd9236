"""The dials that make the simulator a shop: each effect is there, and the truth matches the traffic."""

from collections import Counter
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from benchmarks.scenarios import SELECTED, SHUFFLED, STRONG_ENGINE, WEAK_ENGINE, cut
from benchmarks.truth import best_gain, totals
from slatewise import clock
from slatewise.errors import UsageError
from slatewise.messages import parse
from streaming.simulator import Scenario, simulate
from streaming.simulator.traffic import chunks
from streaming.simulator.world import World
from tests.streaming.test_simulator import FLAT, drawn, of_type

SHOP = replace(STRONG_ENGINE, lists=6000, click_rate=0.15, late=0, repeated=0, reordered=0)
MINUTE, DAY = 60_000, 86_400_000


@pytest.fixture(scope="module")
def shop():
    return list(simulate(SHOP))


def actions(messages, name):
    return [message for message in of_type(messages, "action") if message["action"] == name]


def test_every_message_is_valid_and_in_time_order(shop):
    times = [
        parse(msgspec.json.encode(message), arrival=SHOP.end).timestamp for message in shop[SHOP.items :]
    ]
    assert times == sorted(times) and times[-1] < SHOP.end + 10 * clock.MINUTE


def test_the_truth_matches_the_traffic(shop):
    world, expected = World(SHOP), Counter()
    for numbers, lists, _ in chunks(world):
        expected.update(totals(world, lists.rows(list(range(len(numbers))))))
    purchases = actions(shop, "purchase")
    assert len(of_type(shop, "click")) == pytest.approx(expected["click"], rel=0.025)
    assert len(purchases) == pytest.approx(expected["purchase"], rel=0.08)
    assert sum(message.get("revenue", 0) for message in shop) == pytest.approx(expected["revenue"], rel=0.1)


def test_the_engine_orders_by_the_match_as_well_as_its_noise_allows():
    def agreement(**dials):
        _, lists = drawn(replace(FLAT, match=1, **dials), 500)
        return (np.diff(lists.match) < 0).mean()

    assert agreement() == pytest.approx(0.5, abs=0.02)
    assert 0.52 < agreement(engine=True, engine_noise=1) < agreement(engine=True, engine_noise=0) == 1


def test_the_match_moves_the_logit_and_travels_with_its_item():
    world, lists = drawn(replace(FLAT, match=1.3, accidental=0), 100)
    chances = world.chances(lists)
    assert np.diff(np.log(chances / (1 - chances))) == pytest.approx(1.3 * np.diff(lists.match))
    backwards = lists.take(np.tile(np.arange(FLAT.list_size)[::-1], (100, 1)))
    assert world.chances(backwards) == pytest.approx(chances[:, ::-1])


def test_a_list_is_the_top_of_its_candidates():
    scenario = replace(FLAT, lists=50, match=1, engine=True, engine_noise=0, candidates=40)
    _, candidates, _ = next(chunks(World(scenario)))
    assert {len(set(row)) for row in candidates.items.tolist()} == {40}
    best = candidates.by(candidates.match).items[:50, : scenario.list_size]
    shown = [message["items"] for message in of_type(simulate(scenario), "impression")]
    assert shown == [[f"i{item}" for item in row] for row in best]
    with pytest.raises(UsageError, match="candidates"):
        replace(scenario, items=39)


@pytest.mark.parametrize("effect", [0, 1.5])
def test_a_view_foretells_a_click_by_its_effect(effect):
    messages = list(simulate(replace(FLAT, views=3, view_effect=effect)))
    assert len(actions(messages, "view")) == pytest.approx(3 * FLAT.lists, rel=0.05)
    clicked = {(click["impression_id"], click["item_id"]) for click in of_type(messages, "click")}
    viewed_at, outcomes = {}, {True: [], False: []}
    for message in messages:
        if message["type"] == "action":
            viewed_at[message["user_id"], message["item_id"]] = message["timestamp"]
        for item in message.get("items", ()):
            recent = message["timestamp"] - viewed_at.get((message["user_id"], item), 0) <= 10 * MINUTE
            outcomes[recent].append((message["impression_id"], item) in clicked)
    odds = {recent: np.mean(found) / (1 - np.mean(found)) for recent, found in outcomes.items()}
    assert np.log(odds[True] / odds[False]) == pytest.approx(effect, abs=0.2)


def test_other_views_are_of_what_the_user_likes():
    world, lists = drawn(replace(FLAT, taste=1.2, views=24), 100)
    random, browsed = np.random.default_rng(0), replace(lists, items=lists.items.copy())
    for row, user in enumerate(lists.user):
        browsed.items[row] = np.resize(world.browse(random, user), FLAT.list_size)
    assert world.chances(browsed).mean() > 1.5 * world.chances(lists).mean()


def test_purchases_follow_their_clicks_by_minutes_to_days_and_few_name_the_list():
    messages = list(simulate(replace(SHOP, lists=3000, purchase_rate=0.5, logins=0)))
    price = {item["item_id"]: item["fields"]["price"] for item in of_type(messages, "item")}
    clicks = {(click["impression_id"], click["item_id"]): click for click in of_type(messages, "click")}
    purchases = actions(messages, "purchase")
    assert all(purchase["revenue"] == price[purchase["item_id"]] for purchase in purchases)
    assert max(purchase["timestamp"] for purchase in purchases) < SHOP.end // 1000
    named = [purchase for purchase in purchases if "impression_id" in purchase]
    assert len(named) / len(purchases) == pytest.approx(0.2, abs=0.03)
    waits = [one["timestamp"] - clicks[one["impression_id"], one["item_id"]]["timestamp"] for one in named]
    assert 2 * MINUTE <= min(waits) < 10 * MINUTE and 2 * DAY < max(waits) <= 5 * DAY


def test_bait_draws_clicks_and_few_purchases():
    scenario = replace(FLAT, bait=0.25, purchase_rate=0.3, item_skew=0)
    bait, messages = World(scenario).bait, list(simulate(scenario))
    assert bait.mean() == 0.25
    clicks, purchases = (
        np.mean([bait[int(message["item_id"][1:])] for message in of_type(messages, kind)])
        for kind in ("click", "action")
    )
    assert clicks > 0.4 and purchases < 0.1


def test_a_login_renames_a_visitor_and_changes_nothing_else(shop):
    logins = {message["anonymous_id"]: message for message in of_type(shop, "identify")}
    assert len(logins) == len(of_type(shop, "identify"))
    assert 0.15 < len(logins) / SHOP.users < SHOP.logins
    since = {login["user_id"]: login["timestamp"] for login in logins.values()}
    merged = []
    for message in shop:
        if message["type"] in ("impression", "click", "action"):
            login = logins.get(message["user_id"])
            if message["type"] != "click":  # a click keeps its list's id
                account = login["user_id"] if login else message["user_id"]
                assert (message["timestamp"] < since.get(account, 0)) == bool(login)
            merged.append(message | {"user_id": login["user_id"]} if login else message)
    assert merged == [one for one in simulate(replace(SHOP, logins=0)) if one["type"] not in ("item", "user")]


def test_the_older_ranker_fills_lists_with_two_categories_whatever_the_user_likes():
    scenario = replace(SELECTED, lists=1500, selected_lists=1000, users=100, late=0, repeated=0, reordered=0)
    world = World(scenario)
    selected, shuffled = (
        next(chunks(World(replace(scenario, selected_lists=count))))[1] for count in (1000, 0)
    )
    assert (selected.items[1000:] == shuffled.items[1000:]).all()
    assert {len(set(row)) for row in selected.items.tolist()} == {scenario.list_size}
    counts = np.array([np.bincount(row, minlength=8) for row in world.category[selected.items[:1000]]])
    assert counts.max(1).mean() / scenario.list_size == pytest.approx(0.825, abs=0.02)
    filled = {(user, row.argmax()) for user, row in zip(selected.user, counts, strict=False) if row.max() > 5}
    assert max(Counter(user for user, _ in filled).values()) == 2
    # Without the competition within a list, a liked category would raise the click rate.
    independent, rows = World(replace(scenario, one_click=False)), list(range(1000))
    rates = [independent.chances(lists.rows(rows)).mean() for lists in (selected, shuffled)]
    assert rates[0] == pytest.approx(rates[1], rel=0.15)


def test_a_category_taste_is_the_users_own_and_the_same_for_the_whole_category():
    world, lists = drawn(replace(FLAT, category_taste=1, search_share=1, categories=3), 100)
    chances = world.chances(lists)
    assert set(world.category) == {0, 1, 2} and np.ptp(chances, axis=1).max() == 0
    assert len(set(chances[:, 0])) > 50


def test_the_fixed_shops_leave_what_they_say_to_gain():
    strong, weak = (best_gain(one, "click", cut(one)) for one in (STRONG_ENGINE, WEAK_ENGINE))
    assert (strong["click"], weak["click"]) == pytest.approx((0.059, 0.192), rel=0.1)
    assert strong["revenue"] < -0.02 and best_gain(STRONG_ENGINE, "revenue")["revenue"] > 0.07
    assert SHUFFLED.time_of(SELECTED.selected_lists) == cut(SELECTED)


def test_the_command_takes_the_dials_and_counts_actions_and_logins(cli, tmp_path):
    dials = {
        "lists": 100,
        "views": 1.0,
        "purchase_rate": 0.5,
        "logins": 1.0,
        "candidates": 20,
        "end": FLAT.end,
    }
    flags = [word for name, value in dials.items() for word in ("--" + name.replace("_", "-"), value)]
    counts = cli("simulate", file := tmp_path / "shop.jsonl", "--engine", *flags)
    messages = list(simulate(Scenario(engine=True, **dials)))
    assert list(map(msgspec.json.decode, file.read_bytes().splitlines())) == messages
    assert counts["actions"] == len(of_type(messages, "action")) > 100
    assert counts["logins"] == len(of_type(messages, "identify")) > 10
