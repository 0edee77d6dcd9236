"""The tracker in Chromium, on a site of another origin than a real `web`."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import urllib3

from slatewise import clock
from slatewise.events_api import sign_user
from tests.infra.web.site import Web
from tests.servers import wait_for

pytestmark = pytest.mark.slow

# The window is 700 pixels high, so it shows two items and a third of the next.
STYLE = "<style>* { margin: 0; padding: 0 } li, li > a { display: block; height: 300px }</style>"
NEVER_TOLD_THE_TIME = """
    const send = fetch;
    fetch = (url, options) => (`${url}`.endsWith("/time") ? new Promise(() => {}) : send(url, options));
"""


@pytest.fixture(scope="module")
def web(kafka, tmp_path_factory):
    with Web(tmp_path_factory.mktemp("web"), kafka, require_tokens=True, publishable_rate=10_000) as role:
        yield role


class Site:
    """Serves `html` at `/`, and an empty page with the tracker elsewhere."""

    def __init__(self, web, page):
        self.web, self.page, self.html, self.attributes = web, page, "", ""
        self.before = len(web.stored())
        site = self

        class Pages(BaseHTTPRequestHandler):
            def do_GET(self):
                source = site.web.url.replace("/events", "/tracker.js")
                tag = f'<script src="{source}" data-key="{site.web.publishable}" {site.attributes}></script>'
                self.send_response(200)
                self.send_header("Content-Type", "text/html; charset=utf-8")
                self.end_headers()
                self.wfile.write(f"<!doctype html>{STYLE}{tag}{site.html * (self.path == '/')}".encode())

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Pages)
        self.url = f"http://127.0.0.1:{self.server.server_port}/"

    def open(self, html, attributes=""):
        self.html, self.attributes = html, attributes
        self.page.goto(self.url)

    def events(self, kind, until=bool):
        """This test's distinct events of a type, once they meet the condition."""

        def read():
            self.page.wait_for_timeout(20)  # lets Playwright run the test's routes
            distinct = {json.dumps(one): one for one in self.web.stored()[self.before :]}
            found = [one for one in distinct.values() if one["type"] == kind]
            return [found] if until(found) else None

        return wait_for(read)[0]

    def lists(self, last):
        """Each list's items with their positions, once the item `last` is among them."""
        found = {}
        for event in self.events("impression", lambda events: f"'item_id': '{last}'" in str(events)):
            shown = [(item["position"], item["item_id"]) for item in event["items"]]
            found[event["impression_id"]] = sorted(found.get(event["impression_id"], []) + shown)
        return found

    def stores(self):
        return self.page.context.cookies(), self.page.evaluate("localStorage.length + sessionStorage.length")


@pytest.fixture
def site(web, page):
    site = Site(web, page)
    threading.Thread(target=site.server.serve_forever, args=[0.01]).start()
    yield site
    page.context.set_offline(True)  # so that nothing that it sends as it closes reaches the next test
    site.server.shutdown()
    site.server.server_close()


def items(ids, inside=""):
    return "".join(f'<li id="{one}" data-sw-item="{one}">{inside}</li>' for one in ids)


def shelf(ids, attributes="", inside=""):
    return f'<ol data-sw-list="home" {attributes}>{items(ids, inside)}</ol>'


def test_it_is_served_in_under_5_kb(web):
    url = web.url.replace("/events", "/tracker.js")
    response = urllib3.request("GET", url, headers={"Accept-Encoding": "gzip"})
    assert int(response.headers["Content-Length"]) < 5000
    assert response.data == urllib3.request("GET", url).data


def test_the_manual_s_page_reports_its_list_click_and_action(site, page):
    manual = (Path(__file__).parents[3] / "docs/tracker.md").read_text()
    page.route("**/products/*", lambda route: route.fulfill(status=204))
    site.open(re.search(r"```html\n<script.*?</script>(.*?)```", manual, re.S)[1])
    page.click("text=Add to cart")
    page.get_by_text("Wool coat").click(no_wait_after=True)
    [click], [action] = site.events("click"), site.events("action")
    assert site.lists("boots") == {"5c0e": [(1, "coat"), (2, "boots")]}
    shown = site.events("impression")[0]
    assert (shown["surface"], shown["model_version"]) == ("home", "7")
    assert (click["item_id"], action["item_id"], action["action"]) == ("coat", "boots", "cart")
    assert {(one["user_id"], one["impression_id"]) for one in (click, action)} == {(shown["user_id"], "5c0e")}


def test_only_what_stays_in_view_is_reported_and_only_once(site, page):
    veiled = '<p data-sw-list="menu" style="position: fixed; opacity: 0"><b data-sw-item="veiled">v</b></p>'
    page.clock.install()
    site.open(veiled + shelf("abcdefghij", 'data-sw-impression="r"'))
    assert site.lists("b") == {"r": [(1, "a"), (2, "b")]}
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))
    for top in 1200, 0, 2400:
        page.evaluate(f"scrollTo(0, {top})")
        page.screenshot(clip={"x": 0, "y": 0, "width": 1, "height": 1})  # waits for a frame
        page.clock.run_for(249)  # under half the time that counts
    page.clock.resume()
    assert site.lists("j") == {"r": [(1, "a"), (2, "b"), (9, "i"), (10, "j")]}


