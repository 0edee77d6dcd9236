"""Translates Metarank's events into our messages."""

from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct

from slatewise.errors import InvalidEvent
from slatewise.events import Fields
from slatewise.messages import (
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


class _Ranking(_Event, tag="ranking"):
    id: Id
    items: list[_Ranked]
    user: Id | None = None
    session: Id | None = None


class _Interaction(_Event, tag="interaction"):
    type: str
    item: Id
    ranking: Id | None = None
    user: Id | None = None
    session: Id | None = None


class _Keys(Struct):
    """Tells the formats apart: a message of ours may carry an `event` key, but always has one of our ids."""

    event: Any = None
    user_id: Any = None
    item_id: Any = None


_keys = msgspec.json.Decoder(_Keys).decode
_decode = msgspec.json.Decoder(_Item | _Metadata | _User | _Ranking | _Interaction).decode


def translate(raw: bytes, click_types: Collection[str]) -> bytes:
    """Our message for a Metarank event. Any other line comes back as it is."""
    try:
        keys = _keys(raw)
    except (ValueError, RecursionError):
        return raw
    if keys.event is None or keys.user_id is not None or keys.item_id is not None:
        return raw
    try:
        return msgspec.json.encode(_message(_decode(raw), click_types))
    except msgspec.ValidationError as error:
        raise InvalidEvent(name_field(error, "event")) from None
    except UnicodeDecodeError:
        raise InvalidEvent("event: not UTF-8; --encoding names the file's encoding") from None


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
    if event.type not in click_types:
        raise InvalidEvent(f"type: {event.type[:40]!r} is not a click; --click-types can make it one")
    if event.ranking is None:
        raise InvalidEvent("ranking: missing, so the click belongs to no list")
    return ClickMessage(_visitor(event, event.ranking), event.item, event.timestamp, event.ranking)


def _visitor(event: _Ranking | _Interaction, ranking: Id) -> Id:
    """With neither user nor session, a list and its clicks are a visitor of their own."""
    for known in event.user, event.session:
        if known is not None and known != "":
            return known
    return ranking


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
