"""Events as producers write them, and the one place where they are validated."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import reduce
from operator import getitem
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from slatewise import clock
from slatewise.errors import InvalidEvent
from slatewise.events import (
    CLICK,
    MAX_CANDIDATES,
    MAX_ITEMS,
    Action,
    Answer,
    Click,
    Event,
    Fields,
    Identify,
    Impression,
    ItemRecord,
    UserRecord,
)
from slatewise.names import normal_event, normal_fields, normal_name

MAX_EVENT_BYTES = 1_000_000
MAX_ID_BYTES = 256
_SHORT_ID = MAX_ID_BYTES // 4  # a character takes up to 4
MAX_ACTION_LENGTH = 64
MAX_AHEAD = 10 * clock.MINUTE
MAX_DIGITS = 308  # a longer integer is more than a float holds

Id = Annotated[str | int, Meta(description='Up to 256 bytes. 7 and "7" are one id, "007" another.')]
Time = Annotated[str | int | float, Meta(description="ISO 8601, or an epoch in s, ms, µs or ns.")]
Revenue = Annotated[float, Meta(ge=-1e15, le=1e15)]
Chance = Annotated[float, Meta(ge=0, le=1)]
Slot = Annotated[int, Meta(ge=1, le=MAX_CANDIDATES)]


class _Message(Struct, tag_field="type", omit_defaults=True):
    pass


class DisplayedItem(Struct, omit_defaults=True):
    """An item in a list, with its position, the fields it was shown with and its incoming rank."""

    item_id: Id
    position: Annotated[int, Meta(ge=0, le=1_000_000_000)] | None = None
    fields: Fields | None = None
    rank: Annotated[int, Meta(ge=0, le=1_000_000_000)] | None = None


class ImpressionMessage(_Message, tag="impression"):
    """One displayed list. Messages that share a user and an impression id are one list."""

    impression_id: Id
    user_id: Id
    timestamp: Time
    items: Annotated[list[str | int | DisplayedItem], Meta(min_length=1, max_length=MAX_ITEMS)]
    fields: Fields | None = None
    surface: str | None = None
    model_version: Id | None = None
    ordered: bool = True


class ClickMessage(_Message, tag="click"):
    """A click on an item. Without `impression_id` it joins the user's newest list that holds the item."""

    user_id: Id
    item_id: Id
    timestamp: Time
    impression_id: Id | None = None
    revenue: Revenue | None = None


class ActionMessage(_Message, tag="action"):
    """Anything else that a user does with an item, such as a view, a purchase or a like."""

    action: str
    user_id: Id
    item_id: Id
    timestamp: Time
    impression_id: Id | None = None
    revenue: Revenue | None = None
    event_id: Id | None = None


class IdentifyMessage(_Message, tag="identify"):
    """A login, which makes the events of the visitor `anonymous_id` the user's."""

    user_id: Id
    anonymous_id: Id
    timestamp: Time


class AnswerMessage(_Message, tag="answer"):
    """The server's own record of a request. Applications do not send it."""

    user_id: Id
    impression_id: Id
    timestamp: Time
    candidates: Annotated[list[str], Meta(max_length=MAX_CANDIDATES)]
    candidate_fields: list[Fields] | None = None
    fields: Fields = {}
    surface: str = ""
    model_version: str | None = None
    ordered: bool = True
    retrieved: bool = False
    top: list[str] = []
    swap_chance: Chance = 0.0
    swapped: tuple[Slot, Slot] | None = None
    explored: dict[str, Chance] = {}
    pinned: list[str] = []
    boosted: dict[str, Annotated[float, Meta(ge=1e-30, le=1e30)]] = {}


class ItemMessage(_Message, tag="item"):
    """New values for some of an item's fields; null deletes one."""

    item_id: Id
    fields: Fields | None = None
    available: bool | None = None
    timestamp: Time | None = None


class UserMessage(_Message, tag="user"):
    """New values for some of a user's fields; null deletes one."""

    user_id: Id
    fields: Fields | None = None
    timestamp: Time | None = None


Message = (
    ImpressionMessage
    | ClickMessage
    | ActionMessage
    | IdentifyMessage
    | AnswerMessage
    | ItemMessage
    | UserMessage
)
_decoder = msgspec.json.Decoder(
    Message, strict=False
)  # which takes 2.0 for a position, and "9.5" for revenue


def _plain(value: Any) -> Any:
    """The scalars, arrays and columns of NumPy, pandas and Polars, and other collections, as Python's own."""
    if isinstance(value, datetime):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    raise TypeError(f"JSON has no form for a {type(value).__name__}")


