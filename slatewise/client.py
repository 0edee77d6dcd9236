"""A client for applications: ranks over HTTP, and logs events to Kafka."""

import os
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, Self, TypeVar

import msgspec
import urllib3

from slatewise import clock
from slatewise.api import RANK_PATH, Candidate, Filter, InvalidRequest, RankRequest, RankResponse, Refusal
from slatewise.buffer import Buffer
from slatewise.errors import SlatewiseError, UsageError
from slatewise.events import Fields
from slatewise.messages import (
    ActionMessage,
    ClickMessage,
    DisplayedItem,
    Id,
    IdentifyMessage,
    ImpressionMessage,
    Message,
    Time,
    parse,
)
from slatewise.objective import Objective
from slatewise.settings import Settings, load_settings

FLUSH_SECONDS = 30
LINGER_SECONDS = 0.005
PATIENCE_SECONDS = 2

T = TypeVar("T")


class _Connections(NamedTuple):
    http: urllib3.PoolManager
    buffer: Buffer


class Client:
    """Share one among threads and forked processes. Close it, or leave its `with` block, when you are done.

    `url` is the server's address or its full `rank_url`. `settings` say where Kafka is; without them
    they are loaded as the command line loads them, when the first event is logged. Logging returns at once,
    and raises InvalidEvent for what the stream would refuse.
    """

    def __init__(self, url: str, key: str, *, timeout: float = 5.0, settings: Settings | None = None) -> None:
        key = key.strip()
        if not (key.isascii() and key.isprintable()):  # the HTTP library would quote the key in its error
            raise UsageError("the API key holds characters that no key has")
        self._url = url.rstrip("/").removesuffix(RANK_PATH) + RANK_PATH
        # Here, and not in the buffer's thread: a fork in the middle of an import leaves the child stuck.
        from slatewise.kafka import KafkaSink

        self._key, self._timeout, self._settings = key, timeout, settings
        self._open_sink = lambda: KafkaSink(self._loaded_settings())
        self._by_process: dict[int, _Connections] = {}

    def rank(
        self,
        user_id: Id | None = None,
        items: Sequence[str | int | Candidate] | None = None,
        *,
        fields: Fields | None = None,
        surface: str | None = None,
        k: int | None = None,
        filter: Filter | None = None,
        exclude: Sequence[str | int] | None = None,
        explain: bool = False,
        explore: float | None = None,
        objective: Objective | None = None,
        ordered: bool | None = None,
    ) -> RankResponse:
        """Rank `items`, or recommend from the catalogue. Raises InvalidRequest or SlatewiseError."""
        candidates = None if items is None else _listed(items, "items")
        excluded = None if exclude is None else _listed(exclude, "exclude")
        request = RankRequest(
            user_id=user_id,
            items=candidates,
            fields=fields,
            surface=surface,
            k=k,
            filter=filter,
            exclude=excluded,
            explain=explain,
            explore=explore,
            objective=objective,
            ordered=ordered,
        )
        response = self._post(msgspec.json.encode(request))
        try:
            if response.status == 200:
                return msgspec.json.decode(response.data, type=RankResponse)
            reason = msgspec.json.decode(response.data, type=Refusal).message
        except ValueError:
            reason = "not an answer of Slatewise's"
        if response.status in (400, 413, 422):
            raise InvalidRequest(reason)
        raise SlatewiseError(f"ranking failed with HTTP {response.status}: {reason}")

    def log_impression(
        self,
        user_id: Id,
        impression_id: Id,
        items: Sequence[str | int | DisplayedItem],
        *,
        model_version: str | None = None,
        fields: Fields | None = None,
        surface: str | None = None,
        ordered: bool = True,
        timestamp: Time | datetime | None = None,
    ) -> None:
        """Queue the list that was displayed, under the `impression_id` and `model_version` of its ranking."""
        shown = _listed(items, "items")
        self._log(
            ImpressionMessage(
                impression_id, user_id, _time(timestamp), shown, fields, surface, model_version, ordered
            )
        )

    def log_click(
        self,
        user_id: Id,
        impression_id: Id | None,
        item_id: Id,
        *,
        revenue: float | None = None,
        timestamp: Time | datetime | None = None,
    ) -> None:
        """Queue a click. With no `impression_id` it joins the user's newest list that holds the item."""
        self._log(ClickMessage(user_id, item_id, _time(timestamp), impression_id, revenue))

    def log_action(
        self,
        user_id: Id,
        action: str,
        item_id: Id,
        *,
        impression_id: Id | None = None,
        revenue: float | None = None,
        event_id: Id | None = None,
        timestamp: Time | datetime | None = None,
    ) -> None:
        """Queue anything else that the user did with an item, such as `cart` or `purchase`."""
        self._log(ActionMessage(action, user_id, item_id, _time(timestamp), impression_id, revenue, event_id))

    def identify(self, user_id: Id, anonymous_id: Id, *, timestamp: Time | datetime | None = None) -> None:
        """Queue a login, which makes the events logged under `anonymous_id` the user's."""
        self._log(IdentifyMessage(user_id, anonymous_id, _time(timestamp)))

    @property
    def dropped(self) -> int:
        """How many events this process has lost: to a full buffer, a refusal, or closing in an outage."""
        return self._own().buffer.dropped

    def flush(self, timeout: float = FLUSH_SECONDS) -> None:
        """Wait until the events logged so far are stored.

        Raises SlatewiseError if any was dropped since the last flush, or still waits. Those are tried again.
        """
        self._own().buffer.flush(timeout)

    def close(self, timeout: float = FLUSH_SECONDS) -> None:
        """As `flush`, but what still waits is dropped."""
        self._own().http.clear()
        self._own().buffer.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _own(self) -> _Connections:
        """This process's. A forked child has none of its parent's threads, and must not use its sockets."""
        if own := self._by_process.get(pid := os.getpid()):
            return own
        http = urllib3.PoolManager(
            maxsize=64,
            headers={"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"},
            timeout=urllib3.Timeout(total=self._timeout),
            retries=False,
        )
        buffer = Buffer(self._open_sink, linger=LINGER_SECONDS, patience=PATIENCE_SECONDS)
        return self._by_process.setdefault(pid, _Connections(http, buffer))

    def _loaded_settings(self) -> Settings:
        self._settings = self._settings or load_settings()
        return self._settings

    def _post(self, body: bytes) -> urllib3.BaseHTTPResponse:
        http = self._own().http
        try:
            try:
                return http.request("POST", self._url, body=body)
            except urllib3.exceptions.ProtocolError:  # the server closed a connection as it was being reused
                return http.request("POST", self._url, body=body)
        except urllib3.exceptions.HTTPError as error:
            raise SlatewiseError(f"ranking failed: {error}") from None

    def _log(self, message: Message) -> None:
        raw = msgspec.json.encode(message)
        parse(raw, arrival=clock.now(), first_position=self._loaded_settings().first_position)
        self._own().buffer.put(raw)


def _listed(items: Sequence[T], name: str) -> list[T]:
    if isinstance(items, str):
        raise InvalidRequest(f"{name}: a list of ids, not one string")
    return list(items)


def _time(timestamp: Time | datetime | None) -> Time:
    """A datetime with no zone is local time, as everywhere in Python."""
    if isinstance(timestamp, datetime):
        return timestamp.astimezone().isoformat()
    return clock.now() if timestamp is None else timestamp
