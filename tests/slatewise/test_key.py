import pytest
from msgspec.structs import replace

from slatewise.key import Keys, KeyStore, api_key, publishable_key
from tests.servers import wait_for


@pytest.fixture(autouse=True)
def _no_pause(monkeypatch):
    monkeypatch.setattr("infra.commands.keys.FOLLOWED_SECONDS", 0)


def secret(settings):
    return KeyStore(settings).read().secret


def test_a_released_home_s_key_works_until_it_is_revoked(cli, settings):
    settings.home.mkdir()
    (settings.home / "api-key").write_text("of release 0.1.0\n")
    public, new = cli("key", "--publishable")["key"], cli("key", "rotate")["key"]
    assert secret(settings) == ["of release 0.1.0", new]
    assert cli("key")["key"] == new == (settings.home / "api-key").read_text().strip()
    assert cli("key", "revoke") == {"revoked": 1}
    assert (secret(settings), publishable_key(settings)) == ([new], public)
    assert {(settings.home / name).stat().st_mode & 0o777 for name in ("api-key", "keys.json")} == {0o600}


def test_deleting_the_file_still_ends_every_secret_key(cli, settings):
    earlier = {api_key(settings), cli("key", "rotate")["key"]}
    (settings.home / "api-key").unlink()
    assert secret(settings) == [] and [api_key(settings)] == secret(settings)
    assert api_key(settings) not in earlier


def test_the_setting_s_key_rotates_and_a_new_setting_ends_the_rest(cli, settings, monkeypatch):
    given = replace(settings, api_key="k" * 16)
    monkeypatch.setenv("SLATEWISE_API_KEY", given.api_key)
    cli("key", "--publishable")
    assert given.api_key not in (settings.home / "keys.json").read_text()
    new = cli("key", "rotate")["key"]
    assert secret(given) == secret(replace(settings, api_key=new)) == [given.api_key, new]
    cli("key", "revoke")
    assert secret(given) == [new]
    assert secret(replace(settings, api_key="m" * 16)) == ["m" * 16]


def test_one_key_is_revoked_by_name_but_never_the_last(cli, settings):
    first, public = api_key(settings), publishable_key(settings)
    mistake, second = cli("key", "rotate")["key"], cli("key", "--publishable", "rotate")["key"]
    cli("key", "revoke", mistake)
    cli("key", "revoke", public)
    assert (secret(settings), KeyStore(settings).read().publishable) == ([first], [second])
    assert "only key" in cli("key", "revoke", first, status=2)
    assert "nothing to revoke" in cli("key", "revoke", mistake, status=2)
    assert "empty" in cli("key", "revoke", "", status=2)
    assert cli("key", "revoke") == {"revoked": 0}


@pytest.mark.slow
def test_a_replica_follows_a_rotation_made_on_another(s3_settings, tmp_path):
    keys, store = Keys(replace(s3_settings, home=tmp_path / "replica")), KeyStore(s3_settings)
    old, public = store.newest(), store.newest(publishable=True)
    store.rotate()
    wait_for(lambda: keys.is_secret(store.newest()))
    assert keys.is_secret(old) and keys.is_publishable(public) and not keys.is_secret(public)
    store.revoke()
    wait_for(lambda: not keys.is_secret(old))
