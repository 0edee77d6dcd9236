"""A client for applications: ranks over HTTP, and logs events to Kafka."""

import threading
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Self, TypeVar

import msgspec
import urllib3

from slatewise import clock
from slatewise.api import RANK_PATH, Candidate, Filter, InvalidRequest, RankRequest, RankResponse, Refusal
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

if TYPE_CHECKING:
    from slatewise.kafka import Producer

T = TypeVar("T")


class Client:
    """Share one among threads, and close it (or leave its `with` block) so that queued events are sent.

    `url` is the server's address or its full `rank_url`. `settings` say where Kafka is; without them
    they are loaded as the command line loads them, when the first event is logged. Logging raises
    InvalidEvent for what the stream would refuse.
    """

    def __init__(self, url: str, key: str, *, timeout: float = 5.0, settings: Settings | None = None) -> None:
        key = key.strip()
        if not (key.isascii() and key.isprintable()):  # the HTTP library would quote the key in its error
            raise UsageError("the API key holds characters that no key has")
        self._url = url.rstrip("/").removesuffix(RANK_PATH) + RANK_PATH
        self._http = urllib3.PoolManager(
            maxsize=64,
            headers={"Authorization": f"Bearer {key}", "Content-Type": "application/json"},
            timeout=urllib3.Timeout(total=timeout),
            retries=False,
        )
        self._settings = settings
        self._producer: Producer | None = None
        self._connecting = threading.Lock()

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

    def flush(self) -> None:
        """Wait until Kafka has every logged event, and raise if it refused any."""
        if self._producer:
            self._producer.flush()

    def close(self) -> None:
        self._http.clear()
        producer, self._producer = self._producer, None
        if producer:
            producer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _post(self, body: bytes) -> urllib3.BaseHTTPResponse:
        try:
            try:
                return self._http.request("POST", self._url, body=body)
            except urllib3.exceptions.ProtocolError:  # the server closed a connection as it was being reused
                return self._http.request("POST", self._url, body=body)
        except urllib3.exceptions.HTTPError as error:
            raise SlatewiseError(f"ranking failed: {error}") from None

    def _log(self, message: Message) -> None:
        from slatewise.kafka import Producer  # a caller that only ranks needs no Kafka client

        with self._connecting:
            self._settings = self._settings or load_settings()
            raw = msgspec.json.encode(message)
            parse(raw, arrival=clock.now(), first_position=self._settings.first_position)
            producer = self._producer = self._producer or Producer(self._settings)
        producer.send(raw)


def _listed(items: Sequence[T], name: str) -> list[T]:
    if isinstance(items, str):
        raise InvalidRequest(f"{name}: a list of ids, not one string")
    return list(items)


def _time(timestamp: Time | datetime | None) -> Time:
    """A datetime with no zone is local time, as everywhere in Python."""
    if isinstance(timestamp, datetime):
        return timestamp.astimezone().isoformat()
    return clock.now() if timestamp is None else timestamp
