from urllib.parse import urlencode

import pytest

from infra.web.console import create_app, sign_in
from slatewise import clock
from slatewise.key import KeyStore, publishable_key
from tests.servers import wait_for

OPEN = {"/sign-in", "/sign-out", "/console.css", "/console.js"}


def submit(console, key, to="/users"):
    return console.request("POST", f"/sign-in?{urlencode({'to': to})}", body=urlencode({"key": key}))


def cookie_of(response):
    return {"Cookie": response.headers["set-cookie"].partition(";")[0]}


def opens(console, headers):
    return console.request("GET", "/users", headers=headers).status == 200


def test_no_page_opens_without_a_secret_key(console, settings):
    public = publishable_key(settings)
    paths = create_app(settings).openapi()["paths"].keys() - OPEN
    assert len(paths) == 9
    for path in paths:
        for headers in {}, {"Authorization": f"Bearer {public}"}:
            response = console.request("GET", path, headers=headers)
            assert (response.status, response.headers["location"][:12]) == (303, "/sign-in?to=")
    for key in public, "", "é", console.key[:-1]:
        refused = submit(console, key)
        assert (refused.status, refused.headers.get("set-cookie")) == (401, None)
    assert submit(console, "k" * 5000).status == 413


def test_the_cookie_holds_no_key_and_ends_with_its_key(console, settings):
    response, keys = submit(console, f" {console.key}\n"), KeyStore(settings)
    assert console.key not in response.headers["set-cookie"] and "HttpOnly" in response.headers["set-cookie"]
    keys.rotate()
    newer = wait_for(lambda: (tried := submit(console, keys.newest())).status == 303 and cookie_of(tried))
    assert opens(console, cookie_of(response))
    keys.revoke()
    wait_for(lambda: not opens(console, cookie_of(response)))
    assert opens(console, newer)


def test_an_expired_or_changed_cookie_opens_nothing(console, monkeypatch):
    good = cookie_of(submit(console, console.key))["Cookie"]
    assert opens(console, {"Cookie": good})
    assert not any(opens(console, {"Cookie": good.replace("=", start)}) for start in ("=9", "=é", "=."))
    monkeypatch.setattr(sign_in, "SESSION", -clock.SECOND)
    assert not opens(console, cookie_of(submit(console, console.key)))


@pytest.mark.parametrize(
    ("to", "reached"),
    [("/user?id=a%2Fb", "/user?id=a%2Fb"), ("//shop.test", "/shop.test"), ("/\\shop.test", "/%5Cshop.test")],
)
def test_signing_in_leads_back_to_a_page_of_the_console(console, to, reached):
    assert submit(console, console.key, to).headers["location"] == reached
