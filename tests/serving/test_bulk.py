import csv
import shutil

import polars as pl
import pytest

from feature_repo.offline.log import Log
from feature_repo.online import StoreUnavailable
from feature_repo.online.store import OnlineStore
from feature_repo.users.ingest import Ingest
from serving import bulk
from slatewise.clock import DAY
from slatewise.events import Click, Impression, ItemRecord

T = 1000 * DAY


@pytest.mark.slow
def test_each_user_gets_what_a_request_would_whatever_the_shards(
    trained, settings, cli, tmp_path, monkeypatch
):
    shutil.copytree(trained.home, settings.home)
    monkeypatch.setenv("SLATEWISE_EXPLORE_SHARE", "0.5")
    users, logged = {user for user, _ in Log(settings).slates()}, Log(settings).fingerprint()
    done = cli("recommend", tmp_path / "all.parquet", "--k", 3)
    assert (done["users"], done["rows"]) == (len(users), 3 * len(users))
    rows = pl.read_parquet(tmp_path / "all.parquet")
    assert set(rows["user_id"]) == users and Log(settings).fingerprint() == logged
    for user in sorted(users)[:3]:
        asked, own = cli("rank", user, "--k", 3, "--explore", 0)["items"], rows.filter(user_id=user)
        assert own["rank", "item_id"].rows() == [(at, one["item_id"]) for at, one in enumerate(asked, 1)]
        assert own["score"].to_list() == pytest.approx([one["score"] for one in asked], abs=1e-4)

    monkeypatch.setattr(bulk, "SHARD_ROWS", 8000)
    monkeypatch.setenv("SLATEWISE_PROCESSES", "1")
    cli("recommend", tmp_path / "all.csv", "--k", 3)
    assert pl.read_csv(tmp_path / "all.csv", schema=bulk.COLUMNS).drop("score").equals(rows.drop("score"))

    def away(*_):
        raise StoreUnavailable("away")

    monkeypatch.setattr(OnlineStore, "read_for_request", away)
    assert "online store" in cli("recommend", tmp_path / "all.parquet", status=1)
    assert pl.read_parquet(tmp_path / "all.parquet").equals(rows) and not list(tmp_path.glob(".*"))


def test_ids_stay_text_and_users_of_long_ago_are_left_out(settings, cli, tmp_path):
    Ingest(settings).write(
        [
            *(ItemRecord(item, timestamp=1) for item in ("@a", "007")),
            Impression("gone", "0", T - 31 * DAY, ["@a", "007"], [1, 2]),
            Impression("=1+1", "1", T, ["@a", "007"], [1, 2]),
            Click("=1+1", "1", T + 1, "@a"),
        ]
    )
    cli("recommend", tmp_path / "out.csv")
    assert [row[:3] for row in csv.reader((tmp_path / "out.csv").open())] == [
        ["user_id", "rank", "item_id"],
        ["'=1+1", "1", "'@a"],
        ["'=1+1", "2", "007"],
    ]
    cli("recommend", tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet")["user_id", "item_id"].row(0) == ("=1+1", "@a")


def test_bad_calls_are_refused(cli, tmp_path):
    assert ".parquet or .csv" in cli("recommend", tmp_path / "out.txt", status=2)
    assert "--k" in cli("recommend", tmp_path / "out.csv", "--k", 0, status=2)
    assert "slatewise import" in cli("recommend", tmp_path / "out.csv", status=1)
