import copy
import csv
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch

from feature_repo.users.ingest import Ingest
from serving.scorer import Scorer
from slatewise import clock
from slatewise.api import Candidate, RankRequest
from slatewise.messages import parse
from slatewise.registry import Registry
from streaming.simulator import simulate
from tests.servers import wait_for
from tests.trained import CUT, SCENARIO
from training import candidate, learn
from training.prepare import prepare
from training.runs import Run

pytestmark = pytest.mark.slow
SMALL = replace(SCENARIO, lists=400, users=40, items=50)


@pytest.fixture
def copied(trained, settings):
    shutil.copytree(trained.home, settings.home)
    (settings.home / "slatewise.toml").write_text("denoise_strength = 0")
    return msgspec.structs.replace(settings, denoise_strength=0.0)


def load(settings, messages):
    Ingest(settings).write([parse(msgspec.json.encode(one), arrival=clock.now()) for one in messages])


def test_the_model_beats_the_click_rate_on_later_lists(copied, cli, tmp_path):
    found = cli("evaluate", "--since", CUT, "--scores", tmp_path / "scores.csv")
    assert found["auc"] > found["baseline"]["auc"] + 0.03
    assert found["log_loss"] < found["baseline"]["log_loss"]
    assert found["predicted_over_actual"] == pytest.approx(1, abs=0.15)
    assert found["rows_learned_from"] == 0
    cli("evaluate", "--since", SCENARIO.end + clock.DAY, "--scores", tmp_path / "scores.csv", status=1)
    rows = list(csv.DictReader((tmp_path / "scores.csv").open()))
    assert list(rows[0]) == ["impression_id", "item_id", "position", "clicked", "score", "ctr"]
    assert len(rows) == found["rows"]
    assert all(row["score"] == row["ctr"] for row in rows if row["position"] == "1")
    assert all(float(row["score"]) > float(row["ctr"]) for row in rows if row["position"] == "12")


def test_new_data_replaces_the_model_after_a_killed_run_and_no_new_data_does_nothing(copied, cli, caplog):
    assert cli("train", "--until", CUT)["model_version"] is None
    with subprocess.Popen([sys.executable, "-m", "infra", "train"], env=copied.environment()) as trainer:
        wait_for(lambda: any(copied.home.glob("training/*")))
        trainer.kill()
    assert [model.version for model in Registry(copied).models()] == ["1"]
    done = cli("train")
    assert (done["model_version"], done["promoted"]) == ("2", True)
    assert not (copied.home / "training").exists()
    assert done["metrics"]["Model 1"]["rows"] == done["metrics"]["Candidate"]["rows"]
    assert Path(done["report"]).is_file()
    assert all(step in caplog.text for step in ("validating the log", "epoch 1: validation loss", "judging"))
    assert cli("train")["model_version"] is None
    older = cli("train", "--until", SCENARIO.time_of(300))
    assert (older["model_version"], older["promoted"]) == ("3", False)


@pytest.fixture(scope="module")
def fitted(trained, tmp_path_factory):
    """The training set of the whole log, and what is learned from it."""
    home = shutil.copytree(trained.home, tmp_path_factory.mktemp("fitted") / "home")
    settings = msgspec.structs.replace(trained, home=home, epochs=2)
    prepared = prepare(settings, tmp_path_factory.mktemp("chunks"), clock.now())
    return prepared, candidate.fit(settings, prepared.dataset, seed=0)


@pytest.mark.parametrize(
    ("weight", "factor", "reason"),
    [("calibration", -1, "AUC"), ("base", 0.3, "miscalibrated"), ("wide", torch.nan, "finite")],
)
def test_a_bad_model_is_registered_and_not_promoted(copied, fitted, weight, factor, reason):
    prepared, learned = fitted[0], copy.deepcopy(fitted[1])
    getattr(learned.network, weight).data.mul_(factor)
    done = candidate.conclude(Run(copied, seed=0, until=None, promote=True), prepared, learned)
    assert (done["model_version"], done["promoted"]) == ("2", False)
    assert reason in done["reason"]
    assert Registry(copied).deployment().serving == "1"


def test_broken_data_stops_the_run(settings, cli):
    assert "slatewise import" in cli("train", status=1)
    load(settings, (message for message in simulate(SMALL) if message["type"] != "click"))
    assert "validation failed" in cli("train", status=1)
    assert Registry(settings).models() == []


