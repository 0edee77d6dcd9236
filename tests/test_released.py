"""Each folder of `released/` holds a home that a release made, and what that release answered from it.

They are never made again. To add one for a new release: python -m tests.test_released VERSION
"""

import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import msgspec
import polars as pl
import pytest

from feature_repo.items import counting, counts
from feature_repo.online import open_online
from feature_repo.users.ingest import Ingest
from infra.cli import main
from serving.scorer import Scorer
from slatewise import clock
from slatewise.api import RankRequest
from slatewise.settings import Settings
from streaming.simulator import Scenario, simulate
from tests.trained import write_events

RELEASED = Path(__file__).parent / "released"
END = clock.parse_time("2026-06-01")


def answers(home, scratch):
    """Scores by name: those served from the online store, and those of a backtest on the log."""
    scorer, items = Scorer(Settings(home=home, explore_share=0)), [f"i{number}" for number in range(0, 50, 5)]
    found = {}
    for user in "u0", "u1", "u2", "u3", "stranger":
        ranking = scorer.rank(RankRequest(user, items, fields={"device": "ios"}), END + clock.HOUR)
        found |= {f"{user} {item.item_id} by {ranking.model_version}": item.score for item in ranking.items}
    since, scores = END - 2 * clock.HOUR, scratch / "scores.csv"
    assert main(["evaluate", f"--since={since}", f"--scores={scores}", f"--home={home}"]) == 0
    return found | {f"{row[0]} {row[1]}": row[5] for row in pl.read_csv(scores).iter_rows()}


@pytest.mark.slow
@pytest.mark.parametrize("release", sorted(RELEASED.iterdir()), ids=lambda release: release.name)
def test_a_released_home_gives_its_scores_as_it_is_and_rebuilt_and_trains_on(
    release, settings, cli, tmp_path, monkeypatch
):
    shutil.copytree(release / "home", settings.home)
    expected = json.loads((release / "scores.json").read_text())
    found = answers(settings.home, tmp_path)
    # 0.1.0 had no cap and no decay of everyone's counts, and its 20 users see the same 40 items all day.
    most, mean = (0.028, 0.0043) if release.name == "0.1.0" else (1e-5, 1e-5)
    moved = [abs(found[name] - score) for name, score in expected.items()]
    assert found.keys() == expected.keys() and max(moved) < most and statistics.fmean(moved) < mean
    shutil.rmtree(settings.home / "online")
    cli("materialize", "--all")
    assert answers(settings.home, tmp_path) == pytest.approx(found, abs=1e-5)
    monkeypatch.setenv("SLATEWISE_EPOCHS", "1")
    assert cli("train")["model_version"] == "2"


@pytest.mark.slow
def test_nothing_but_the_cap_and_the_decay_moves_the_scores_of_the_first_release(
    settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(counting, "DAILY_CAP", 10**9)
    monkeypatch.setattr(counts, "HALF_LIFE", 10**18)
    shutil.copytree(RELEASED / "0.1.0/home", settings.home)
    expected = json.loads((RELEASED / "0.1.0/scores.json").read_text())
    assert answers(settings.home, tmp_path) == pytest.approx(expected, abs=1e-5)


def make(release, scratch):
    scenario, home = Scenario(lists=300, users=20, items=40, days=2, end=END), scratch / "home"
    events = write_events(scratch / "events.jsonl", simulate(scenario))
    for command in ["import", events], ["forget", "u3"], ["train", f"--until={END}"], ["promote", 1]:
        assert main([*map(str, command), f"--home={home}"]) == 0
    Ingest(Settings(home=home)).reencode()
    scores = answers(home, scratch)
    open_online(Settings(home=home)).scrub()
    # The Feast repository names the folder that it was made in, and is written again where a home is opened.
    unwanted = shutil.ignore_patterns("feast", "reports", "*.lock", "*-wal", "*-shm")
    shutil.copytree(home, release / "home", ignore=unwanted)
    (release / "scores.json").write_bytes(msgspec.json.format(msgspec.json.encode(scores), indent=0) + b"\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(RELEASED / sys.argv[1], Path(folder))
