import shutil
from urllib.parse import quote

import pytest
from msgspec.structs import replace

from feature_repo.forget import forget
from infra.web.console.pages import _percent
from infra.web.console.traffic import count_traffic
from slatewise import clock
from slatewise.registry import INCOMING, Registry
from tests.infra.web.console.visitor import marked_items, visiting, words
from tests.serving.homes import feed, item, visit

NOON = clock.parse_time("2026-03-10T12:00")
CLICKED = ' class="clicked"'


def act(user_id, action, item_id, timestamp, **more):
    event = {"type": "action", "action": action, "user_id": user_id, "item_id": item_id}
    return event | {"timestamp": timestamp} | more


def click(user_id, item_id, timestamp, **more):
    return {"type": "click", "user_id": user_id, "item_id": item_id, "timestamp": timestamp} | more


@pytest.fixture
def shop(settings):
    """In the newest 14 days: 3 lists of 10 items in all, and 3 of 5 clicks that join."""
    feed(
        settings,
        item("a", title="Oak stool", image="https://shop.test/a.png", price=40),
        item("b", name="Wool rug (2×3)", available=False),
        *visit("old", "l0", NOON - 14 * clock.DAY, ["a"], ["a"]),
        *visit("ann", "l1", NOON - clock.DAY, ["a", "b", "c"], ["a"]) * 2,
        *visit("ann", "l2", NOON, ["c", "b", "a"], ["b"]),
        act("ann", "purchase", "b", NOON + clock.MINUTE, revenue=25),
        act("ann", "purchase", "z", NOON + 2 * clock.MINUTE, revenue=9),
        *visit("bob", "l3", NOON, ["a", "b", "c", "d"]),
        click("bob", "d", NOON + clock.SECOND),
        click("bob", "z", NOON + 2 * clock.SECOND),
        click("bob", "a", NOON + 3 * clock.SECOND, impression_id="lost"),
    )


@pytest.mark.slow
def test_an_empty_home_says_on_each_page_what_to_do(console):
    text = console.read_until("/", "Send events from your site")
    assert "Needs attention" in text and "stream: not running slatewise up starts" in text
    assert "No users yet" in console.read("/users") and "Nothing to show" in console.read("/user", id="x")
    assert "No items yet" in console.read("/items") and "No figures" in console.read("/item", id="x")
    assert "No models yet" in console.read("/models")
    assert "The ranking server is not running" in console.read("/rank")
    console.read_until("/events", "no Kafka: start one with slatewise up")
    assert "no such report" in console.read("/reports/api-key", 404)


@pytest.mark.slow
def test_the_overview_counts_the_newest_days(console, shop):
    text = console.read_until("/", "Many clicks join no list")
    assert "Traffic, 25 Feb to 10 Mar" in text
    assert "visitors 2 Lists 3 Displayed items 10 Click rate 30.00% Clicks that join 60.0%" in text
    assert "Revenue from lists 25 " in text and "click 5 3 30.00% purchase 2 1 10.00%" in text
    assert "The user has no list with that impression_id 1 No impression_id" in text


def test_rounding_hides_no_rare_goal_and_no_lost_click():
    shown = [_percent(share) for share in (0, 0.0004, 0.0006, 0.9994, 0.9996, 1)]
    assert shown == ["0.0%", "<0.1%", "0.1%", "99.9%", ">99.9%", "100.0%"]


def test_a_log_of_actions_alone_is_counted(settings):
    feed(settings, act("ann", "view", "a", NOON), act("bob", "view", "a", NOON - clock.DAY))
    traffic = count_traffic(settings)
    assert (traffic.users, traffic.days, traffic.actions["view"].total()) == (2, {}, 2)


def test_a_timeline_has_each_click_in_its_list_or_says_why_not(console, shop):
    page = console.get("/user", id="ann")
    assert (marked_items(page), marked_items(page, CLICKED)) == (list("cbaabc"), ["b", "a"])
    assert "12:01:00 Purchase Wool rug (2×3) revenue 25.00 10 Mar 2026, 12:00:00 List 3 items" in words(page)
    page = console.get("/user", id="bob")
    assert marked_items(page, CLICKED) == ["d"]
    assert "Click Oak stool joined no list: its list lost has not arrived" in words(page)
    assert "Click z joined no list: no recent list showed it" in words(page)


