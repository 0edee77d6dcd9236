"""The time and peak memory of each command, on logs of several sizes and shapes. Needs Linux.

python -m benchmarks.breadth [--rows 2000 1000000 10000000]
"""

import argparse
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from benchmarks import stream_rig as rig
from benchmarks.request_time import call, serving
from infra.child import with_descendants
from slatewise.api import Candidate, RankRequest
from slatewise.settings import Settings
from streaming.simulator import Scenario, simulate

LIST_SIZE = 20
LISTS_PER_USER = {"heavy": 1000, "light": 2}
ITEMS = [f"i{number}" for number in range(5000)]
REQUESTS = {
    "10 candidates": RankRequest("u0", [*ITEMS[:10]]),
    "5,000 candidates": RankRequest("u0", [*ITEMS]),
    "200 with fields and bids": RankRequest("u0", [Candidate(one, {"price": 9.5}, 1) for one in ITEMS[:200]]),
    "recommend, stranger": RankRequest("stranger"),
    "recommend, filtered": RankRequest("u0", filter={"category": "category-3", "price": {"max": 50}}),
    "recommend, explain, explore": RankRequest("u0", explain=True, explore=0.2),
}


def timed(settings: Settings, *arguments: object) -> str:
    """A command's time and, from 0.5 GB on, the peak of the resident memory of all its processes."""
    started, command = time.perf_counter(), [*rig.SLATEWISE, *map(str, arguments)]
    process = psutil.Popen(command, env=settings.environment(), stdout=subprocess.DEVNULL)
    ended = threading.Event()
    with ThreadPoolExecutor(1) as watcher:
        together = watcher.submit(_peak_bytes, process, ended)
        try:
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            ended.set()
    if status and arguments[0] != "status":  # which finds nothing running
        raise RuntimeError(f"{command} failed")
    peak = max(together.result(), usage.ru_maxrss * 1024)
    figure = f"{time.perf_counter() - started:.1f} s" + f", {peak / 1e9:.1f} GB" * (peak > 5e8)
    print(arguments[0], figure, file=sys.stderr)
    return figure


def _peak_bytes(process: psutil.Process, ended: threading.Event) -> int:
    peak = 0
    while not ended.wait(0.25):
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(one.memory_info().rss for one in with_descendants([process])))
    return peak


def print_table(title: str, columns: dict[str, dict[str, str]]) -> None:
    lines = [[title, *columns], ["---"] * (1 + len(columns))]
    lines += [[name, *(column[name] for column in columns.values())] for name in next(iter(columns.values()))]
    print("\n".join(f"| {' | '.join(cells)} |" for cells in lines))


def measure(folder: Path, rows: int, lists_per_user: int) -> Iterator[tuple[str, str]]:
    lists = rows // LIST_SIZE
    world = Scenario(lists=lists, list_size=LIST_SIZE, items=10_000, click_rate=0.05, user_skew=0)
    world = replace(world, users=max(2, lists // lists_per_user))
    # Other traffic of the same users, after the log.
    more = replace(world, lists=100, episode=1, catalog=False, profiles=False, days=0.01)
    news = (one | {"impression_id": f"new-{one['impression_id']}"} for one in simulate(more))
    log, small = folder / "log.jsonl", rig.write_lines(folder / "small.jsonl", news)
    rig.write_lines(log, simulate(world))
    settings = Settings(home=folder / "home", epochs=1, denoise_strength=0.02)
    commands: dict[str, list[object]] = {
        "`import`": ["import", log],
        "`materialize --all`": ["materialize", "--all"],
        "`train`": ["train", "--no-promote"],
        "`promote`": ["promote", 1],
        "`evaluate`": ["evaluate"],
        "`import` of 100 more lists": ["import", small],
        "`materialize`": ["materialize"],
        "`rank`": ["rank", "u0"],
        "`user`": ["user", "u0"],
        "`forget`": ["forget", "u1"],
        "`models`": ["models"],
        "`export`": ["export", folder / "model.mar"],
        "`status`": ["status"],
        "`--help`": ["--help"],
    }
    for name, arguments in commands.items():
        yield name, timed(settings, *arguments)
    with serving(settings) as server:
        call(server, RankRequest(items=[]), 2000, 4)
        for name, request in REQUESTS.items():
            yield f"HTTP: {name}", f"{1000 * np.median(call(server, request, 50)[0]):.1f} ms"
    for part in "tables", "online":
        size = sum(file.stat().st_size for file in (settings.home / part).rglob("*") if file.is_file())
        yield f"`{part}/` on disk", f"{size / 1e6:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", nargs="+", type=int, default=[2000, 1_000_000], help="displayed items")
    columns: dict[str, dict[str, str]] = {}
    for rows in parser.parse_args().rows:
        for shape, lists_per_user in LISTS_PER_USER.items():
            if rows >= LIST_SIZE * lists_per_user:
                with rig.scratch() as folder:
                    columns[f"{rows:,}, {shape}"] = dict(measure(folder, rows, lists_per_user))
    print_table("Displayed items, users", columns)


if __name__ == "__main__":
    main()
