"""The client's side of HTTP: posting to one of the servers, and a sink for events on top of that."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
import urllib3

from slatewise.api import Refusal
from slatewise.errors import SlatewiseError
from slatewise.events_api import EventsRefusal, Receipt

EVENTS_SECONDS = 30  # for one try; the server itself gives up on Kafka long before


class Poster:
    """Posts JSON to one address, over connections that it keeps. Threads may share it."""

    def __init__(self, url: str, key: str, seconds: float, purpose: str) -> None:
        self._url, self._purpose = url, purpose
        self._pool = urllib3.PoolManager(
            maxsize=64,
            headers={"Authorization": f"Bearer {key}", "Content-Type": "application/json"},
            timeout=urllib3.Timeout(total=seconds),
            retries=False,
        )

    def post(self, body: bytes) -> urllib3.BaseHTTPResponse:
        try:
            try:
                return self._pool.request("POST", self._url, body=body)
            except urllib3.exceptions.ProtocolError:  # the server closed a connection as it was being reused
                return self._pool.request("POST", self._url, body=body)
        except urllib3.exceptions.HTTPError as error:
            raise SlatewiseError(f"{self._purpose} failed: {error}") from None

    def failure(self, response: urllib3.BaseHTTPResponse) -> SlatewiseError:
        return SlatewiseError(f"{self._purpose} failed with HTTP {response.status}: {reason(response)}")

    def close(self) -> None:
        self._pool.clear()


def reason(response: urllib3.BaseHTTPResponse) -> str:
    try:
        return msgspec.json.decode(response.data, type=Refusal).message
    except ValueError:
        return "not an answer of Slatewise's"


class HttpSink:
    """Takes a buffer's events to `web`. Only an answer that finds fault with an event gives it up."""

    def __init__(self, url: str, key: str) -> None:
        self._poster = Poster(url, key, EVENTS_SECONDS, "logging")

    def deliver(self, events: Sequence[bytes]) -> list[str]:
        response = self._poster.post(b"[%b]" % b",".join(events))
        if response.status == 413:  # a proxy's limit may be lower than the server's
            if not (half := len(events) // 2):
                return ["the event is too large for the server or its proxy"]
            return self.deliver(events[:half]) + self.deliver(events[half:])
        with suppress(ValueError):
            if response.status == 200:
                return [one.reason for one in msgspec.json.decode(response.data, type=Receipt).refused]
            if refused := msgspec.json.decode(response.data, type=EventsRefusal).refused:
                return [one.reason for one in refused]
        raise self._poster.failure(response)

    def close(self) -> None:
        self._poster.close()