def test_a_long_history_is_paged_and_keeps_old_and_far_clicks(console, settings):
    long = [f"i{number}" for number in range(500)]
    later = [visit("phone", f"l{at}", NOON + at, ["x"])[0] for at in range(1, 30)]
    login = {"type": "identify", "user_id": "ann", "anonymous_id": "phone", "timestamp": NOON + 100}
    first = visit("ann", "first", NOON, list("abc"), ["a", "c"])
    feed(settings, *first, *later, login, *visit("ann", "long", NOON + 200, long, ["i400"]))
    page = console.get("/user", id="phone")
    assert "logged in as ann" in words(page) and "29 of 500 items" in words(page) and "start=20" in page
    assert marked_items(page)[:30] == [*long[:24], *long[398:403], "x"]
    page = console.get("/user", id="ann", start=20)
    assert (marked_items(page), marked_items(page, CLICKED)) == ([*"x" * 10, *"abc"], ["a", "c"])
    assert "Older" not in page


def test_items_are_found_and_have_their_figures(console, shop):
    assert "Click rate Wool rug (2×3) b unavailable 2 1 50.0%" in console.read("/items")
    found = console.read("/items", q="RUG (2")
    assert "Wool rug" in found and "Oak stool" not in found
    assert "d 1 1 100.0%" in console.read("/items", q="d")  # it has no record
    page = console.get("/item", id="a")
    assert '<img src="https://shop.test/a.png"' in page
    assert "price 40" in words(page) and "rate 33.3% Displayed 3 Clicks in lists 1" in words(page)


def test_a_forgotten_user_is_on_no_page(console, settings, shop):
    assert "ann" in console.read("/users") and 'value="ann"' in console.get("/rank")
    forget(settings, "ann")
    assert "bob" in console.read("/users")
    assert "ann" not in console.get("/users") + console.get("/rank")
    assert "Nothing to show" in console.read("/user", id="ann")
    assert count_traffic(settings).users == 1


@pytest.mark.slow
def test_a_replica_shows_what_another_has_stored(s3_settings, tmp_path):
    feed(s3_settings, item("a", title="Oak stool"), *visit("ann", "l1", NOON, ["a", "b"], ["a"]))
    with visiting(replace(s3_settings, home=tmp_path / "replica")) as console:
        assert "ann" in console.read("/users") and "Oak stool 1 · clicked" in console.read("/user", id="ann")
        assert "Oak stool a 1 1 100.0%" in console.read("/items")
        console.read_until("/", "Click rate 50.00%")


def test_a_store_that_is_away_is_named(settings):
    with visiting(replace(settings, redis_url=f"unix://{settings.home}/no-redis.sock")) as console:
        assert "Redis" in console.read("/user", 503, id="ann")


@pytest.mark.slow
def test_models_have_their_reports_and_the_experiment_its_intervals(trained, settings, cli):
    shutil.copytree(trained.home, settings.home)
    registry = Registry(settings)
    experiment = registry.start_experiment(INCOMING, 0.5)
    events = []
    for number in range(400):
        arm = experiment.version_for(user := f"new{number}")
        shown, *clicks = visit(
            user, user, clock.now(), ["i1", "i2"], ["i1"] * (number % (4 if arm == "1" else 2) == 0)
        )
        events += [shown | {"model_version": arm}, *clicks]
    feed(settings, *events)
    lift, facts = cli("experiment", "report")["click_rate"]["lift"], registry.facts("1")
    with visiting(settings) as console:
        text = console.read_until("/models", "Verdict on the incoming order")
        assert f"{lift['value']:+.1%} {lift['low']:+.1%} to {lift['high']:+.1%} better" in text
        assert "Model 1 serving" in text and f"passed {facts['metrics']['auc']:.4f}" in text
        assert f'href="/{facts["report"]}">Report' in console.get("/models")
        assert "Model 1 was promoted" in console.read(quote(f"/{facts['report']}"))
        assert f"click {facts['lift']['click']['estimate']:+.1%}" in console.read_until(
            "/", "Lift of model 1"
        )
