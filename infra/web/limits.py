"""Which pages may send events, how fast one address may, and how much may wait in memory."""

import fnmatch
import ipaddress
import math
import re
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

from slatewise.settings import Settings

LOCAL_ORIGINS = r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?\Z"
BURST_SECONDS = 10
MAX_ADDRESSES = 100_000
MAX_WAITING_BYTES = 64_000_000


class Refused(Exception):
    """The whole request is."""

    def __init__(self, status: HTTPStatus, message: str, retry_seconds: int | None = None) -> None:
        super().__init__(message)
        self.status, self.retry_seconds = status, retry_seconds


def origin_pattern(settings: Settings) -> re.Pattern[str]:
    allowed = [fnmatch.translate(one.lower().rstrip("/")) for one in settings.allowed_origins]
    return re.compile("|".join(allowed) or LOCAL_ORIGINS)


class RateLimit:
    """A token bucket for each address. One large request may overdraw it, and the next then waits."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._full_at: OrderedDict[str, float] = OrderedDict()

    def check(self, address: str) -> None:
        wait = self._full_at.get(_network(address), 0) - time.monotonic() - BURST_SECONDS
        if wait > 0:
            message = f"rate: over {self._per_second:g} events a second from one address (publishable_rate)"
            raise Refused(HTTPStatus.TOO_MANY_REQUESTS, message, math.ceil(wait))

    def spend(self, address: str, events: float) -> None:
        network = _network(address)
        start = max(self._full_at.pop(network, 0), time.monotonic())
        self._full_at[network] = start + events / self._per_second
        if len(self._full_at) > MAX_ADDRESSES:
            self._full_at.popitem(last=False)


class MemoryLimit:
    """Bounds the bodies that are being read, or are waiting for Kafka."""

    def __init__(self) -> None:
        self._held = 0

    @contextmanager
    def holding(self) -> Iterator[Callable[[int], None]]:
        """Gives the function to tell of each piece as it arrives. All are given back at the end."""
        own = 0

        def hold(size: int) -> None:
            nonlocal own
            if self._held + size > MAX_WAITING_BYTES:
                raise Refused(HTTPStatus.SERVICE_UNAVAILABLE, "too many events are waiting", 1)
            self._held, own = self._held + size, own + size

        try:
            yield hold
        finally:
            self._held -= own


def _network(address: str) -> str:
    """One IPv6 customer has a whole /64."""
    if ":" in address:
        with suppress(ValueError):
            parsed = ipaddress.IPv6Address(address)
            return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
    return address