def test_an_item_taller_than_the_window_counts_and_brings_its_fields(site):
    item = """<li data-sw-item="ü &lt;" data-sw-fields='{"price": 5}' style="height: 3000px">"""
    site.open(
        f"""<ol data-sw-list="feed" data-sw-ordered="false" data-sw-fields='{{"q": "x"}}'>{item}</ol>"""
    )
    [shown] = site.events("impression")
    assert shown["items"] == [{"item_id": "ü <", "position": 1, "fields": {"price": 5}}]
    assert (shown["ordered"], shown["fields"]) == (False, {"q": "x"})


def test_of_a_tall_carousel_only_the_slide_on_screen_counts(site, page):
    style = "<style>ol { display: flex; overflow: hidden } li { flex: 0 0 95%; height: 600px }</style>"
    site.open(style + shelf("abc", 'data-sw-impression="r"'))
    assert site.lists("a") == {"r": [(1, "a")]}
    page.evaluate("c.scrollIntoView()")
    assert site.lists("c") == {"r": [(1, "a"), (3, "c")]}


def test_a_list_inside_another_is_its_own_and_a_placeholder_is_no_item(site):
    inner = '<p data-sw-list="rail"><b data-sw-item="">…</b><b data-sw-item="x">x</b></p>'
    site.open(f'<div data-sw-list="feed" data-sw-impression="r" data-sw-model="7">{inner}{items("a")}</div>')
    found = site.events("impression", lambda events: len(events) == 2)
    assert {
        one["surface"]: (one["impression_id"] == "r", one.get("model_version"), one["items"]) for one in found
    } == {
        "feed": (True, "7", [{"item_id": "a", "position": 1}]),
        "rail": (False, None, [{"item_id": "x", "position": 1}]),
    }


def test_positions_count_from_where_the_setting_says(site, page, kafka, tmp_path):
    numbered = '<p data-sw-list="n"><b data-sw-item="x" data-sw-position="0">x</b></p>'
    with page.expect_console_message(lambda message: "positions count from 1" in message.text):
        site.open(numbered)
    with Web(tmp_path, kafka, first_position=0) as site.web:
        site.before = 0
        site.open(numbered + shelf("ab"))
        site.lists("x")
        assert sorted(site.lists("b").values()) == [[(0, "a"), (1, "b")], [(0, "x")]]


def test_an_endless_list_stays_one_while_its_top_is_recycled(site, page):
    site.open(shelf("ab"))
    site.lists("b")
    grow = "html => { const ol = document.querySelector('ol'); ol.firstChild.remove(); ol.innerHTML += html }"
    for item in "cd":
        page.evaluate(grow, items(item))
        found = site.lists(item)
    assert list(found.values()) == [[(1, "a"), (2, "b"), (3, "c"), (4, "d")]]


def test_single_page_navigation_begins_new_lists_in_reused_elements(site, page):
    site.open(shelf("ab"))
    site.lists("b")
    page.evaluate("history.pushState({}, '', '/next'); b.dataset.swItem = 'c'")
    site.lists("c")
    page.evaluate("html => document.body.innerHTML = html", shelf("d", 'data-sw-impression="r1"'))
    site.lists("d")
    page.evaluate("document.querySelector('ol').dataset.swImpression = 'r2'")
    site.events("impression", lambda events: "'r2'" in str(events))
    found = site.lists("d")
    assert list(found.values()) == [[(1, "a"), (2, "b")], [(1, "a"), (2, "c")], [(1, "d")], [(1, "d")]]


def test_a_click_in_the_frame_after_a_list_appears_has_its_neighbours(site, page):
    page.add_init_script("setInterval = () => {}")  # the tracker's next tick is still to come
    site.open("<main></main>")
    page.evaluate(
        """async (html) => {
            document.querySelector("main").innerHTML = html;
            for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
            document.querySelector("#b").click();
        }""",
        shelf("abcd"),
    )
    assert list(site.lists("b").values()) == [[(1, "a"), (2, "b")]]


@pytest.mark.parametrize("told_the_time", [True, False])
def test_a_click_that_unloads_the_page_arrives_once_with_its_list(site, page, told_the_time):
    if not told_the_time:
        page.add_init_script(NEVER_TOLD_THE_TIME)
    site.open(shelf("ab", inside='<a href="/away" onclick="event.stopPropagation()">go</a>'))
    if told_the_time:
        site.lists("b")
    # With its six connections to `web` taken, the browser still holds the click when the page goes.
    [role] = site.web.child.family()
    role.suspend()
    try:
        hold = "url => { for (const n of '123456') fetch(url + n, {keepalive: true, credentials: 'omit'}) }"
        page.evaluate(hold, site.web.url.replace("/events", "/time?"))
        page.evaluate("document.querySelector('#b a').click()")
        page.wait_for_url("**/away", wait_until="commit")
        page.wait_for_timeout(200)
    finally:
        role.resume()
    site.events("click")
    page.evaluate("slatewise.action('like', 'a'); location = '/further'")  # any repeat is sent before this
    site.events("action")
    [click] = site.events("click")
    assert click["item_id"] == "b" and (2, "b") in site.lists("b")[click["impression_id"]]


