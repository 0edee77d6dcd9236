"""How long each page of the console takes on a large home, with the whole stack running. Needs Linux.

python -m benchmarks.console [--rows 10000000] [--home FOLDER]
"""

import argparse
import itertools
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from unittest.mock import patch

import polars as pl
import urllib3

from benchmarks import scaling
from benchmarks import stream_rig as rig
from benchmarks.command_time import print_table
from slatewise import clock
from slatewise.key import api_key
from slatewise.registry import INCOMING, Registry
from slatewise.settings import Settings

ROUNDS = 20
RULES = {"limit_per": '{"category": 1}', "hide": '{"click": "30d"}', "filter": '{"price": {"max": 900}}'}


def build(settings: Settings, folder: Path, rows: int) -> None:
    """A small model, since its size does not follow the log's, and an experiment as old as the log."""
    lists = rows // scaling.LIST_SIZE
    log = scaling.write_log(folder / "log", lists, max(1, lists // scaling.LISTS_PER_USER))
    catalogue = pl.read_parquet(log / "items.parquet").with_columns(
        title=pl.format("Product {} of kind {}", "item_id", "category"),
        image=pl.format("https://shop.test/pictures/{}.jpg", "item_id"),
    )
    catalogue.write_parquet(log / "items.parquet")
    rig.slatewise(settings, "import", log)
    rig.slatewise(settings, "promote", rig.slatewise(settings, "train")["model_version"])
    with patch.object(clock, "now", lambda: scaling.START):
        Registry(settings).start_experiment(INCOMING, 0.1)


def new_events() -> list[dict[str, object]]:
    """Enough to fill the page of events, with the longest timeline that a user can have."""
    when = {"timestamp": scaling.END - clock.MINUTE}
    events: list[dict[str, object]] = []
    for at in range(200):
        user, items = ("heavy", 1000) if at < 30 else (f"u{at}", scaling.LIST_SIZE)
        shown = [f"i{(37 * at + place) % scaling.ITEMS}" for place in range(items)]
        ids = {"user_id": user, "impression_id": f"new-{at}"} | when
        events += [{"type": "impression", "items": shown} | ids, {"type": "click"} | ids]
        events += [{"type": "click", "item_id": item} | ids for item in shown[::50]]
    return events


def pages(report: str, at: int) -> dict[str, tuple[str, dict[str, str]]]:
    """Another user and item in each round."""
    user, item = f"u{at}", f"i{97 * at % scaling.ITEMS}"
    return {
        "Overview": ("", {}),
        "Try a ranking": ("rank", {"user_id": user}),
        "The same with three rules": ("rank", {"user_id": user} | RULES),
        "The same with a query": ("rank", {"user_id": user, "query": f"kind c{at % 50}"}),
        "Users": ("users", {}),
        "A user": ("user", {"id": user}),
        "A user with 30 lists of 1,000 items": ("user", {"id": "heavy"}),
        "Items": ("items", {}),
        "A search for items": ("items", {"q": f"product {item}"}),
        "An item": ("item", {"id": item}),
        "Models": ("models", {}),
        "A report": (report, {}),
        "Events": ("events", {}),
    }


def measure(settings: Settings) -> None:
    status, report = rig.slatewise(settings, "up", "--detach"), Registry(settings).facts("1")["report"]
    http = urllib3.PoolManager(headers={"Authorization": f"Bearer {api_key(settings)}"}, retries=False)
    assert http.request("POST", status["events_url"], json=new_events()).status == 200
    while rig.slatewise(settings, "status")["lag"]:
        time.sleep(0.5)
    started, rounds, ready = time.perf_counter(), itertools.count(), dict[str, float]()
    http.request("GET", status["console_url"] + "sign-in")
    print(f"The console's process started in {time.perf_counter() - started:.1f} s")

    def browse(enough: Callable[[int], bool]) -> dict[str, str]:
        samples, done = defaultdict(list), 0
        while not enough(done):
            for name, (path, query) in pages(report, next(rounds)).items():
                began = time.perf_counter()
                response = http.request("GET", status["console_url"] + path, fields=query)
                samples[name].append(1000 * (time.perf_counter() - began))
                assert response.status == 200 and b'role="alert"' not in response.data, name
                if b"Clicks that join" in response.data or b"Verdict on" in response.data:
                    ready.setdefault(name, time.perf_counter() - started)
                time.sleep(0.1 * (len(ready) < 2))  # the counting gets only the time that is left over
            done += 1
        return {name: f"{median(own):.0f} ms, {max(own):.0f} ms" for name, own in samples.items()}

    columns = {"From the start, while it counts": browse(lambda _: len(ready) == 2)}
    columns["Afterwards"] = browse(lambda done: done == ROUNDS)
    print_table("Median, and slowest", columns)
    print(", ".join(f"{name} had its figures after {seconds:.0f} s" for name, seconds in ready.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000_000, help="displayed items")
    parser.add_argument("--home", type=Path, help="keep the home here, and use it again if it exists")
    arguments = parser.parse_args()
    with rig.scratch() as folder:
        home = (arguments.home or folder / "home").resolve()
        settings = Settings(home=home, epochs=1, denoiser="none", max_training_rows=200_000)
        if not home.exists():
            build(settings, folder, arguments.rows)
        try:
            measure(settings)
        finally:
            rig.slatewise(settings, "down")


if __name__ == "__main__":
    main()