encode = msgspec.json.Encoder(enc_hook=_plain).encode
_POSITIONS = list(range(1, MAX_ITEMS + 1))
_AS_ZEROS, _LONG_NUMBER = bytes.maketrans(b"123456789", b"0" * 9), b"0" * (MAX_DIGITS + 1)
_STRIDE = 25  # bytes; a sample of them clears most messages of having a long number
_SAMPLED_NUMBER = b"0" * (len(_LONG_NUMBER) // _STRIDE)


def parse(raw: bytes, *, arrival: int, sequence: int = 0, first_position: int = 1) -> Event:
    """Validate one JSON message, or raise InvalidEvent with the reason.

    `arrival` and `sequence` date a record that has no timestamp. They must not change when a message is
    read again: Kafka's own timestamp and offset serve.
    """
    if len(raw) > MAX_EVENT_BYTES:
        raise InvalidEvent(f"event: larger than {MAX_EVENT_BYTES:,} bytes")
    if len(raw) > MAX_DIGITS and _has_long_integer(raw):
        raise InvalidEvent(f"event: a number has more than {MAX_DIGITS} digits")
    try:
        message: Message = decode_json(raw, _decoder.decode)
    except msgspec.ValidationError as error:
        raise InvalidEvent(name_field(error, "event", raw, fields=Fields)) from None
    except (ValueError, RecursionError) as error:
        raise InvalidEvent(f"event: not JSON ({error})") from None

    timestamp = arrival if message.timestamp is None else read_time(message.timestamp, arrival)
    if isinstance(message, ImpressionMessage):
        return _impression(message, timestamp, first_position)
    if isinstance(message, (ClickMessage, ActionMessage)):
        return _click_or_action(message, timestamp)
    if isinstance(message, IdentifyMessage):
        return Identify(
            to_id(message.user_id, "user_id"), to_id(message.anonymous_id, "anonymous_id"), timestamp
        )
    if isinstance(message, AnswerMessage):
        return normal_event(_answer(message, timestamp))
    fields, order = normal_fields(message.fields), sequence if message.timestamp is None else None
    if isinstance(message, UserMessage):
        return UserRecord(
            to_id(message.user_id, "user_id"), timestamp=timestamp, fields=fields, sequence=order
        )
    item_id = to_id(message.item_id, "item_id")
    return ItemRecord(item_id, message.available, timestamp=timestamp, fields=fields, sequence=order)


def _has_long_integer(raw: bytes) -> bool:
    """Outside of text, where any number of digits may stand."""
    if raw[::_STRIDE].translate(_AS_ZEROS).find(_SAMPLED_NUMBER) < 0:
        return False
    if _LONG_NUMBER not in raw.translate(_AS_ZEROS):
        return False
    digits = [0]
    with suppress(ValueError, RecursionError):  # decoding gives the reason
        json.loads(raw, parse_int=lambda text: digits.append(len(text.lstrip("-"))))
    return max(digits) > MAX_DIGITS


def decode_json(raw: bytes, decode: Callable[[Any], Any]) -> Any:
    try:
        return decode(raw)
    except msgspec.DecodeError:
        if b"NaN" not in raw and b"Infinity" not in raw:
            raise
        # Python's json module writes these for a missing number, though JSON has no such values.
        return decode(json.dumps(json.loads(raw, parse_constant=lambda _: None)))


def message_type(event: Event) -> str:
    """The `type` under which an event is counted: a click that names no list is a click."""
    return CLICK if type(event) is Action and event.action == CLICK else str(event.__struct_config__.tag)


def name_field(error: msgspec.ValidationError, whole: str, raw: bytes | bytearray = b"", **maps: Any) -> str:
    """Reword a validation error as `field: what is wrong`.

    msgspec leaves a map's key out of the path. It is looked up in `raw`, given the type of each map by name.
    """
    problem, _, path = str(error).partition(" - at `$.")
    before, hidden, _ = (path := path.rstrip("`")).partition("[...]")
    steps = [int(step) if step.isdigit() else step for step in re.findall(r"\w+", before)]
    if hidden and steps[-1] in maps:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            for key, value in reduce(getitem, steps, msgspec.json.decode(raw)).items():
                try:
                    msgspec.convert({key: value}, maps[str(steps[-1])])
                except msgspec.ValidationError:
                    return f"{path.replace(hidden, f'[{key[:100]!r}]', 1)}: {problem}"
    return f"{path or whole}: {problem}"


def to_id(value: str | int, field: str) -> str:
    text = value if type(value) is str else str(value)
    if not 0 < len(text.encode()) <= MAX_ID_BYTES:
        raise InvalidEvent(f"{field}: an id has 1 to {MAX_ID_BYTES} bytes")
    return text


def to_ids(values: Iterable[str | int], field: str) -> list[str]:
    return _checked_ids(list(map(str, values)), field)


def _checked_ids(ids: list[str], field: str) -> list[str]:
    together = "".join(ids)
    are_short = (len(together) <= MAX_ID_BYTES and together.isascii()) or max(map(len, ids)) <= _SHORT_ID
    if not (are_short and all(ids)):
        for one in ids:
            to_id(one, field)
    return ids


def read_time(value: Time, arrival: int) -> int:
    try:
        timestamp = clock.parse_time(value)
    except ValueError as error:
        raise InvalidEvent(f"timestamp: {error}") from None
    if timestamp > arrival + MAX_AHEAD:
        raise InvalidEvent("timestamp: more than 10 minutes in the future")
    return timestamp


def _click_or_action(message: ClickMessage | ActionMessage, timestamp: int) -> Click | Action:
    user_id, item_id = to_id(message.user_id, "user_id"), to_id(message.item_id, "item_id")
    impression_id, revenue = _optional_id(message.impression_id, "impression_id"), message.revenue or 0.0
    name = CLICK if isinstance(message, ClickMessage) else normal_name(message.action)
    if name == CLICK and impression_id:
        return Click(user_id, impression_id, timestamp, item_id, revenue)
    if not 0 < len(name) <= MAX_ACTION_LENGTH:
        raise InvalidEvent(f"action: a name has 1 to {MAX_ACTION_LENGTH} characters")
    event_id = _optional_id(getattr(message, "event_id", None), "event_id")
    return Action(user_id, name, timestamp, item_id, impression_id, revenue, event_id)


def _optional_id(value: str | int | None, field: str) -> str:
    return "" if value is None or value == "" else to_id(value, field)


def _answer(message: AnswerMessage, timestamp: int) -> Answer:
    if message.candidate_fields is not None and len(message.candidate_fields) != len(message.candidates):
        raise InvalidEvent("candidate_fields: not one for each candidate")
    values = msgspec.structs.asdict(message)
    values |= {name: to_id(values[name], name) for name in ("user_id", "impression_id")}
    values["timestamp"] = timestamp
    return Answer(**values)


def _impression(message: ImpressionMessage, timestamp: int, first_position: int) -> Impression:
    items, positions, details = _displayed(message.items, first_position)
    item_fields = ranks = None
    if details:
        own = [details.get(item) or DisplayedItem(item) for item in items]
        if any(one.fields for one in own):
            item_fields = [normal_fields(one.fields) for one in own]
        if any(one.rank is not None for one in own):
            ranks = [0 if one.rank is None else _from_one(one.rank, "rank", first_position) for one in own]
    return Impression(
        to_id(message.user_id, "user_id"),
        to_id(message.impression_id, "impression_id"),
        timestamp,
        items,
        positions,
        item_fields,
        normal_fields(message.fields),
        normal_name(message.surface or ""),
        None if message.model_version is None else str(message.model_version),
        ranks,
        message.ordered,
    )


def _displayed(
    entries: list[Any], first_position: int
) -> tuple[list[str], list[int], dict[str, DisplayedItem]]:
    """The distinct items in display order, their positions, and the entries that have fields or a rank."""
    positions, placed = _POSITIONS[: len(entries)], False
    details: dict[str, DisplayedItem] = {}
    try:
        items = _checked_ids(entries, "items")
    except TypeError:  # not all are text
        for at, entry in enumerate(entries):
            if type(entry) is DisplayedItem:
                entries[at] = item_id = to_id(entry.item_id, "items.item_id")
                if entry.position is not None:
                    positions[at], placed = _from_one(entry.position, "position", first_position), True
                if entry.fields or entry.rank is not None:
                    details.setdefault(item_id, entry)
        items = to_ids(entries, "items")
    if placed or len(set(items)) < len(items):
        shown: dict[str, int] = {}
        for position, item_id in sorted(zip(positions, items, strict=True)):
            shown.setdefault(item_id, position)
        items, positions = list(shown), list(shown.values())
    return items, positions, details


def _from_one(place: int, field: str, first_position: int) -> int:
    if place < first_position:
        raise InvalidEvent(f"items.{field}: 0, but {field}s count from 1; set first_position = 0")
    return place + 1 - first_position
