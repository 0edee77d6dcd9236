"""A model that has learned purchases and revenue."""

import pytest
from msgspec.structs import replace

from benchmarks.retrieval import deploy, load, overlaps
from infra.cli import main
from serving.scorer import Scorer
from slatewise import clock
from slatewise.api import InvalidRequest, RankKeys
from slatewise.settings import Settings
from streaming.simulator import Scenario
from tests.serving.homes import ask, feed, ids, scores

pytestmark = pytest.mark.slow

SHOP = Scenario(
    lists=1200, users=100, items=1500, days=3, views=1, purchase_rate=0.3, end=clock.parse_time("2026-06-01")
)
ITEMS = [f"i{number}" for number in range(40)]
LATER = SHOP.end + clock.HOUR


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    home = tmp_path_factory.mktemp("shop")
    settings = Settings(home=home, denoise_strength=0.0, epochs=3, explore_share=0, store_deadline_ms=10_000)
    load(settings, SHOP)
    deploy(settings)
    return settings


@pytest.fixture(scope="module")
def scorer(shop):
    return Scorer(shop)


def ranked(scorer, **request):
    return ask(scorer, LATER, **{"user_id": "u0", "items": ITEMS} | request)


@pytest.mark.parametrize(
    ("objective", "worth"),
    [
        (None, lambda one: one.goals["click"]),
        ("Purchase", lambda one: one.goals["purchase"]),
        ("revenue", lambda one: one.revenue),
        ({"click": -1, "purchase": 20}, lambda one: 20 * one.goals["purchase"] - one.goals["click"]),
    ],
)
def test_the_score_and_the_order_follow_the_objective(scorer, objective, worth):
    items = ranked(scorer, objective=objective).items
    assert [one.score for one in items] == pytest.approx(sorted(map(worth, items), reverse=True))
    assert all(list(one.goals) == ["click", "purchase"] and one.revenue > 0 for one in items)
    assert {one.item_id: one.goals for one in items} == {
        one.item_id: one.goals for one in ranked(scorer).items
    }
    bids = {item: 1 + at % 7 for at, item in enumerate(ITEMS)}
    paid = ranked(scorer, objective=objective, items=[{"item_id": one, "bid": bids[one]} for one in ITEMS])
    assert ids(paid) == [one.item_id for one in sorted(items, key=lambda one: -one.score * bids[one.item_id])]


def test_a_request_overrides_its_surface_which_overrides_the_settings(shop, scorer):
    surfaces = {"cart": RankKeys(objective="revenue"), "feed": RankKeys(objective="like")}
    configured = Scorer(replace(shop, objective={"purchase": 1, "like": 5}, surfaces=surfaces))
    for request, objective in [
        ({}, "purchase"),
        ({"surface": "cart"}, "revenue"),
        ({"surface": "cart", "objective": "click"}, "click"),
        ({"surface": "feed"}, "click"),
    ]:
        assert (
            ranked(configured, **request).items == ranked(scorer, **request | {"objective": objective}).items
        )
    with pytest.raises(InvalidRequest, match=r"objective: .* 'like'; it has click, .*purchase"):
        ranked(configured, objective={"click": 1, "like": 5})


@pytest.mark.parametrize("objective", ["revenue", {"purchase": -1}, {"click": -5, "revenue": 1}])
def test_recommendations_are_searched_by_the_objective(shop, objective):
    shares = overlaps(shop, 10, objective=objective)
    assert sum(shares["retrieval"]) / 10 >= 0.9 > sum(shares["popularity"]) / 10


def test_factors_name_fields_for_a_stranger_and_actions_once_there_are_some(shop, scorer):
    def explained(user):
        response = ranked(scorer, user_id=user, explain=True, objective="purchase")
        assert scores(response) == scores(ranked(scorer, user_id=user, objective="purchase"))
        return {one.item_id: {(f.kind, f.name): f.effect for f in one.factors} for one in response.items}

    before = explained("visitor")
    assert {kind for factors in before.values() for kind, _ in factors} == {"field", "context"}
    ids = {"user_id": "account", "timestamp": LATER - clock.MINUTE}
    view = {"type": "action", "action": "view", "item_id": "i5"}
    feed(shop, view | ids, {"type": "identify", "anonymous_id": "visitor"} | ids)
    assert ("action", "view") in explained("account")["i5"]
    assert explained("visitor") == explained("account")


def test_the_rank_command_takes_an_objective_and_prints_goals_and_factors(shop, cli, settings, capsys):
    settings.home.symlink_to(shop.home)
    request = "rank", "nobody", "i1", "i2", "--explore=0", "--objective"
    first, unordered = (cli(*request, '{"revenue": 2}', *more)["items"][0] for more in ([], ["--unordered"]))
    assert first["score"] == pytest.approx(2 * first["revenue"]) != unordered["score"]
    assert "it has click" in cli(*request, "like", status=2)
    assert main([*request, "purchase", "--explain", f"--home={shop.home}"]) == 0
    printed = capsys.readouterr().out
    assert "  purchase 0." in printed and " from the field " in printed