@pytest.mark.parametrize("days, told_the_time", [(400, True), (-400, True), (400, False)])
def test_a_wrong_clock_does_not_show(site, page, days, told_the_time):
    page.add_init_script(f"const now = Date.now; Date.now = () => now() + {days} * 864e5")
    if not told_the_time:
        page.route("**/time", lambda route: route.abort())
    before = clock.now()
    site.open(shelf("a"))
    if told_the_time:
        site.lists("a")
    page.click("#a")
    page.goto(site.url + "away")
    for event in *site.events("click"), *site.events("impression"):
        assert before - clock.MINUTE < clock.parse_time(event["timestamp"]) <= clock.now()


def test_events_wait_while_offline_and_a_lost_answer_repeats_the_same_event(site, page):
    site.open(shelf("ab"))
    site.lists("b")
    page.context.set_offline(True)
    page.click("#a")
    assert page.evaluate("slatewise.flush()") is False
    page.context.set_offline(False)
    assert [one["item_id"] for one in site.events("click")] == ["a"]

    page.route("**/events?*", lambda route: route.fetch() and route.abort(), times=1)
    assert page.evaluate("slatewise.action('purchase', 'a', {revenue: 9.5})") is False
    wait_for(lambda: page.evaluate("slatewise.flush()"))
    [bought] = site.events("action")
    assert bought["revenue"] == 9.5 and site.web.stored("clicks").count(bought) == 2


def test_an_action_before_the_time_is_known_has_one_time_however_often_it_is_sent(site, page):
    page.route("**/events?*", lambda route: route.fetch() and route.abort(), times=1)
    site.open("<script>slatewise.action('view', 'a')</script>")
    wait_for(lambda: page.evaluate("slatewise.flush()"))
    [viewed] = site.events("action")
    assert site.web.stored("clicks").count(viewed) == 2


def test_nothing_is_stored_without_consent_and_all_is_removed_with_it(site, page):
    def visitor_after_an_offline_click():
        site.open(shelf("a"))
        page.route("**/events?*", lambda route: route.abort())
        page.click("#a")
        assert page.evaluate("slatewise.flush()") is False
        visitor = page.evaluate("slatewise.userId()")
        page.evaluate("dispatchEvent(new Event('pagehide'))")
        return visitor

    first = visitor_after_an_offline_click()
    assert site.stores() == ([], 0)
    assert visitor_after_an_offline_click() != first

    page.evaluate("slatewise.consent(true)")
    visitor = page.evaluate("slatewise.userId()")
    assert visitor_after_an_offline_click() == visitor
    [cookie], saved = site.stores()
    assert (cookie["name"], cookie["value"], saved) == ("slatewise_visitor", visitor, 1)
    page.evaluate("slatewise.consent(false)")
    assert site.stores() == ([], 0) and page.evaluate("slatewise.userId()") != visitor


def test_with_consent_the_next_page_sends_what_was_left(site, page):
    site.open(shelf("a"), "data-consent")
    site.lists("a")
    page.context.set_offline(True)
    page.click("#a")
    page.goto("about:blank")
    page.context.set_offline(False)
    site.open("")
    assert [one["item_id"] for one in site.events("click")] == ["a"]
    assert site.stores()[1] == 0


def test_a_login_links_the_visitor_and_a_logout_starts_another(site, page):
    site.open(shelf("a"))
    site.lists("a")
    visitor, token = page.evaluate("slatewise.userId()"), sign_user(site.web.secret, "ann")
    page.evaluate("token => slatewise.identify('ann', token) || slatewise.action('like', 'a')", token)
    page.click("#a")
    page.evaluate("slatewise.reset() || slatewise.action('like', 'b')")
    [login], [click] = site.events("identify"), site.events("click")
    assert (login["user_id"], login["anonymous_id"], click["user_id"]) == ("ann", visitor, visitor)
    likes = {one["item_id"]: one["user_id"] for one in site.events("action", lambda found: len(found) == 2)}
    assert likes["a"] == "ann" and likes["b"] not in ("ann", visitor)
    page.click("#a")
    assert site.events("click", lambda found: len(found) == 2)[1]["user_id"] == likes["b"]

    site.open(shelf("z"), f'data-user="ann" data-token="{token}"')
    site.lists("z")
    assert site.events("impression")[-1]["user_id"] == "ann" and len(site.events("identify")) == 1


def test_a_refusal_is_shown_to_the_developer_and_not_sent_again(site, page):
    site.open("", 'data-user="ann" data-token="1.forged"')
    with page.expect_console_message(lambda message: "token: not signed" in message.text):
        assert page.evaluate("slatewise.action('like', 'a')") is True
