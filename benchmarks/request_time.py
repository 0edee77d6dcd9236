"""The time of whole HTTP requests to `slatewise serve`, beside the bare forward pass of Torch-RecHub's DIN.

The user has a full state: 30 lists of 20 items and 50 clicks. The catalogue has 100,000 items. A request
runs neither PCAM nor FCFM, so a model without contexts differs only in what is read from the online store:
that row is timed with a twin of the user whose stored clicks have no contexts.
"""

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import numpy as np
import uvloop
from msgspec.structs import replace

from benchmarks.retrieval import deploy, load
from feature_repo.online import open_online
from feature_repo.users.ingest import Ingest
from infra.child import Child
from slatewise.api import RankRequest
from slatewise.heartbeat import read_heartbeats
from slatewise.key import api_key
from slatewise.registry import Registry
from slatewise.settings import Settings
from slatewise.state import MAX_CLICKS, MAX_LISTS
from streaming.simulator import Scenario

SCENARIO = Scenario(items=100_000, lists=3000, list_size=20, users=40)
USER, TWIN = "u0", "twin"
CANDIDATES = [f"i{number}" for number in np.random.default_rng(0).choice(SCENARIO.items, 200, replace=False)]
REQUESTS = {
    "200 candidates": RankRequest(USER, [*CANDIDATES]),
    "without contexts": RankRequest(TWIN, [*CANDIDATES]),
    "10 of 100,000": RankRequest(USER),
}
PRESETS, CALLERS = ("paper", "default"), (1, 8, 64)

Samples = list[float]


@dataclass(frozen=True)
class Server:
    child: Child
    facts: dict[str, Any]
    key: str


@contextmanager
def serving(settings: Settings) -> Iterator[Server]:
    """`slatewise serve`, from when it is ready."""
    command = [sys.executable, "-m", "infra", "serve"]
    child = Child("serve", command, settings.home / "logs" / "serve.log", settings.environment())
    child.start()
    try:
        child.wait_until(lambda: any(beat.pid == child.pid for beat in read_heartbeats(settings)), 300)
        [facts] = [beat.facts for beat in read_heartbeats(settings) if beat.pid == child.pid]
        yield Server(child, facts, api_key(settings))
    finally:
        child.stop()


def call(server: Server, request: RankRequest, count: int, callers: int = 1) -> tuple[Samples, float]:
    """Each request's seconds, and requests per second. Every caller keeps its connection."""
    url, body = urlsplit(server.facts["rank_url"]), msgspec.json.encode(request)
    head = f"POST {url.path} HTTP/1.1\r\nHost: {url.netloc}\r\nAuthorization: Bearer {server.key}\r\n"
    message = f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
    seconds: Samples = []

    async def caller(turns: Iterator[int]) -> None:
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        for _ in turns:
            started = time.perf_counter()
            writer.write(message)
            headers = (await reader.readuntil(b"\r\n\r\n")).lower()
            answer = await reader.readexactly(int(headers.partition(b"content-length:")[2].split()[0]))
            seconds.append(time.perf_counter() - started)
            if not headers.startswith(b"http/1.1 200") or b'"degraded"' in answer:
                raise RuntimeError(f"not a full answer: {answer[:200]!r}")
        writer.close()

    async def run() -> float:
        turns, started = iter(range(count)), time.perf_counter()
        await asyncio.wait_for(asyncio.gather(*(caller(turns) for _ in range(callers))), 300)
        return count / (time.perf_counter() - started)

    return seconds, uvloop.run(run())


def latencies(server: Server, rounds: int) -> dict[str, Samples]:
    """Seconds for each of REQUESTS. They take turns, so that a busy moment weighs on all alike."""
    seconds: dict[str, Samples] = {name: [] for name in REQUESTS}
    for _ in range(rounds):
        for name, request in REQUESTS.items():
            seconds[name] += call(server, request, 55)[0][5:]
    return seconds


def measure(folder: Path, rounds: int = 10) -> dict[str, Samples]:
    """Every row's samples by name: seconds, except in the rows that end with "per second"."""
    from benchmarks.rechub import ATTENTIONS, PRECISIONS, forward_seconds

    settings = Settings(home=folder / "requests", epochs=1, denoise_strength=0.0)
    load(settings, SCENARIO)
    versions = {preset: deploy(replace(settings, preset=preset)) for preset in PRESETS}
    rows: dict[str, Samples] = {}
    for precision in PRECISIONS:
        for peer in ATTENTIONS:
            rows[f"{peer}, {precision}"] = forward_seconds(peer, precision, 10 * rounds)
        for preset, version in versions.items():
            _serve_with_twin(settings, version)
            with serving(replace(settings, serving_precision=precision)) as server:
                call(server, RankRequest(items=[]), 1000 * rounds, 4)  # the JVM compiles what runs often
                for name, seconds in latencies(server, rounds).items():
                    rows[f"{name}, {preset}, {precision}"] = seconds
                for callers in CALLERS if (preset, precision) == ("default", "fp32") else ():
                    runs = [call(server, REQUESTS["200 candidates"], 64 * rounds, callers) for _ in range(3)]
                    rows[f"{callers} callers"] = [sample for seconds, _ in runs for sample in seconds]
                    rows[f"{callers} callers, per second"] = [rate for _, rate in runs]
    return rows


def _serve_with_twin(settings: Settings, version: str) -> None:
    Registry(settings).promote(version)
    Ingest(settings).reencode()
    store = open_online(settings)
    [row] = store.read([USER])
    assert (len(row.state.lists), len(row.state.clicks), row.model_version) == (
        MAX_LISTS,
        MAX_CLICKS,
        version,
    )
    row.state.clicks = [replace(click, context=[], context_positions=[]) for click in row.state.clicks]
    store.write(store.snapshot([TWIN]), {TWIN: row}, {})
