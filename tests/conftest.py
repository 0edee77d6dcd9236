import json
import os
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

from infra.cli import main
from slatewise.garbage import collect_rarely, freeze_heap
from slatewise.settings import Settings

pytest_plugins = ["tests.servers", "tests.browser", "tests.orders", "tests.trained"]

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

# Each of pytest's workers has one core, so more threads only spin. The libraries read these as they load.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}
os.environ.update(ONE_THREAD)
collect_rarely()  # as the command does
os.environ.setdefault("GOMP_SPINCOUNT", "3000")  # likewise
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # the tests' store is on loopback, and has keys
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_USAGE_STATS_REPORT_URL"] = "nowhere"  # Ray also reports that its reports are off
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too: stay on loopback, and probe no route

INPUTS = Path(__file__).parent / "inputs"
RANKLENS = Path(__file__).parents[2] / "shared/data/ranklens/events.jsonl.gz"
LONGEST = "test_sharding", "test_failures", "test_pipeline", "test_compose", "test_guides", "test_server"


def pytest_collection_modifyitems(items):
    """Long files go first and quick ones last, so that the workers end together."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path.stem not in LONGEST, item.path not in slow))
    freeze_heap()


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SLATEWISE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def settings(tmp_path):
    return Settings(home=tmp_path / "home")


@pytest.fixture
def all_cores(monkeypatch):
    """For DuckDB in this process, and for every library in the processes that the test starts."""
    monkeypatch.setattr("feature_repo.offline.sql.threads", lambda: 2)
    for name in ONE_THREAD:
        monkeypatch.delenv(name)


@pytest.fixture
def ranklens():
    from tests.servers import missing  # not above, so that pytest loads it as a plugin

    return RANKLENS if RANKLENS.exists() else missing(f"there is no {RANKLENS}")


@pytest.fixture
def cli(settings, capsys):
    """Run a command in the test's home, check its exit status and return its JSON."""

    def run(*arguments, status=0):
        capsys.readouterr()
        found = main([*map(str, arguments), "--home", str(settings.home), "--json"])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return json.loads(printed.out) if printed.out else printed.err

    return run
