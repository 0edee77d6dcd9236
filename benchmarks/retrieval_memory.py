"""A worker's memory with a million items: serving, and at its peak while a changed catalogue is swapped in.

python -m benchmarks.retrieval_memory
"""

import statistics
import time
from pathlib import Path

from benchmarks import stream_rig as rig
from benchmarks.request_time import call, serving
from benchmarks.retrieval import deploy, load
from feature_repo.materialize import materialize
from feature_repo.users.ingest import Ingest
from serving.torchserve import workers_among
from slatewise import clock
from slatewise.api import RankRequest
from slatewise.client import Client
from slatewise.events import ItemRecord
from slatewise.settings import Settings
from streaming.simulator import Scenario

USER = "u0"


def measure(folder: Path) -> dict[str, float]:
    settings = Settings(home=folder / "million", epochs=1, denoise_strength=0.0, store_deadline_ms=10_000)
    load(settings, Scenario(items=1_000_000, lists=3000, list_size=20, users=40))
    deploy(settings)
    with serving(settings) as server, Client(server.facts["rank_url"], server.key, timeout=60) as client:
        [worker] = workers_among(server.child.family())
        figures = {
            "10 of 1,000,000, ms": 1000 * statistics.median(call(server, RankRequest(USER), 50)[0]),
            "serving, GB": worker.memory_info().rss / 1e9,
        }
        for change in range(3):
            Ingest(settings).write([ItemRecord("new", timestamp=clock.now(), fields={"change": change})])
            materialize(settings, feast=False)
            deadline = time.monotonic() + 600
            while not client.rank(USER, filter={"change": change}).items:
                assert time.monotonic() < deadline, "the change was not picked up"
                time.sleep(0.5)
        return figures | {"peak, GB": rig.peak_kilobytes(worker.pid) * 1024 / 1e9}


if __name__ == "__main__":
    with rig.scratch() as folder:
        for name, figure in measure(folder).items():
            print(f"{name}: {figure:.2f}")
