"""Translates Metarank's events. Their fields are lists of names and values, which no mapping can say."""

from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct

from slatewise.errors import InvalidEvent
from slatewise.events import CLICK, Fields
from slatewise.messages import (
    ActionMessage,
    ClickMessage,
    DisplayedItem,
    Id,
    ImpressionMessage,
    ItemMessage,
    Message,
    Time,
    UserMessage,
    name_field,
)
from slatewise.names import normal_name
from streaming.mapping.logins import Logins

EVENTS = "item", "metadata", "user", "ranking", "interaction"


class _Field(Struct):
    name: str
    value: str | bool | int | float | list[str | int | float] | None


class _Event(Struct, tag_field="event", kw_only=True):
    timestamp: Time
    fields: list[_Field] | None = None


class _Item(_Event, tag="item"):
    item: Id


class _Metadata(_Item, tag="metadata"):
    """The older name of an item event."""


class _User(_Event, tag="user"):
    user: Id


class _Ranked(Struct):
    id: Id
    relevancy: float | None = None
    fields: list[_Field] | None = None


class _Visit(_Event, kw_only=True):
    user: Id | None = None
    session: Id | None = None


class _Ranking(_Visit, tag="ranking"):
    id: Id
    items: list[_Ranked]


class _Interaction(_Visit, tag="interaction"):
    type: str
    item: Id
    id: Id | None = None
    ranking: Id | None = None


class _Keys(Struct):
    """Tells the formats apart: a message of ours may carry an `event` key, but always has one of our ids."""

    event: Any = None
    user_id: Any = None
    item_id: Any = None


_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_keys = msgspec.json.Decoder(_Keys).decode
_decode = msgspec.json.Decoder(_Item | _Metadata | _User | _Ranking | _Interaction).decode


class Metarank:
    name, names = "metarank", frozenset[str]()

    def __init__(self, click_types: Collection[str]) -> None:
        self._click_types = click_types
        self.logins = Logins()

    def translate(self, raw: bytes) -> list[bytes]:
        """Our messages for a Metarank event, or an array of them. Anything else comes back as it is."""
        if not raw.startswith(b"["):
            return self._translate(raw)
        try:
            return [message for one in _split(raw) for message in self._translate(bytes(one))] or [raw]
        except msgspec.DecodeError, RecursionError:
            return [raw]
        except InvalidEvent:
            self.logins.clear()
            raise

    def _translate(self, raw: bytes) -> list[bytes]:
        try:
            keys = _keys(raw)
        except ValueError, RecursionError:
            return [raw]
        if keys.event is None or keys.user_id is not None or keys.item_id is not None:
            return [raw]
        try:
            event = _decode(raw)
        except msgspec.ValidationError as error:
            raise InvalidEvent(name_field(error, "event")) from None
        except ValueError:
            raise InvalidEvent("event: not UTF-8; --encoding names the file's encoding") from None
        message = msgspec.json.encode(_message(event, self._click_types))
        if isinstance(event, _Visit) and (
            login := self.logins.new(event.user, event.session, event.timestamp)
        ):
            return [msgspec.json.encode(login), message]
        return [message]


def _message(event: _Item | _User | _Ranking | _Interaction, click_types: Collection[str]) -> Message:
    if isinstance(event, _Item):
        return ItemMessage(event.item, _fields(event.fields), timestamp=event.timestamp)
    if isinstance(event, _User):
        return UserMessage(event.user, _fields(event.fields), event.timestamp)
    if isinstance(event, _Ranking):
        items = [_displayed(item) for item in event.items]
        return ImpressionMessage(
            event.id, _visitor(event, event.id), event.timestamp, items, _fields(event.fields) or None
        )
    user, revenue = _visitor(event, event.ranking), _revenue(event.fields) if event.fields else None
    if event.type in click_types:
        return ClickMessage(user, event.item, event.timestamp, event.ranking, revenue)
    if normal_name(event.type) == CLICK and CLICK not in click_types:
        raise InvalidEvent("type: a click, which --click-types leaves out")
    return ActionMessage(event.type, user, event.item, event.timestamp, event.ranking, revenue, event.id)


def _visitor(event: _Visit, ranking: Id | None) -> Id:
    """With neither user nor session, a list and its clicks are a visitor of their own."""
    for known in event.user, event.session, ranking:
        if known is not None and known != "":
            return known
    raise InvalidEvent("user: missing, and there is no session or ranking to stand for one")


def _revenue(fields: list[_Field]) -> float | None:
    amount = _fields(fields).get("revenue")
    return amount if isinstance(amount, int | float) and not isinstance(amount, bool) else None


def _displayed(item: _Ranked) -> Id | DisplayedItem:
    fields = _fields(item.fields)
    if item.relevancy is not None:
        fields.setdefault("relevancy", item.relevancy)
    return DisplayedItem(item.id, fields=fields) if fields else item.id


def _fields(fields: list[_Field] | None) -> Fields:
    return {
        field.name: [_label(part) for part in field.value] if isinstance(field.value, list) else field.value
        for field in fields or ()
    }


def _label(part: str | int | float) -> str:
    return part if isinstance(part, str) else str(part).removesuffix(".0")
