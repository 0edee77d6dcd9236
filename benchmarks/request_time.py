"""`slatewise serve` as a process, and the time of whole HTTP requests to it."""

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import msgspec
import uvloop

from infra.child import Child
from slatewise.api import RankRequest
from slatewise.heartbeat import read_heartbeats
from slatewise.key import api_key
from slatewise.settings import Settings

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
