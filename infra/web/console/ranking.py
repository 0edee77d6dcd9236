"""Try a ranking: a form for a request, and the server's answer with the reasons for each item."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import urllib3
from fastapi import APIRouter, Request, Response

from infra.web.console.cards import read_cards
from infra.web.console.home import Home, ThisHome
from infra.web.console.pages import page
from infra.web.console.users import recent_users
from slatewise.api import PROBE_HEADER, InvalidRequest, RankResponse, Refusal
from slatewise.errors import SlatewiseError
from slatewise.events import CLICK
from slatewise.heartbeat import read_heartbeats

ANSWER_SECONDS = 5
MAX_K = 100


class Rule(NamedTuple):
    """A key of the request whose value is typed as JSON."""

    key: str
    label: str
    example: str


RULES = (
    Rule("filter", "Filter", '{"price": {"max": 50}}'),
    Rule("hide", "Hide", '{"purchase": "30d"}'),
    Rule("limit_per", "Limit per", '{"brand": 2}'),
    Rule("pin", "Pin", '{"i7": 3}'),
    Rule("boost", "Boost", '[{"filter": {"brand": "x"}, "by": 2}]'),
    Rule("fields", "Request fields", '{"device": "phone"}'),
)

router = APIRouter()


@router.get("/rank")
def rank(request: Request, home: ThisHome) -> Response:
    form = {name: text for name, text in request.query_params.items() if text.strip()}
    body, answer, problem = {}, None, ""
    try:
        body = _request(form)
        answer = ask(home, body | {"explain": True, "explore": 0})
    except SlatewiseError as error:
        problem = str(error)
    ranked = answer.items if answer else []
    reasons = [reason for item in ranked for reason in item.explanation or ()]
    named = [item for reason in reasons for item in (reason.item_id, *reason.chosen_over)]
    serving = home.registry.deployment().serving
    return page(
        request,
        "ranking.html",
        form=form,
        rules=RULES,
        users=recent_users(home.settings),
        goals=[CLICK, *(home.registry.facts(serving).get("goals", ()) if serving else ())],
        body=body,
        sent=msgspec.json.encode(body).decode(),
        answer=answer,
        problem=problem,
        cards=read_cards(home.settings, [*(item.item_id for item in ranked), *named]),
    )


def ask(home: Home, body: Mapping[str, Any]) -> RankResponse:
    """Ask the running server, as a probe: it neither records the answer nor counts it as traffic."""
    beats = (beat for beat in read_heartbeats(home.settings) if beat.running)
    if not (url := next((beat.facts["rank_url"] for beat in beats if "rank_url" in beat.facts), None)):
        raise SlatewiseError("The ranking server is not running. `slatewise up` starts it.")
    headers = {"Authorization": f"Bearer {home.keys.secret[0]}", PROBE_HEADER: "1"}
    try:
        response = urllib3.request(
            "POST", url, json=body, headers=headers, timeout=ANSWER_SECONDS, retries=False
        )
        if response.status == 200:
            return msgspec.json.decode(response.data, type=RankResponse)
        raise SlatewiseError(msgspec.json.decode(response.data, type=Refusal).message)
    except (urllib3.exceptions.HTTPError, msgspec.DecodeError) as error:
        raise SlatewiseError(f"The ranking server gave no answer: {error}") from None


def _request(form: Mapping[str, str]) -> dict[str, Any]:
    body: dict[str, Any] = {
        key: form[key] for key in ("user_id", "query", "surface", "objective") if key in form
    }
    for key in "items", "similar_to":
        if text := form.get(key):
            body[key] = _json(key, text) if text.startswith("[") else [one.strip() for one in text.split(",")]
    if body.get("objective", "").startswith("{"):
        body["objective"] = _json("objective", body["objective"])
    body |= {key: _json(key, form[key]) for key in ("k", *(rule.key for rule in RULES)) if key in form}
    if isinstance(k := body.get("k", len(body.get("items", ()))), int) and k > MAX_K:
        raise InvalidRequest(f"k: the console shows at most {MAX_K} items")
    return body


def _json(key: str, text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidRequest(f"{key}: {error}") from None
