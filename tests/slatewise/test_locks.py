import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from slatewise.errors import SlatewiseError
from slatewise.locks import lock, try_lock
from slatewise.registry.database import Database
from tests.servers import wait_for

HOLD = """
from slatewise.locks import lock
from slatewise.settings import load_settings
with lock(load_settings(), "a"):
    print(flush=True)
    input()
"""


@pytest.fixture(
    params=["files", *(pytest.param(url, marks=pytest.mark.slow) for url in ("postgres_url", "pooled_url"))]
)
def pair(request, settings, tmp_path):
    """The settings of two replicas."""
    if request.param == "files":
        return settings, settings
    first = replace(settings, database_url=request.getfixturevalue(request.param))
    return first, replace(first, home=tmp_path / "other")


def is_free(settings, name, shared=False):
    with try_lock(settings, name, shared=shared) as held:
        return held is not None


def test_a_lock_excludes_others_of_its_name_until_it_is_left(pair):
    first, second = pair
    with lock(first, "a"):
        assert not is_free(second, "a") and not is_free(second, "a", shared=True) and is_free(second, "b")
    with lock(first, "a", shared=True):
        assert not is_free(second, "a") and is_free(second, "a", shared=True)
    assert is_free(second, "a")


def test_a_killed_holder_frees_its_lock(pair):
    first, second = pair
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], env=first.environment(), **pipes) as holder:
        holder.stdout.readline()
        assert not is_free(second, "a")
        holder.kill()
    wait_for(lambda: is_free(second, "a"), 10)


@pytest.mark.slow
def test_a_holder_learns_that_its_session_has_ended(settings, postgres_url, postgres_server):
    with lock(replace(settings, database_url=postgres_url), "a") as held:
        held.check()
        sessions = f"pg_stat_activity WHERE datname = '{postgres_url.rpartition('/')[2]}'"
        postgres_server.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM {sessions}")
        with pytest.raises(SlatewiseError, match="cannot hold the lock 'a'"):
            held.check()


@pytest.mark.slow
def test_more_waiters_than_a_pooler_has_sessions_take_turns(settings, pooled_url):
    settings = replace(settings, database_url=pooled_url)
    database = Database(settings)
    database.set_default("turns", "0")

    def turn(_):
        with lock(settings, "a"):
            before = int(database.value("turns"))
            database.unset("turns")
            database.set_default("turns", str(before + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(turn, range(8)))
    assert database.value("turns") == "8"


@pytest.mark.slow
def test_a_lock_outlasts_the_servers_idle_limit_and_holds_back_no_vacuum(
    settings, postgres_url, postgres_server
):
    name = postgres_url.rpartition("/")[2]
    postgres_server.sql(f"ALTER DATABASE {name} SET idle_in_transaction_session_timeout = 500")
    with lock(replace(settings, database_url=postgres_url), "a") as held:
        time.sleep(0.7)
        held.check()
        horizon = f"SELECT state, backend_xmin IS NULL FROM pg_stat_activity WHERE datname = '{name}'"
        assert b"idle in transaction | t" in postgres_server.sql(horizon).stdout
