"""JSON Schemas of the events and the OpenAPI file, made from the types that validate them.

`python -m slatewise.schemas docs/schemas` writes them.
"""

import sys
from functools import reduce
from importlib.metadata import version
from operator import or_
from pathlib import Path
from typing import Any, get_args

import msgspec

from slatewise.api import RANK_PATH, RankRequest, RankResponse, Refusal
from slatewise.events_api import EVENTS_PATH, MAX_BATCH_EVENTS, EventsRefusal, Receipt
from slatewise.messages import AnswerMessage, Message

_EVENTS = {"event": Message} | {kind.__struct_config__.tag: kind for kind in get_args(Message)}
_JSON = "application/json"
_REFERENCE = "#/components/schemas/{name}"
_TOKEN = {"type": "string", "description": "With the publishable key: your server's signature for this user."}


def documents() -> dict[str, bytes]:
    """The content of each file, by name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schemas = {f"{name}.json": dialect | msgspec.json.schema(kind) for name, kind in _EVENTS.items()}
    return {
        name: msgspec.json.format(msgspec.json.encode(schema)) + b"\n"
        for name, schema in (schemas | {"openapi.json": openapi()}).items()
    }


def openapi() -> dict[str, Any]:
    sent = reduce(or_, (kind for kind in get_args(Message) if kind is not AnswerMessage))
    (event, *_), components = msgspec.json.schema_components(
        (sent, RankRequest, RankResponse, Refusal, Receipt, EventsRefusal), ref_template=_REFERENCE
    )
    for component in components.values():
        for member in component["properties"].values():
            member.pop("default", None)  # a generator would take it that the member is always there
    for name in "Impression", "Click", "Action", "Identify":
        components[f"{name}Message"]["properties"]["token"] = _TOKEN
    ranking = _server("http://127.0.0.1:8080", "`serve`: the start of `rank_url` in `slatewise status`")
    web = _server("http://127.0.0.1:8090", "`web`: the start of `events_url` in `slatewise status`")
    return {
        "openapi": "3.1.0",
        "info": {"title": "Slatewise", "version": version("slatewise")},
        "paths": {
            RANK_PATH: {"servers": [ranking], "post": _rank()},
            EVENTS_PATH: {"servers": [web], "post": _send_events()},
            "/time": {
                "servers": [web],
                "get": _public("getTime", "The server's time, in ms since 1970.", _JSON, "integer"),
            },
            "/tracker.js": {
                "servers": [web],
                "get": _public("getTracker", "The tracker for web pages.", "text/javascript", "string"),
            },
        },
        "components": {
            "schemas": components | {"Event": event},
            "securitySchemes": {
                "key": {"type": "http", "scheme": "bearer", "description": "The secret key."},
                "publishableKey": {"type": "http", "scheme": "bearer"},
                "publishableKeyInQuery": {"type": "apiKey", "in": "query", "name": "key"},
            },
        },
    }


def _rank() -> dict[str, Any]:
    return {
        "operationId": "rank",
        "summary": RankRequest.__doc__,
        "security": [{"key": []}],
        "requestBody": {"content": {_JSON: {"schema": _named("RankRequest")}}},
        "responses": {
            "200": _response("The ranking.", "RankResponse"),
            "401": _response("The key is missing or wrong.", "Refusal"),
            "413": {"description": "The body is larger than the server reads."},
            "4XX": _response("The request is refused, and the message names the field.", "Refusal"),
            "5XX": _response("The server is starting, overloaded or failing.", "Refusal"),
        },
    }


def _send_events() -> dict[str, Any]:
    batch = {"type": "array", "items": _named("Event"), "minItems": 1, "maxItems": MAX_BATCH_EVENTS}
    mapping = _query(
        "mapping",
        "With the secret key: the events are another tool's, and this preset or mapping reads them.",
        {"type": "string", "minLength": 1},
    )
    sent_at = _query(
        "sent_at",
        "With the publishable key: the sender's time in ms since 1970, which corrects its timestamps.",
        {"type": "integer", "minimum": 0},
    )
    retry = {"headers": {"Retry-After": {"description": "Seconds.", "schema": {"type": "integer"}}}}
    return {
        "operationId": "sendEvents",
        "summary": "Store one event or an array of them. A repeat counts once.",
        "security": [{"key": []}, {"publishableKey": []}, {"publishableKeyInQuery": []}],
        "parameters": [mapping, sent_at],
        "requestBody": {
            "required": True,
            "content": {_JSON: {"schema": {"anyOf": [_named("Event"), batch]}}},
        },
        "responses": {
            "200": _response("Kafka has every event but the refused ones.", "Receipt"),
            "401": _response("The key is missing or wrong.", "EventsRefusal"),
            "403": _response(
                "The origin is not allowed, or the key may send none of these.", "EventsRefusal"
            ),
            "429": _response("Too many events from this address: send them again.", "EventsRefusal") | retry,
            "4XX": _response("No event is valid, or the body is too large or too slow.", "EventsRefusal"),
            "503": _response("Kafka is away: send them again.", "EventsRefusal") | retry,
        },
    }


def _public(name: str, what: str, media_type: str, kind: str) -> dict[str, Any]:
    found = {"description": what, "content": {media_type: {"schema": {"type": kind}}}}
    return {"operationId": name, "summary": what, "security": [], "responses": {"200": found}}


def _query(name: str, description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"name": name, "in": "query", "description": description, "schema": schema}


def _server(example: str, description: str) -> dict[str, Any]:
    return {"url": "{address}", "description": description, "variables": {"address": {"default": example}}}


def _response(description: str, name: str) -> dict[str, Any]:
    return {"description": description, "content": {_JSON: {"schema": _named(name)}}}


def _named(name: str) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(name=name)}


if __name__ == "__main__":
    for name, content in documents().items():
        (Path(sys.argv[1]) / name).write_bytes(content)
