"""The console of a real `web` role, in Chromium."""

from urllib.parse import urlencode

import psutil
import pytest
from playwright.sync_api import expect

from feature_repo.forget import forget
from slatewise import clock
from slatewise.key import KeyStore
from tests.infra.web.site import Web, click
from tests.serving.homes import feed, item, visit

pytestmark = pytest.mark.slow

USER, ITEM = "ann/../?x=<i>&y=#z", 'a/b "c" <u>' + "w" * 150
TITLE = '<img src="x"><b>Lamp</b> {{ 1 + 1 }}'


@pytest.fixture(scope="module")
def web(kafka, tmp_path_factory):
    with Web(tmp_path_factory.mktemp("console"), kafka) as role:
        yield role


def sign_in(page, web, path):
    page.goto(web.facts["console_url"] + path)
    page.get_by_label("Secret key").fill(KeyStore(web.settings).newest())
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def test_text_stays_text_and_every_page_fits_a_phone(web, page):
    url, fetched = web.facts["console_url"], []
    record = item(ITEM, title=TITLE, image="javascript:void(0)")
    feed(web.settings, record, *visit(USER, "<s>", clock.now(), ["left", ITEM, "right"], [ITEM]))
    page.on("request", lambda request: fetched.append(request.url))
    page.set_viewport_size({"width": 375, "height": 700})
    sign_in(page, web, "users")
    page.get_by_role("link", name=USER).click()
    expect(page.locator(".shelf bdi")).to_have_text(["left", TITLE, "right"])
    page.locator(".clicked a").click()
    expect(page.locator("h1 bdi")).to_have_text([ITEM, TITLE])
    ids = [f"{path}?{urlencode({key: USER})}" for path, key in [("user", "id"), ("rank", "user_id")]]
    for path in page.url.removeprefix(url), *ids, "users", "items", "models", "events", "":
        assert page.goto(url + path).ok
        assert page.locator("img, i, u, s").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
    assert all(one.startswith(url) for one in fetched)
    [console] = psutil.Process(web.child.pid).children()
    assert not [one.path for one in console.memory_maps() if "torch" in one.path]
    page.get_by_role("button", name="Sign out").click()
    page.goto(url)
    expect(page.get_by_label("Secret key")).to_be_visible()


def test_events_appear_as_they_arrive_and_go_with_their_user_and_the_page_with_its_key(web, page):
    sign_in(page, web, "events")
    web.post([click("bob"), click("cy"), click("bob", timestamp="<i>noon"), click("cy", item_id=None)])
    taken, refused = page.locator(".event:not(.bad)"), page.locator(".event.bad")
    expect(taken).to_have_count(2)
    expect(refused).to_have_count(2)
    expect(refused.locator("summary", has_text="timestamp: '<i>noon'")).to_have_count(1)
    forget(web.settings, "bob")
    page.reload()
    assert "bob" not in page.content()
    expect(taken).to_contain_text(["cy on a"])
    expect(refused).to_contain_text(["item_id"])
    assert "bob" not in page.content()
    web.post(item("lamp", available=False))
    expect(taken.first).to_contain_text("lamp is unavailable")
    KeyStore(web.settings).rotate()
    KeyStore(web.settings).revoke()
    expect(page.get_by_label("Secret key")).to_be_visible()
