"""What the tables cost: a large first materialization, then small ones, reads and an erasure.

python -m benchmarks.tables [LISTS DAYS]
"""

import random
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from feature_repo.materialize import update_tables
from feature_repo.offline.log import Log
from feature_repo.offline.tombstones import Tombstones
from slatewise import clock
from slatewise.clock import DAY, MINUTE, SECOND
from slatewise.events import Click, Event, Impression
from slatewise.locks import Lock, lock
from slatewise.settings import Settings

START = clock.parse_time("2026-03-01")
ITEMS, POSITIONS, BATCH = [f"sku-{number}" for number in range(50_000)], list(range(1, 21)), 20_000


def traffic(lists: int, users: int, since: int, until: int) -> list[Event]:
    """Lists of 20, each with a click."""
    chance, events = random.Random(since), list[Event]()
    for _ in range(lists):
        user, key = f"user-{chance.randrange(users)}", f"{chance.getrandbits(64):x}"
        timestamp, items = chance.randrange(since, until), chance.sample(ITEMS, len(POSITIONS))
        events += [
            Impression(user, key, timestamp, items, POSITIONS),
            Click(user, key, timestamp + SECOND, items[0]),
        ]
    return events


@contextmanager
def step(name: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"| {name} | {time.perf_counter() - wall:.2f} s | {time.process_time() - cpu:.2f} s | {peak:.0f} MB |"
    )


def measure(settings: Settings, lists: int, days: int, held: Lock) -> None:
    log, users, end = Log(settings), lists // 10, START + days * DAY - 10 * MINUTE
    print("| Step | Time | CPU | Peak memory so far |\n| --- | --- | --- | --- |")
    for done in range(0, lists, BATCH):
        since, until = (START + (end - START) * count // lists for count in (done, min(done + BATCH, lists)))
        log.append(traffic(min(BATCH, lists - done), users, since, until))
    with step(f"Commit and count {lists:,} lists of {days} days"):
        update_tables(settings, held)
    batch = traffic(1000, users, end, end + MINUTE)
    with step("Land 1,000 lists"):
        log.append(batch)
    update_tables(settings, held)
    for name, since in (
        ("of the newest minute", end + MINUTE),
        ("of a minute on the first day", START + DAY // 2),
    ):
        log.append(traffic(100, users, since, since + MINUTE))
        with step(f"Commit and count 100 lists {name}"):
            update_tables(settings, held)
    with step("Nothing new"):
        update_tables(settings, held)
    with step("Read one user's history"):
        assert [list(entries) for _, entries in log.histories(settings.window, people=["user-1"])]
    with step("Read the histories of a shard of 1/16"):
        assert sum(len(list(entries)) for _, entries in log.histories(settings.window, shard=(3, 16)))
    with step("Erase a user, with the vacuum"):
        Tombstones(settings).add("user-1", [])
        assert update_tables(settings, held)


if __name__ == "__main__":
    lists, days = map(int, sys.argv[1:] or (2_500_000, 30))
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(home=Path(folder), processes=1)
        with lock(settings, "materialize") as held:
            measure(settings, lists, days, held)
