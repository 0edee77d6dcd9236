"""The time and peak memory of a command, and a table of such figures. Needs Linux."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from benchmarks import stream_rig as rig
from infra.child import with_descendants
from slatewise.settings import Settings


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
    if status:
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
