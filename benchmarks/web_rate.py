"""Events a second that one `web` process hands to Kafka: `python -m benchmarks.web_rate`.

The events are the simulator's lists of 20 and their clicks, from 100,000 users. `web` is held to one core.
"""

import argparse
import json
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

from benchmarks.stream_rig import scratch
from streaming.simulator import Scenario, simulate
from tests.infra.web.site import Web
from tests.servers import Kafka

CALLERS = 8
CASES = [("secret", 100), ("publishable", 100), ("secret", 10_000), ("publishable", 1)]


def measure(web: Web, key: str, bodies: list[bytes], seconds: float) -> tuple[float, float, float]:
    """Events a second, events per CPU-second of `web`, and a request's median milliseconds."""
    [process], started = web.child.family(), time.perf_counter()
    used = sum(process.cpu_times()[:2])

    def call(first: int) -> list[tuple[int, float]]:
        answers = []
        for body in islice(cycle(bodies), first * len(bodies) // CALLERS, None):
            if (sent := time.perf_counter()) > started + seconds:
                break
            receipt = web.post(body, key).json()
            assert receipt.get("accepted") and not receipt["refused"], receipt
            answers.append((receipt["accepted"], time.perf_counter() - sent))
        return answers

    with ThreadPoolExecutor(CALLERS) as pool:
        counts, waits = zip(*(one for own in pool.map(call, range(CALLERS)) for one in own), strict=True)
    elapsed, used = time.perf_counter() - started, sum(process.cpu_times()[:2]) - used
    return sum(counts) / elapsed, sum(counts) / used, 1000 * statistics.median(waits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="of each of three runs")
    seconds = parser.parse_args().seconds
    world = Scenario(lists=10_000, list_size=20, one_click=True, users=100_000, catalog=False, profiles=False)
    events = list(islice(simulate(world), 20_000))
    with (
        scratch() as folder,
        Kafka(folder / "kafka") as kafka,
        Web(folder, kafka.address, publishable_rate=1e9) as web,
    ):
        os.sched_setaffinity(web.child.pid, [min(os.sched_getaffinity(0))])
        print(
            "| Key | Events in a request | Events/s | Range | Per CPU-second of `web` | Median request, ms |"
        )
        for kind, size in CASES:
            bodies = [json.dumps(events[at : at + size]).encode() for at in range(0, len(events), size)]
            _, *runs = (measure(web, getattr(web, kind), bodies, seconds) for _ in range(4))  # one warms up
            low, (rate, per_core, wait), high = sorted(runs)
            cells = f"{rate:,.0f} | {low[0]:,.0f}–{high[0]:,.0f} | {per_core:,.0f} | {wait:,.0f}"
            print(f"| {kind} | {size:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