def test_the_strength_that_the_search_chose_is_reported(settings, cli, monkeypatch):
    losses = dict(zip(learn.STRENGTHS, [0.5, 0.4, 0.45], strict=True))
    monkeypatch.setattr(learn, "_losses", lambda fit: (np.full(4, losses[fit.recipe.strength]), False))
    monkeypatch.setenv("SLATEWISE_EPOCHS", "2")
    load(settings, simulate(SMALL))
    done = cli("train")
    assert done["denoise_strength"] == learn.STRENGTHS[1]
    assert re.search(r"clicks, [1-9]\d* were dropped", Path(done["report"]).read_text())


def test_a_dwell_time_is_left_out_and_odd_ids_stay_text(settings, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SLATEWISE_EPOCHS", "1")
    messages = list(simulate(SMALL))
    clicked = {(one["impression_id"], one["item_id"]) for one in messages if one["type"] == "click"}
    for one in messages:
        if one["type"] == "impression":
            one["items"] = [item if isinstance(item, dict) else {"item_id": item} for item in one["items"]]
            for item in one["items"]:
                if (one["impression_id"], item["item_id"]) in clicked:
                    item["fields"] = item.get("fields", {}) | {"dwell": 9}
    odd = {"type": "impression", "user_id": "x", "impression_id": "=1+1", "items": ["-5", 'a,"b']}
    load(settings, [*messages, odd | {"timestamp": SMALL.end + clock.MINUTE}])
    done = cli("train")
    assert done["fields_left_out"]["dwell"] == "it gives the click away"
    assert {"category", "price", "tags", "request.device", "user.segment"} <= set(done["fields_used"])
    cli("evaluate", "--since", SMALL.end, "--version", 1, "--scores", tmp_path / "scores.csv")
    rows = list(csv.reader((tmp_path / "scores.csv").open()))[1:]
    assert [row[:2] for row in rows] == [["'=1+1", "-5"], ["'=1+1", 'a,"b']]


def test_request_columns_of_a_table_are_learned_and_taken_from_a_live_request(settings, cli, monkeypatch):
    messages = list(simulate(replace(SMALL, items=15)))
    for number, one in enumerate(messages):
        if one["type"] == "impression":
            ids = [item["item_id"] if isinstance(item, dict) else item for item in one["items"]]
            fields = {"query": f"q{number % 20}"} | ({"promoted": True} if number % 9 == 0 else {})
            one["items"] = [{"item_id": item, "fields": fields} for item in ids]
    load(settings, messages)
    monkeypatch.setenv("SLATEWISE_DENOISE_STRENGTH", "0")
    monkeypatch.setenv("SLATEWISE_EPOCHS", "2")
    assert cli("train", "--no-promote")["model_version"] == "1"
    done = cli("train")  # the same data, but this time to be served
    assert done["promoted"] and {"query", "promoted"} <= set(done["fields_used"])
    scorer = Scorer(settings)
    on_item, on_request, without = (
        scorer.rank(RankRequest("u0", [Candidate("i1", own)], fields=shared), SMALL.end).items[0].score
        for own, shared in (({"query": "q7"}, {}), ({}, {"query": "q7"}), ({}, {}))
    )
    assert on_item == on_request != without


def test_ranklens_is_learned_to_the_required_accuracy(cli, monkeypatch, ranklens):
    monkeypatch.setenv("SLATEWISE_DENOISE_STRENGTH", "0")
    monkeypatch.setenv("SLATEWISE_PROCESSES", "2")  # no other log here is worth a second process
    cli("import", ranklens)
    cli("train", "--until", 1636994605000)
    found = cli("evaluate", "--since", 1636994605000, "--unordered")
    assert found["auc"] > 0.812 and found["ndcg"] > 0.62 and found["log_loss"] < 0.398


def test_two_processes_reach_the_quality_of_one(copied, cli, monkeypatch):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    command = [
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        "-m",
        "infra",
        "train",
        "--no-promote",
    ]
    denoised = {"SLATEWISE_DENOISE_STRENGTH": "0.05", "SLATEWISE_EPOCHS": "2"}
    environment = copied.environment() | denoised | {"GLOO_SOCKET_IFNAME": "lo"}
    printed = subprocess.check_output([*torchrun, *command, f"--until={CUT}", "--json"], env=environment)
    assert msgspec.json.decode(printed)["model_version"] == "2"
    for name, value in denoised.items():
        monkeypatch.setenv(name, value)
    cli("train", "--until", CUT, "--no-promote", "--accept-change")
    two, one = (cli("evaluate", "--since", CUT, "--version", version) for version in "23")
    assert two["auc"] == pytest.approx(one["auc"], abs=0.003)
    assert two["log_loss"] == pytest.approx(one["log_loss"], abs=0.002)
