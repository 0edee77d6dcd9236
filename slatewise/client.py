"""A client for applications: ranks over HTTP, and logs events over HTTP or straight to Kafka."""

import os
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, Self

import msgspec

from slatewise import clock
from slatewise.api import RANK_PATH, Candidates, InvalidRequest, RankResponse, encode_request, listed
from slatewise.buffer import Buffer, Sink
from slatewise.errors import UsageError
from slatewise.events import Fields
from slatewise.events_api import EVENTS_PATH, TOKEN_SECONDS, sign_user
from slatewise.http_client import HttpSink, Poster, reason
from slatewise.messages import (
    ActionMessage,
    ClickMessage,
    DisplayedItem,
    Id,
    IdentifyMessage,
    ImpressionMessage,
    ItemMessage,
    Message,
    Time,
    UserMessage,
    encode,
    parse,
)
from slatewise.settings import Settings, load_settings

FLUSH_SECONDS = 30
LINGER_SECONDS = 0.005
PATIENCE_SECONDS = 2


class _Connections(NamedTuple):
    ranking: Poster
    buffer: Buffer


class Client:
    """Share one among threads and forked processes. Close it, or leave its `with` block, when you are done.

    `url` is the ranking server's address or its full `rank_url`. Events go to `events_url`, or without it to
    the Kafka that `settings` name, which default to those of the command line. Logging returns at once, and
    raises InvalidEvent for what the stream would refuse.
    """

    def __init__(
        self,
        url: str,
        key: str,
        *,
        events_url: str | None = None,
        timeout: float = 5.0,
        settings: Settings | None = None,
    ) -> None:
        key = key.strip()
        if not (key.isascii() and key.isprintable()):  # the HTTP library would quote the key in its error
            raise UsageError("the API key holds characters that no key has")
        self._url, self._key, self._timeout = _address(url, RANK_PATH), key, timeout
        self._settings, self._over_http = settings, events_url is not None
        self._by_process: dict[int, _Connections] = {}
        self._open_sink: Callable[[], Sink]
        if events_url is not None:
            self._open_sink = partial(HttpSink, _address(events_url, EVENTS_PATH), key)
        else:
            # Here, and not in the buffer's thread: a fork in the middle of an import leaves the child stuck.
            from slatewise.kafka import KafkaSink

            self._open_sink = lambda: KafkaSink(self._loaded_settings())

    def rank(self, user_id: Id | None = None, items: Candidates | None = None, **keys: Any) -> RankResponse:
        """Rank `items`, or recommend from the catalogue. Raises InvalidRequest or SlatewiseError.

        `keys` are any others of `RankRequest`, such as `k`, `surface` and `filter`.
        """
        poster = self._own().ranking
        response = poster.post(encode_request(user_id, items, keys))
        if response.status in (400, 413, 422):
            raise InvalidRequest(reason(response))
        if response.status != 200:
            raise poster.failure(response)
        try:
            return msgspec.json.decode(response.data, type=RankResponse)
        except ValueError:
            raise poster.failure(response) from None

    def log_impression(
        self,
        user_id: Id,
        impression_id: Id,
        items: Iterable[str | int | DisplayedItem | Mapping[str, Any]],
        *,
        model_version: str | None = None,
        fields: Fields | None = None,
        surface: str | None = None,
        ordered: bool = True,
        timestamp: Time | datetime | None = None,
    ) -> None:
        """Queue the list that was displayed, under the `impression_id` and `model_version` of its ranking."""
        shown = listed(items, "items")
        self.log(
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
        self.log(ClickMessage(user_id, item_id, _time(timestamp), impression_id, revenue))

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
        self.log(ActionMessage(action, user_id, item_id, _time(timestamp), impression_id, revenue, event_id))

    def identify(self, user_id: Id, anonymous_id: Id, *, timestamp: Time | datetime | None = None) -> None:
        """Queue a login, which makes the events logged under `anonymous_id` the user's."""
        self.log(IdentifyMessage(user_id, anonymous_id, _time(timestamp)))

    def log_item(
        self,
        item_id: Id,
        fields: Fields | None = None,
        *,
        available: bool | None = None,
        timestamp: Time | datetime | None = None,
    ) -> None:
        """Queue new values for some of an item's fields. None deletes one, and the others stay."""
        self.log(ItemMessage(item_id, fields, available, None if timestamp is None else _time(timestamp)))

    def log_user(self, user_id: Id, fields: Fields, *, timestamp: Time | datetime | None = None) -> None:
        """Queue new values for some of a user's fields."""
        self.log(UserMessage(user_id, fields, None if timestamp is None else _time(timestamp)))

    def log(self, event: Message | Mapping[str, Any]) -> None:
        """Queue any event, such as a dict in the form of its JSON."""
        # Only the server knows whether its positions count from 0, which takes both kinds.
        first_position = 0 if self._over_http else self._loaded_settings().first_position
        parse(raw := encode(event), arrival=clock.now(), first_position=first_position)
        self._own().buffer.put(raw)

    def token(self, user_id: Id, seconds: int = TOKEN_SECONDS) -> str:
        """What a page needs to send `identify` for this user, signed with this client's secret key."""
        return sign_user(self._key, user_id, seconds)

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
        self._own().ranking.close()
        self._own().buffer.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _own(self) -> _Connections:
        """This process's. A forked child has none of its parent's threads, and must not use its sockets."""
        if own := self._by_process.get(pid := os.getpid()):
            return own
        ranking = Poster(self._url, self._key, self._timeout, "ranking")
        buffer = Buffer(self._open_sink, linger=LINGER_SECONDS, patience=PATIENCE_SECONDS)
        return self._by_process.setdefault(pid, _Connections(ranking, buffer))

    def _loaded_settings(self) -> Settings:
        self._settings = self._settings or load_settings()
        return self._settings


def _address(url: str, path: str) -> str:
    return url.strip().rstrip("/").removesuffix(path) + path


def _time(timestamp: Time | datetime | None) -> Time:
    """A datetime with no zone is local time, as everywhere in Python."""
    if isinstance(timestamp, datetime):
        return timestamp.astimezone().isoformat()
    return clock.now() if timestamp is None else timestamp
