"""Events over HTTP, through a real `web` and Kafka."""

import json
import re
import socket
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import urllib3

from infra.cli import main
from slatewise import clock
from slatewise.events_api import sign_user
from tests.infra.web.site import Web, click
from tests.servers import wait_for
from tests.streaming.mapping import manual
from tests.streaming.mapping.manual import EVENTS

pytestmark = pytest.mark.slow

SHOP = "https://www.shop.example"


@pytest.fixture(scope="module")
def web(kafka, tmp_path_factory):
    with Web(
        tmp_path_factory.mktemp("web"),
        kafka,
        allowed_origins=("https://*.shop.example",),
        mappings={"shop": manual.SHOP},
    ) as role:
        yield role


def of(web, user_id):
    return [event for event in web.stored() if event.get("user_id") == user_id]


def test_the_manual_s_example_gets_the_answer_shown(web):
    page = (Path(__file__).parents[3] / "docs/http.md").read_text()
    body, shown = re.search(r"-d '(.*?)'\n```\n\n```json\n(.*?)\n", page, re.S).groups()
    response = web.post(body)
    assert (response.status, response.data.decode()) == (200, shown)
    assert json.loads(body)[0] in web.stored("catalog")
    [letter] = wait_for(lambda: [one for one in web.stored("dead_letters") if one["origin"] == "http"])
    assert json.loads(letter["event"]) == json.loads(body)[1]


def test_valid_events_reach_their_topics_as_sent_and_the_others_are_named(web):
    shown = click("mixed", type="impression", impression_id="r1", items=["a", "ü"])
    clicked = click("mixed", revenue=float("nan"))
    receipt = web.post([7, shown, click("mixed", item_id=""), clicked, [shown]]).json()
    assert (receipt["accepted"], [one["index"] for one in receipt["refused"]]) == (2, [0, 2, 4])
    assert receipt["refused"][1]["reason"].startswith("item_id: ")
    assert shown in web.stored("impressions") and clicked | {"revenue": None} in web.stored("clicks")
    assert web.post(click("mixed")).json() == {"accepted": 1, "refused": []}
    assert len(of(web, "mixed")) == 3


@pytest.mark.parametrize(
    "body", ["", "{", "[]", "null", "[{}]", "[" * 100_000, b"\xff", b'["\xff"]', '"\\ud800"']
)
def test_a_body_with_no_valid_event_gets_400_with_either_key(web, body):
    for number, key in enumerate([web.secret, web.publishable]):
        response = web.post(body, key, X_Forwarded_For=f"192.0.2.{number}")
        assert (response.status, response.json()["code"]) == (400, 400)


def test_only_the_publishable_key_works_in_the_address(web):
    for key, query in ("", ""), ("wrong", ""), ("ü", ""), ("", f"?key={web.secret}"), ("", "?key=pk_%ff"):
        assert web.post(click("keyless"), key, query).status == 401
    assert not of(web, "keyless")
    assert web.post(click(), "", f"?key={web.publishable}").status == 200


def test_only_allowed_origins_may_send_and_read_the_answer(web):
    response = web.post(click(), web.publishable, Origin=SHOP)
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, SHOP)
    for origin in f"{SHOP}.other.example", "http://www.shop.example", "http://localhost:3000", "null":
        response = web.post(click("elsewhere"), web.publishable, Origin=origin)
        assert response.status == 403 and "Access-Control-Allow-Origin" not in response.headers
    assert not of(web, "elsewhere")
    wait_for(lambda: "null is not in the setting allowed_origins" in str(web.stored("dead_letters")))
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    assert urllib3.request("OPTIONS", web.url, headers=asked | {"Origin": SHOP}).status == 200


def test_a_browser_s_forbidden_event_is_neither_stored_nor_left_for_a_replay(web):
    login = click("ann", type="identify", anonymous_id="visitor-1")
    response = web.post([login, {"type": "user", "user_id": "ann"}], web.publishable)
    assert (response.status, len(response.json()["refused"])) == (403, 2)
    letters = wait_for(lambda: [one for one in web.stored("dead_letters") if "token: " in one["reason"]])
    assert [one.keys() for one in letters] == [{"origin", "reason"}]
    assert web.post(login | {"token": sign_user(web.secret, "ann")}, web.publishable).status == 200
    assert of(web, "ann") == [login]


