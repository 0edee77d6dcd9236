import json
from pathlib import Path

from jsonschema import Draft202012Validator

from infra.web.app import create_app
from slatewise.api import RANK_PATH
from slatewise.schemas import documents, openapi
from tests.conftest import INPUTS


def test_the_committed_files_are_current():
    folder = Path(__file__).parents[2] / "docs" / "schemas"
    committed = {file.name: file.read_bytes() for file in folder.iterdir()}
    assert committed == documents(), "run: python -m slatewise.schemas docs/schemas"


def test_the_openapi_file_has_every_public_route(settings):
    routes = {route.path for route in create_app(settings, None, None).routes}
    assert openapi()["paths"].keys() == routes | {RANK_PATH}


def test_the_event_schema_accepts_events_and_refuses_an_empty_list():
    schema = json.loads(documents()["event.json"])
    Draft202012Validator.check_schema(schema)
    events = [json.loads(line) for line in (INPUTS / "awkward.jsonl").read_bytes().splitlines()[:-1] if line]
    refused = [event for event in events if not Draft202012Validator(schema).is_valid(event)]
    assert [event["items"] for event in refused] == [[]]
