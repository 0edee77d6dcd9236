import json
import subprocess

import msgspec
import pytest
import urllib3
from playwright.sync_api import expect

from infra.demo.home import fresh_settings
from infra.demo.products import named
from infra.launcher import down
from infra.roster import Roster
from slatewise import clock
from slatewise.errors import UsageError
from slatewise.heartbeat import read_heartbeats
from slatewise.settings import Settings
from streaming.simulator import Scenario, simulate
from tests.servers import need_kafka, program, wait_for


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """A file, and the lists and clicks in it."""
    messages = list(simulate(Scenario(lists=500, users=40, items=60, days=1)))
    file = tmp_path_factory.mktemp("log") / "events.jsonl"
    file.write_bytes(b"\n".join([*map(msgspec.json.encode, messages), b"{}"]))
    keys = {(one["type"], one.get("impression_id"), one.get("item_id")) for one in messages}
    return file, *(sum(key[0] == kind for key in keys) for kind in ("impression", "click"))


def check_story(shown, log):
    _, lists, clicks = log
    assert (shown["impressions"], shown["clicks"], shown["rejected"]) == (lists, clicks, 1)
    assert (shown["backtest"]["lists"], shown["backtest"]["rows_learned_from"]) == (lists // 5, 0)
    before, after = (
        {item["item_id"]: item["score"] for item in shown[key]["items"]} for key in ("before", "after")
    )
    assert shown["context"] == [item for item in before if item != shown["clicked"]]
    assert before.keys() == after.keys()
    assert after != pytest.approx(before, abs=1e-4)
    assert shown["before"]["model_version"] == shown["after"]["model_version"] == "1"


def check_shop(page, url, key):
    """A click changes the shelf, and the console shows it among its neighbours."""

    def ids(tiles, attribute):
        return [tile.get_attribute(attribute) for tile in tiles.all()]

    page.goto(url)
    tiles = page.locator("li")
    expect(tiles).to_have_count(8)
    before, scores = ids(tiles, "data-sw-item"), set(page.locator(".about").all_inner_texts())
    tiles.nth(2).click()
    expect(page.get_by_role("status")).to_contain_text("Model 1 has ranked the catalogue again")
    after = ids(tiles, "data-sw-item")
    assert len(after) == 8 and before[2] not in after
    assert len(set(page.locator(".about").all_inner_texts()) - scores) > 1  # more than the rule's doing

    visitor = page.evaluate("slatewise.userId()")
    page.goto(page.evaluate("document.querySelector('#console').href"))
    page.get_by_label("Secret key").fill(key)
    page.keyboard.press("Enter")
    clicked = page.locator("ol.shelf", has=page.locator("li.clicked"))
    expect(page.get_by_role("link", name="Try a ranking")).to_be_visible()
    wait_for(lambda: page.reload() and clicked.count())  # the list may be stored after its click
    assert ids(clicked.locator("li"), "data-item") == before
    assert ids(clicked.locator("li.clicked"), "data-item") == [before[2]]

    page.get_by_role("link", name="Events", exact=True).click()
    expect(page.locator("main")).to_contain_text(visitor)


def check_rotation(cli, settings):
    """TorchServe follows the keys, and so does the probe that tells its health."""

    def answers(key):
        headers = {"Authorization": f"Bearer {key}"}
        return urllib3.request("POST", url, json={"items": ["a"]}, headers=headers).status

    def beat():
        return next(one for one in read_heartbeats(settings) if one.role == "serve")

    url, old, new = beat().facts["rank_url"], cli("key")["key"], cli("key", "rotate")["key"]
    wait_for(lambda: answers(new) == 200)
    assert (answers(old), answers(cli("key", "--publishable")["key"])) == (200, 401)
    cli("key", "revoke")
    wait_for(lambda: answers(old) == 401)
    revoked = clock.now()
    wait_for(lambda: (last := beat()).time > revoked + clock.SECOND and not last.problem)


def shell(line):
    return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout


@pytest.mark.slow
def test_the_live_demo_ends_with_a_shop_and_lines_that_work(cli, settings, log, monkeypatch, page):
    need_kafka()
    program("curl")
    with monkeypatch.context() as patch:
        patch.setenv("SLATEWISE_REDIS_URL", "not to be used")
        patch.setenv("SLATEWISE_KAFKA_SECURITY_PROTOCOL", "SASL_SSL")
        shown = cli("demo", log[0])
    try:
        assert not shown["embedded"]
        check_story(shown, log)
        answer = json.loads(shell(shown["commands"]["rank"]))
        assert (answer["model_version"], len(answer["items"])) == ("1", 5)
        check_shop(page, shown["shop_url"], shell(shown["commands"]["key"]).strip())
        check_rotation(cli, settings)
        assert shell(shown["commands"]["down"]).startswith("stopped")
        assert Roster.read(settings.home) == Roster()
    finally:
        down(settings.home)


@pytest.mark.slow
def test_without_java_the_demo_runs_embedded_but_fails_under_ci(cli, log, monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.setenv("CI", "true")
    assert "need Java 25" in cli("demo", log[0], status=1)
    assert "need Java 25" in cli("up", "--detach", status=1)
    (tmp_path / "items.jsonl").write_text('{"type": "item", "item_id": "a"}')
    assert "no impression to learn from" in cli("demo", tmp_path / "items.jsonl", "--embedded", status=1)
    monkeypatch.delenv("CI")
    shown = cli("demo", log[0])
    assert shown["embedded"]
    check_story(shown, log)
    assert shell(shown["commands"]["rank"]).startswith("model 1")


@pytest.mark.slow
def test_a_wrong_file_is_refused_before_anything_starts(cli, settings, tmp_path):
    (tmp_path / "empty.jsonl").touch()
    assert "no events" in cli("demo", tmp_path / "empty.jsonl", status=1)
    assert not settings.home.exists()


def test_the_simulated_items_have_titles_of_their_own_and_searches_name_them():
    messages = list(map(named, simulate(Scenario(lists=20))))
    titles = {one["item_id"]: one["fields"]["title"] for one in messages if one["type"] == "item"}
    assert len(set(titles.values())) == Scenario().items
    search = next(one for one in messages if "query" in one.get("fields", ()))
    assert all(search["fields"]["query"] in titles[item] for item in search["items"])


def test_the_demo_empties_no_home_but_its_own(tmp_path):
    user = Settings(home=tmp_path / "mine", redis_url="theirs", first_position=0)
    user.home.mkdir()
    (user.home / "demo").write_text("my notes")
    with pytest.raises(UsageError, match="holds other data"):
        fresh_settings(user, user.home, [])
    assert (user.home / "demo").read_text() == "my notes"

    home = tmp_path / "demo"
    own = fresh_settings(user, home, [])
    assert own == Settings(home=home, schedule=own.schedule)
    (home / "old.jsonl").touch()
    with pytest.raises(UsageError, match="move your files"):
        fresh_settings(user, home, [home / "old.jsonl"])
    own = fresh_settings(user, home, [tmp_path / "log.jsonl"])
    assert own == Settings(home=home, schedule=own.schedule, first_position=0)
    assert not (home / "old.jsonl").exists()
