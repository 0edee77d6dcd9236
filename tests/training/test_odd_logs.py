"""Logs that are tiny, bare or extreme get a model with finite scores and an honest verdict."""

import math
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from infra.cli import main
from slatewise import clock
from slatewise.registry import Registry
from tests.conftest import INPUTS
from tests.trained import write_events

pytestmark = pytest.mark.slow
START = clock.parse_time("2026-06-01")


def log(lists=150, size=4, fields=None, revenue=lambda number: None):
    """Half the lists have a click, and `revenue` tells what the purchase that follows it brings, if any."""
    random = np.random.default_rng(0)
    for item in range(10) if fields else ():
        yield {"type": "item", "item_id": f"i{item}", "timestamp": START - 1, "fields": fields(item)}
    for number in range(lists):
        items, now = [f"i{item}" for item in random.permutation(10)[:size]], START + number * clock.MINUTE
        ids = {"user_id": f"u{number % 20}", "impression_id": f"r{number}"}
        yield {"type": "impression", **ids, "timestamp": now, "items": items}
        if number % 2 == 0:
            ids |= {"item_id": min(items), "timestamp": now + clock.SECOND}
            yield {"type": "click", **ids}
            if (amount := revenue(number)) is not None:
                yield {"type": "action", "action": "purchase", **ids, "revenue": amount}


def extreme(item):
    return {"price": (-1e200, -5, 0, 1e-200, 3, 1e200)[item % 6], "weight": 7 if item % 2 else None}


ODD = {
    "lists of one, and no fields": log(size=1, revenue=lambda _: 5),
    "three lists": log(lists=3, revenue=lambda _: 5),
    "extreme numbers and refunds": log(fields=extreme, revenue=lambda n: (1e12, -1e12, 1e-9, 0)[n // 2 % 4]),
    "sales only after the lists that are fitted": log(revenue=lambda number: 5 if number > 100 else None),
    "sales only in the lists that are held out": log(revenue=lambda number: 5 if number > 140 else None),
}


@pytest.mark.parametrize("name", ODD)
def test_an_odd_log_gives_finite_scores(name, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SLATEWISE_OBJECTIVE", "revenue")
    monkeypatch.setenv("SLATEWISE_EPOCHS", "2")
    assert not cli("import", write_events(tmp_path / "events.jsonl", ODD[name]))["rejected"]
    done = cli("train")
    assert not done["promoted"] and "too little data" in done["reason"]
    assert "nan" not in re.findall(r"[a-z]+", Path(done["report"]).read_text())
    found = cli("evaluate", "--version", 1, "--scores", tmp_path / "scores.csv")
    assert found["objective"] == {"revenue": 1} and math.isfinite(found["log_loss"])
    scores = pl.read_csv(tmp_path / "scores.csv")["score"]
    assert (scores.is_finite() & (scores >= 0)).all()


def test_a_quiet_tail_is_too_little_data_and_prints_no_nan(settings, cli, capsys):
    cli("import", INPUTS / "quiet-tail.jsonl")
    for command in ["train"], ["evaluate", "--version=1"]:
        assert main([*command, f"--home={settings.home}"]) == 0
    printed = capsys.readouterr().out
    assert "too little data" in printed and "incoming order" in printed
    assert not {"nan", "promoted"} & set(re.findall(r"[a-z]+", printed))
    assert Registry(settings).deployment().serving is None


def test_a_row_limit_that_leaves_a_part_empty_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SLATEWISE_MAX_TRAINING_ROWS", "1")
    cli("import", write_events(tmp_path / "events.jsonl", log()))
    assert "max_training_rows" in cli("train", status=1)
