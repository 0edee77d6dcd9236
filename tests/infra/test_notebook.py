import asyncio
import re
import subprocess
import sys
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from infra.notebook import Home
from slatewise import clock
from slatewise.api import InvalidRequest
from slatewise.errors import SlatewiseError, UsageError

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs/notebook.md"


def displays(lists=1500, length=6):
    """Users click the items of their own half of the catalogue."""
    random, number = np.random.default_rng(0), np.repeat(np.arange(lists), length)
    user = random.integers(40, size=lists)[number]
    item = np.concatenate([random.choice(20, length, replace=False) for _ in range(lists)])
    columns = {
        "impression_id": number,
        "visitor": [f"u{one}" for one in user],
        "timestamp": pd.Timestamp("2026-03-01") + pd.to_timedelta(3 * number, "min"),
        "item_id": item,
        "position": np.tile(np.arange(1, length + 1), lists),
        "clicked": random.random(len(item)) < np.where(user % 2 == item % 2, 0.4, 0.02),
    }
    return pd.DataFrame(columns)


def test_the_example_runs_inside_an_event_loop_and_agrees_with_the_commands(
    settings, cli, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLATEWISE_DENOISE_STRENGTH", "0")
    cell, names = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S)[0], {"displays": displays()}

    async def as_jupyter_does():
        exec(cell.replace('"trial"', repr(str(settings.home))), names)

    asyncio.run(as_jupyter_does())
    home, backtest = names["home"], names["backtest"]
    assert backtest.auc > backtest.baseline.auc + 0.1 and backtest.lift["click"].estimate > 0
    assert cli("evaluate", "--since", names["cut"])["auc"] == backtest.auc
    ranking = home.rank("u1", np.arange(20), k=3, explore=0, ordered=False)
    same = cli("rank", "u1", *range(20), "-k", 3, "--explore", 0, "--unordered")
    assert [item.score for item in ranking.items] == [item["score"] for item in same["items"]]
    assert all(int(item.item_id) % 2 for item in ranking.items)

    best = ranking.items[0].item_id
    home.load(pl.DataFrame({"item_id": [best], "available": [False]}))
    assert home.rank("u1", [best]).items == []
    with pytest.raises(InvalidRequest, match="unknown field `fliter`"):
        home.rank("u1", fliter={})
    with pytest.raises(SlatewiseError, match="no list was displayed"):
        home.evaluate(since=date(2026, 4, 1))


def test_the_types_of_both_libraries_mean_the_same_events(settings, cli):
    when = pd.Timestamp("2026-03-01 11:00", tz="Europe/Paris")
    frame = pd.DataFrame(
        {
            "impression_id": [1, 1, None, 2],  # floats, because of the gap
            "user_id": pd.Categorical(["007"] * 4),
            "timestamp": when,
            "item_id": [7, "b", "c", "d"],
            "position": [1, 2, 3, 1],
            "clicked": pd.array([True, None, False, False], "boolean"),
        }
    )
    home = Home(settings.home)
    done = home.load(frame.set_index("user_id"))
    assert (done.impressions, done.clicks, done.rejected) == (2, 1, 1)
    assert done.first_rejected[0]["origin"] == "frame:3"
    [click] = cli("user", "007")["clicks"]
    assert (click["impression_id"], click["item_id"]) == ("1", "7")
    assert clock.parse_time(click["timestamp"]) == clock.parse_time("2026-03-01T10:00Z")
    again = home.load(
        pl.from_pandas(frame.dropna(subset="impression_id").astype({"item_id": str})).lazy(), check=True
    )
    assert (again.impressions, again.clicks, again.duplicates) == (0, 0, 3)


def test_queries_run_in_a_jupyter_that_has_no_widgets():
    script = """
import sys
from types import SimpleNamespace
sys.modules["IPython"] = SimpleNamespace(get_ipython=lambda: SimpleNamespace(config={"IPKernelApp": {}}))
sys.modules["ipywidgets"] = None
from feature_repo.offline.sql import database
with database() as db:
    assert db.sql("SELECT current_setting('enable_progress_bar')").fetchone() == (False,)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_mistakes_are_named(settings):
    with pytest.raises(UsageError, match="did you mean 'epochs'"):
        Home(settings.home, epoch=2)
    home = Home(settings.home)
    with pytest.raises(UsageError, match="not a list"):
        home.load([{"user_id": 1}])
    with pytest.raises(SlatewiseError, match=r"^frame"):
        home.load(pl.DataFrame({"who": ["u"], "what": ["a"]}))
