import os
import stat

import pytest

from feature_repo.online import open_online
from slatewise.heartbeat import Heartbeat
from slatewise.key import api_key
from slatewise.locks import lock
from slatewise.registry import Registry
from slatewise.storage import Storage


def take_a_lock(settings):
    with lock(settings, "a"):
        pass


@pytest.fixture(autouse=True)
def _lax_umask():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.mark.parametrize(
    "first_use",
    [
        api_key,
        Registry,
        take_a_lock,
        lambda settings: Heartbeat(settings, "stream").close(),
        lambda settings: Storage(settings).put("tables/a", b""),
        lambda settings: Storage(settings).create("tables/a", b""),
        lambda settings: open_online(settings).mark_dirty(["ann"]),
    ],
)
def test_a_new_home_is_private_whatever_makes_it(settings, first_use):
    first_use(settings)
    assert stat.S_IMODE(settings.home.stat().st_mode) == 0o700


@pytest.mark.parametrize(("before", "after"), [(0o755, 0o700), (0o750, 0o750), (0o1777, 0o1777)])
def test_a_command_closes_a_home_that_is_open_to_all(settings, cli, caplog, before, after):
    settings.home.mkdir()
    settings.home.chmod(before)
    cli("models")
    assert stat.S_IMODE(settings.home.stat().st_mode) == after
    assert ("everyone can read" in caplog.text) == bool(after & stat.S_IRWXO)
