"""Stored vectors follow the deployed model and the catalogue, whatever a worker was doing meanwhile."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from feature_repo.materialize import materialize
from feature_repo.online import open_online
from feature_repo.users.ingest import Ingest
from feature_repo.users.live import LiveModels
from slatewise.clock import DAY, HOUR
from slatewise.errors import SlatewiseError
from slatewise.registry import Registry
from slatewise.state import MAX_CLICKS
from tests.feature_repo.homes import click, item, shown, versions
from tests.feature_repo.users.test_ingest import before_first

pytestmark = pytest.mark.slow
LATER = 200 * DAY  # after the simulated history


@pytest.fixture
def home(trained, settings):
    shutil.copytree(trained.home, settings.home)
    Ingest(settings).reencode()
    return replace(trained, home=settings.home)


def visit(user):
    return [shown(user, "r", ["new", "b", "c"], LATER), click(user, "r", "b", LATER + 1)]


def edit(home):
    """A record that gives the item `new` the attributes of a known item."""
    return item("new", **json.loads(versions(home)[0][3]))


def another_model(home):
    registry = Registry(home)
    serving = registry.folder(registry.deployment().serving)
    return registry.register(lambda folder: shutil.copytree(serving, folder, dirs_exist_ok=True), {})


def vectors(home, user):
    return open_online(home).read([user])[0].vectors


def predictor_for(models, user):
    return models.predictors[models.deployment.version_for(user)]


def assert_as_from_scratch(home):
    online, models = open_online(home), LiveModels(home, scores=True)  # as serving has them
    models.refresh()
    users = list(online.users())
    rows = [(user, row) for user, row in zip(users, online.read(users), strict=True) if row.state.clicks]
    assert len(rows) > 50
    for user, row in rows:
        assert row.model_version == predictor_for(models, user).version
        np.testing.assert_allclose(
            row.vectors, predictor_for(models, user).encode(row.state.clicks), atol=1e-5
        )


def test_one_new_click_encodes_one_context(home, monkeypatch):
    ingest = Ingest(home)
    ingest.write(visit("ann"))
    predictor, encoded = predictor_for(ingest.models, "ann"), []
    encode = predictor.encode
    monkeypatch.setattr(predictor, "encode", lambda clicks: encoded.extend(clicks) or encode(clicks))
    ingest.write([*visit("ann"), click("ann", "r", "c", LATER)])
    assert ingest.reencode() == 0
    assert [context.item_id for context in encoded] == ["c"]
    assert_as_from_scratch(home)


def test_vectors_follow_their_clicks_through_the_head_and_over_a_promotion(home):
    ingest = Ingest(home)
    for n in range(MAX_CLICKS + 4):
        if n == MAX_CLICKS + 3:
            assert_as_from_scratch(home)
            Registry(home).promote(another_model(home))
            ingest.models.refresh()
        key, at = f"r{n}", LATER + n * HOUR
        ingest.write([shown("ann", key, "abc", at), click("ann", key, "abc"[n % 3], at + 1)])
    assert vectors(home, "ann") is None, "the body's are of one model, and the head's of another"
    ingest.reencode()
    assert_as_from_scratch(home)


def test_an_edited_item_is_encoded_again_for_its_holders_and_for_a_paused_worker(home):
    worker = Ingest(home)
    worker.write(visit("ann"))
    before, reports = vectors(home, "ann"), []
    Ingest(home).write([edit(home)])
    before_first(worker.online, "write", lambda: reports.append(materialize(home, feast=False)))
    worker.write(visit("bob"))
    assert reports[0]["users_reencoded"] == 1
    assert not np.allclose(before, vectors(home, "ann"), atol=1e-5)
    assert_as_from_scratch(home)

    worker.write([item("new", LATER + DAY, colour="edited after it was shown")])
    assert materialize(home, feast=False)["users_reencoded"] == 0


def test_a_worker_paused_over_a_promotion_writes_the_new_models_vectors(home):
    worker, version = Ingest(home), another_model(home)
    before_first(worker.online, "write", lambda: Registry(home).promote(version) and Ingest(home).reencode())
    worker.write(visit("ann"))
    assert_as_from_scratch(home)


def test_vectors_written_during_a_brief_promotion_are_found_after_the_rollback(home):
    Registry(home).promote(another_model(home))
    Ingest(home).write(visit("ann"))
    Registry(home).rollback()
    assert Ingest(home).reencode() == 1
    Registry(home).start_experiment(another_model(home), 0.5)
    assert Ingest(home).reencode() > 10
    assert_as_from_scratch(home)


def test_a_damaged_bundle_leaves_the_model_in_use_following_the_catalogue(home):
    models, version = LiveModels(home), another_model(home)
    assert (models.refresh(), models.refresh()) == (True, False)
    before = predictor_for(models, "ann")
    Ingest(home).write([edit(home)])
    materialize(home, feast=False)
    Registry(home).promote(version)
    max(Registry(home).folder(version).iterdir()).write_bytes(b"damaged")
    with pytest.raises(SlatewiseError, match="damaged"):
        models.refresh()
    assert (
        predictor_for(models, "ann").version == before.version and predictor_for(models, "ann") is not before
    )


def test_a_backup_without_the_online_store_restores_the_same_ranking(home, cli, tmp_path):
    """Follows the steps in docs/operations.md, but leaves the loss of the store to be noticed."""
    Ingest(home).write([*visit("ann"), edit(home)])
    materialize(home, feast=False)
    before, backup = cli("rank", "ann", "--explore=0")["items"], tmp_path / "backup"
    backup.mkdir()
    with closing(sqlite3.connect(home.home / "registry.db")) as registry:
        registry.execute("VACUUM INTO ?", [str(backup / "registry.db")])
    subprocess.run(["cp", "-a", home.home / "models", home.home / "tables", backup], check=True)

    shutil.rmtree(home.home)
    backup.rename(home.home)
    assert cli("materialize")["users_rebuilt"] > 50
    after = cli("rank", "ann", "--explore=0")["items"]
    assert [found["item_id"] for found in after] == [found["item_id"] for found in before]
    assert [found["score"] for found in after] == pytest.approx(
        [found["score"] for found in before], abs=1e-5
    )
    assert_as_from_scratch(home)
