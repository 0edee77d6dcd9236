"""What a stranger can do with the key in a page."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from infra.web.limits import MAX_WAITING_BYTES, MemoryLimit, RateLimit, Refused, origin_pattern
from infra.web.publishable import Forbidden, admit
from slatewise import clock
from slatewise.events_api import sign_user
from slatewise.key import Keys, KeyStore, publishable_key
from tests.infra.web.site import click
from tests.servers import program


@pytest.fixture
def keys(settings):
    KeyStore(settings).newest()
    KeyStore(settings).rotate()
    return Keys(settings)


def admitted(event, settings, keys):
    return json.loads(admit(json.dumps(event).encode(), settings, keys, clock.now(), skew=0))


def login(**more):
    return click("ann", type="identify", anonymous_id="visitor-1") | more


@pytest.mark.parametrize(
    "event, field",
    [
        (click(type="item", available=False), "type"),
        (click(type="user"), "type"),
        (click(type="answer", impression_id="r", candidates=["a"]), "type"),
        (click(revenue=1000.01), "revenue"),
        (click(type="action", action="purchase", revenue="-1"), "revenue"),
        (click(timestamp=clock.now() - 8 * clock.DAY), "timestamp"),
    ],
)
def test_it_changes_no_record_and_no_old_day_and_bounds_revenue(event, field, settings, keys):
    with pytest.raises(Forbidden, match=f"^{field}: "):
        admitted(event, settings, keys)


def test_revenue_can_be_left_to_the_server(settings, keys):
    assert admitted(click(revenue=1000), settings, keys)["revenue"] == 1000
    with pytest.raises(Forbidden):
        admitted(click(revenue=0.01), replace(settings, max_publishable_revenue=0), keys)


def test_a_login_needs_a_live_token_for_that_user_and_a_visitor_s_id(settings, keys):
    event = login()
    for key in keys.secret:
        good = sign_user(key, "ann")
        assert admitted(event | {"token": good}, settings, keys) == event
    expires, signature = good.split(".")
    wrong = [
        None,
        "",
        7,
        ["x"],
        "ü",
        "²",
        "9" * 5000,
        f"{int(expires) + 1}.{signature}",
        sign_user(key, "bob"),
    ]
    for token in *wrong, sign_user(key, "ann", seconds=-1), sign_user(publishable_key(settings), "ann"):
        with pytest.raises(Forbidden, match=r"^token: "):
            admitted(login(token=token), settings, keys)
    with pytest.raises(Forbidden, match=r"^anonymous_id: "):
        admitted(login(token=good, anonymous_id="bob"), settings, keys)


def test_with_require_tokens_nobody_writes_to_another_s_account(settings, keys):
    strict, token = replace(settings, require_tokens=True), sign_user(keys.secret[0], 7)
    assert admitted(click("visitor-1"), strict, keys) and admitted(click(7, token=token), strict, keys)
    for event in click("bob"), click("bob", token=token):
        with pytest.raises(Forbidden, match=r"^token: "):
            admitted(event, strict, keys)


def test_the_manual_s_javascript_signs_a_token(settings, keys):
    code = re.search(r"```js\n(.*?)```", (Path(__file__).parents[3] / "docs/http.md").read_text(), re.S)[1]
    given = f"const secretKey = '{keys.secret[-1]}', userId = 'zoë';"
    command = [program("node"), "--input-type=module", "-e", f"{given}{code} console.log(token)"]
    token = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    assert admitted(login(user_id="zoë", token=token), settings, keys)["user_id"] == "zoë"


def test_by_default_only_local_pages_may_send(settings):
    origins = ["http://localhost:3000", "http://127.0.0.1", "http://localhost.shop.example", "null"]
    assert list(filter(origin_pattern(settings).match, origins)) == origins[:2]
    assert all(map(origin_pattern(replace(settings, allowed_origins=("*",))).match, origins))


def test_the_rate_refills_and_an_ipv6_network_is_one_address(monkeypatch):
    monkeypatch.setattr("infra.web.limits.time", type("Clock", (), {"monotonic": lambda: now}))
    now, rate = 50, RateLimit(100)
    rate.spend("2001:db8::1", 1250)
    with pytest.raises(Refused) as refusal:
        rate.check("2001:db8::2")
    rate.check("2001:db8:0:1::1")
    now += refusal.value.retry_seconds
    rate.check("2001:db8::1")
    assert now == 53


def test_memory_is_bounded_and_given_back():
    memory = MemoryLimit()
    for _ in range(2):
        with memory.holding() as hold, memory.holding() as other:
            hold(MAX_WAITING_BYTES - 1)
            hold(1)
            with pytest.raises(Refused):
                other(1)
