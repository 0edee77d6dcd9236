"""Requests to a running server."""

import json
from pathlib import Path

import jsonschema
import urllib3

from slatewise.api import RANK_PATH

ITEMS = [f"i{number}" for number in range(30)]
OPENAPI = json.loads((Path(__file__).parents[2] / "docs/schemas/openapi.json").read_text())


def post(url, key, body, content_type="application/json"):
    """The status and the answer, which must be what the OpenAPI file describes."""
    headers = {"content-type": content_type} | ({"authorization": key} if key else {})
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    response = urllib3.request("POST", url, body=raw, headers=headers, timeout=120, retries=False)
    described = OPENAPI["paths"][RANK_PATH]["post"]["responses"]
    content = (described.get(str(response.status)) or described["4XX"])["content"]
    schema = content[response.headers["content-type"]]["schema"]
    jsonschema.validate(response.json(), schema | {"components": OPENAPI["components"]})
    return response.status, response.json()