def test_a_wrong_clock_is_corrected_by_the_time_of_sending(web):
    before, wrong = clock.now(), clock.now() + 400 * clock.DAY
    event = click("hasty", timestamp=wrong - clock.HOUR)
    assert web.post(event, web.publishable).status == 400
    assert web.post(event, web.publishable, "?sent_at=soon").status == 400
    assert web.post(event, web.publishable, f"?sent_at={wrong}").status == 200
    assert before <= of(web, "hasty")[0]["timestamp"] + clock.HOUR <= clock.now()


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(web):
    address = urlsplit(web.url)
    for key, size in (web.secret, 5_000_001), (web.publishable, 256_001):
        with socket.create_connection((address.hostname, address.port), 60) as caller:
            head = f"POST /events HTTP/1.1\r\nHost: web\r\nAuthorization: Bearer {key}\r\n"
            caller.sendall(f"{head}Content-Length: {size}\r\n\r\n".encode())
            assert caller.recv(12) == b"HTTP/1.1 413"
    assert web.post(iter([b" " * 1000] * 257), web.publishable, X_Forwarded_For="192.0.2.8").status == 413
    assert web.post([0] * 1001, web.publishable, X_Forwarded_For="192.0.2.9").status == 413
    assert web.post([0] * 10_001).status == 413


def test_one_address_is_slowed_down_and_no_other_caller(web):
    def post(address, key=web.publishable):
        return web.post([click("flood")] * 1000, key, X_Forwarded_For=address)

    refused = wait_for(lambda: (response := post("2001:db8::1")).status == 429 and response)
    assert int(refused.headers["Retry-After"]) >= 1
    assert post("2001:db8:1::1").status == post("2001:db8::1", web.secret).status == 200


def test_a_body_of_unstated_length_costs_only_what_it_holds(web):
    for _ in range(20):
        body = iter([json.dumps(click()).encode()])
        assert web.post(body, web.publishable, X_Forwarded_For="192.0.2.10").status == 200


def test_many_bodies_of_unstated_length_may_be_on_their_way_at_once(web):
    address, event = urlsplit(web.url), json.dumps(click()).encode()
    head = f"POST /events HTTP/1.1\r\nHost: web\r\nAuthorization: Bearer {web.secret}\r\n"
    with ExitStack() as stack:
        callers = [
            stack.enter_context(socket.create_connection((address.hostname, address.port), 60))
            for _ in range(30)
        ]
        for caller in callers:
            caller.sendall(f"{head}Transfer-Encoding: chunked\r\n\r\n".encode())
        assert web.post(click()).status == 200
        for caller in callers:
            caller.sendall(b"%x\r\n%b\r\n0\r\n\r\n" % (len(event), event))
        assert {caller.recv(12) for caller in callers} == {b"HTTP/1.1 200"}


def test_keys_rotate_while_it_runs(web, capsys):
    def key(*arguments):
        assert main(["key", *arguments, "--home", str(web.settings.home)]) == 0
        return capsys.readouterr().out.strip()

    old, web.secret = web.secret, key("rotate")
    wait_for(lambda: web.post(click()).status == 200)
    assert web.post(click(), old).status == 200
    assert key("revoke") == "revoked: 1"
    wait_for(lambda: web.post(click(), old).status == 401)
    assert web.post(click()).status == web.post(click(), web.publishable).status == 200


def test_the_role_is_light_and_a_console_that_hangs_stalls_no_event(web):
    [role] = web.child.family()
    assert not [one.path for one in role.memory_maps() if re.search("torch|polars|pandas|duckdb", one.path)]
    assert urllib3.request("GET", web.facts["console_url"], timeout=120).status == 200
    assert urllib3.request("GET", web.facts["console_url"] + "shop/").status == 404  # only the demo has one
    [console] = role.children()
    console.suspend()
    assert web.post(click()).status == 200
    console.resume()
    role.terminate()
    wait_for(lambda: web.child.exit_status is not None and not web.child.family())
    assert web.child.exit_status == 0
    web.start()


def test_a_mapping_translates_events_that_come_with_the_secret_key(web):
    late = EVENTS[2] | {"at": "2126-01-01"}
    receipt = web.post([late, *EVENTS], web.secret, "?mapping=shop").json()
    assert (receipt["accepted"], [one["index"] for one in receipt["refused"]]) == (4, [0])
    assert sorted(one["type"] for one in of(web, "c7") + of(web, "41")) == [
        "action",
        "action",
        "identify",
        "impression",
    ]
    [letter] = wait_for(lambda: [one for one in web.stored("dead_letters") if one.get("mapping") == "shop"])
    assert json.loads(letter["event"]) == late
    assert web.post(EVENTS[3], web.secret, "?mapping=shop").json() == {"accepted": 1, "refused": []}
    assert "segment" in web.post(EVENTS, web.secret, "?mapping=shpo").json()["message"]
    assert web.post(EVENTS, web.publishable, "?mapping=shop").status == 403
