import shutil

import pytest
from msgspec.structs import replace

from feature_repo.forget import forget
from feature_repo.users.ingest import Ingest
from infra import backup as backups
from infra.backup import backup, restore
from serving.scorer import Scorer
from slatewise.api import RankKeys, RankRequest
from slatewise.errors import SlatewiseError, UsageError
from slatewise.key import KeyStore, api_key, publishable_key
from slatewise.registry import Registry
from slatewise.settings import Settings, load_settings
from slatewise.storage import Storage
from tests.feature_repo.homes import click, contents, load, shown, states
from tests.trained import SCENARIO

pytestmark = pytest.mark.slow


def observed(settings):
    answer = Scorer(settings).rank(RankRequest("u0", k=5, explore=0), SCENARIO.end)
    scores = [(item.item_id, round(item.score, 5)) for item in answer.items]
    return answer.model_version, answer.degraded, scores, KeyStore(settings).read()


def test_a_home_comes_back_whole_by_way_of_s3_redis_and_postgresql(trained, s3_settings, tmp_path):
    chosen = {"time_zone": "Europe/Zurich", "ignore_fields": ("größe", "b"), "explore_share": 0.0}
    chosen |= {"surfaces": {"cart": RankKeys(k=3, ordered=False)}, "kafka_sasl_password": 'a"\\\n😀'}
    first = Settings(home=shutil.copytree(trained.home, tmp_path / "first"), **chosen)
    api_key(first), publishable_key(first), KeyStore(first).rotate()
    (first.home / "feast" / "margins.py").write_text("# a team's own")
    expected = observed(first)
    assert expected[0] == "1" and len(expected[2]) == 5 and len(expected[3].secret) == 2

    backup(first, tmp_path / "one")
    assert (tmp_path / "one").stat().st_mode & 0o777 == 0o700
    with pytest.MonkeyPatch.context() as patch:
        for name, value in s3_settings.environment().items():
            patch.setenv(name, value)
        for name in "TIME_ZONE", "IGNORE_FIELDS":
            patch.delenv(f"SLATEWISE_{name}")
        done = restore(s3_settings, tmp_path / "one")
        second = load_settings(s3_settings.home)
    assert second == replace(s3_settings, **chosen)
    assert done["settings_restored"] == sorted(chosen) and "storage_url" in done["settings_changed"]
    assert observed(replace(second, home=tmp_path / "replica")) == expected

    backup(second, tmp_path / "two")
    third = Settings(home=tmp_path / "third")
    with pytest.raises(UsageError, match=r"s3://\S+ holds data"):
        restore(third, tmp_path / "two")
    assert load_settings(third.home) == third
    shutil.copy(tmp_path / "one/slatewise.toml", tmp_path / "two")
    restore(third, tmp_path / "two")
    assert load_settings(third.home) == replace(first, home=third.home)
    assert observed(load_settings(third.home)) == expected
    assert Registry(third).models() == Registry(first).models()
    assert (third.home / "feast" / "margins.py").read_text() == "# a team's own"


def test_a_restore_undoes_what_redis_has_since_learned_but_not_an_erasure(
    settings, redis_url, cli, tmp_path, monkeypatch
):
    settings = replace(settings, redis_url=redis_url, api_key="set-by-a-variable")
    load(settings, [shown("ann", "r", "ab"), shown("bob", "r", "ab")])
    Ingest(settings).write([click("ann", "r", "a")])  # landed, and not yet in a table
    with monkeypatch.context() as patch:
        patch.setenv("SLATEWISE_REDIS_URL", redis_url)
        patch.setenv("SLATEWISE_API_KEY", settings.api_key)
        cli("backup", tmp_path / "copy")
    forget(settings, "bob")
    before = states(settings), contents(settings)
    load(settings, [shown("cy", "r", "ab"), click("ann", "r", "b")])
    shutil.copy(settings.home / "tables/_forgotten.json", tmp_path)
    shutil.rmtree(settings.home)

    cli("restore", tmp_path / "copy", "--forgotten", tmp_path / "_forgotten.json")
    assert load_settings(settings.home) == settings
    assert (states(settings), contents(settings)) == before


def test_nothing_is_overwritten_and_nothing_partial_or_damaged_is_used(settings, cli, tmp_path, monkeypatch):
    copy = tmp_path / "copy"
    assert "nothing to back up" in cli("backup", copy, status=2)
    before = contents(load(settings, [shown("ann", "r", "ab")]))

    def cut_short(*_):
        raise SlatewiseError("cut short")

    with monkeypatch.context() as patch:
        patch.setattr(backups, "_copy_the_rest", cut_short)
        cli("backup", copy, status=1)
    assert not list(tmp_path.glob("*copy*"))
    cli("backup", copy)
    assert "name a new folder" in cli("backup", copy, status=2)
    assert "holds data" in cli("restore", copy, status=2)
    assert "is no backup" in cli("restore", tmp_path, status=2)

    shutil.rmtree(settings.home)
    file = next(copy.glob("tables/impressions/*/*.parquet"))
    file.write_bytes((content := file.read_bytes())[:-1])
    assert file.name in cli("restore", copy, status=1) and not Storage(settings).list("")
    file.write_bytes(content)
    with monkeypatch.context() as patch:
        patch.setattr(backups, "_copy_the_rest", cut_short)
        cli("restore", copy, status=1)
    assert "run `slatewise restore` again" in cli("models", status=1)
    cli("restore", copy)
    assert contents(settings) == before
    cli("models")
