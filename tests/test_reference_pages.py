"""The examples of the reference pages, run as printed but in this process."""

import json
import re
import shlex
from pathlib import Path

import duckdb
import polars as pl
import pytest

from feature_repo.items.counting import fingerprint
from infra.cli import build_parser, main
from serving.scorer import Scorer
from slatewise.api import parse_request
from slatewise.settings import load_settings
from tests.test_docs import ROOT, blocks, read

PAGES = ["api", "commands", "files", "nightly", "operations", "scaling", "simulator", "storage", "stream"]


def calls(script):
    lines = re.findall(r"^(?:\w+=\S+ )?slatewise (.*)", script, re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(script):
        capsys.readouterr()
        assert {main(arguments) for arguments in calls(script)} == {0}
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("page", PAGES)
def test_each_command_would_be_accepted(page):
    found = calls("".join(blocks(page, "sh")))
    assert found and all(build_parser().parse_args(arguments).run for arguments in found)


@pytest.mark.parametrize("page", ["api", "settings", "stream"])
def test_the_settings_load(page):
    defaults = load_settings()
    Path("slatewise.toml").write_text(blocks(page, "toml")[0])
    assert load_settings() != defaults


def test_the_events_give_the_account_a_click_and_a_purchase(run):
    Path("events.jsonl").write_text(blocks("events", "json")[0])
    assert "1 of the 1 clicks in the files joined" in run("slatewise import events.jsonl")
    user = json.loads(run("slatewise user u1 --json"))
    assert [one["context"] for one in user["clicks"]] == [[{"item_id": "a", "position": 1}]]
    assert [(one["action"], one["revenue"]) for one in user["actions"]] == [("purchase", 89.5)]


def test_the_table_is_checked_and_then_loaded(run):
    Path("displays.csv").write_text(blocks("files", "csv")[0])
    checked, loaded = run(blocks("files", "sh")[0]).split("Nothing was written.")
    assert all("impressions: 1\nclicks: 1\n" in report for report in (checked, loaded))


def test_simulated_traffic_is_loaded_and_ranked_for(run):
    assert run(blocks("simulator", "sh")[0]).count("impressions: 5") == 2
    assert re.search(r'\n +3 .* i\d+.*\n{"user_id":"u1"', run(blocks("commands", "sh")[0]))

    request = re.search(r"-d '(.*)'", blocks("api", "sh")[0])[1]
    response = Scorer(load_settings()).rank(parse_request(request.encode()))
    assert {item.item_id for item in response.items} == {"a", "b"}

    run(blocks("scaling", "sh")[1])
    assert pl.read_parquet("top.parquet")["rank"].max() == 20


def test_the_query_finds_the_user_whom_a_report_names():
    db = duckdb.connect()
    db.register("impressions", pl.DataFrame({"user_id": ["bot", "ann"]}))
    query = re.sub(r"'\w{8}'", repr(fingerprint("bot")), blocks("counts", "sql")[0])
    assert db.sql(query).fetchall() == [("bot",)]


def test_the_architecture_names_only_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/.]*)`", read("architecture.md"))
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []
