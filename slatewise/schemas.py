"""JSON Schemas of the events and the OpenAPI file, made from the types that validate them.

`python -m slatewise.schemas docs/schemas` writes them.
"""

import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

import msgspec

from slatewise.api import RANK_PATH, RankRequest, RankResponse, Refusal
from slatewise.messages import Message

_EVENTS = {"event": Message} | {kind.__struct_config__.tag: kind for kind in get_args(Message)}


def documents() -> dict[str, bytes]:
    """The content of each file, by name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schemas = {f"{name}.json": dialect | msgspec.json.schema(kind) for name, kind in _EVENTS.items()}
    return {
        name: msgspec.json.format(msgspec.json.encode(schema)) + b"\n"
        for name, schema in (schemas | {"openapi.json": openapi()}).items()
    }


def openapi() -> dict[str, Any]:
    schemas, components = msgspec.json.schema_components(
        (RankRequest, RankResponse, Refusal), ref_template="#/components/schemas/{name}"
    )
    request, ranking, refusal = ({"content": {"application/json": {"schema": schema}}} for schema in schemas)
    operation = {
        "operationId": "rank",
        "summary": RankRequest.__doc__,
        "requestBody": request,
        "responses": {
            "200": {"description": "The ranking.", **ranking},
            "401": {"description": "The key is missing or wrong.", **refusal},
            "4XX": {"description": "The request is refused, and the message names the field.", **refusal},
            "5XX": {"description": "The server is starting, overloaded or failing.", **refusal},
        },
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Slatewise", "version": version("slatewise")},
        "paths": {RANK_PATH: {"post": operation}},
        "security": [{"key": []}],
        "components": {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


if __name__ == "__main__":
    for name, content in documents().items():
        (Path(sys.argv[1]) / name).write_bytes(content)
