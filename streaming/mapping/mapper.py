"""Makes our messages of any tool's events, as a mapping says."""

import hashlib
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from slatewise import clock
from slatewise.errors import InvalidEvent, UsageError
from slatewise.events import CLICK, MAX_ITEMS
from slatewise.mapping import Mapping, Paths
from slatewise.messages import MAX_EVENT_BYTES, read_time, to_id
from slatewise.names import normal_name
from streaming.mapping.logins import Logins
from streaming.mapping.paths import Lookup, decode_any, flatten
from streaming.mapping.positions import Message, Placer, read_position

IMPRESSION, SKIP = "impression", "skip"
MAX_MADE_BYTES = 8 * MAX_EVENT_BYTES  # of the messages made of one, which repeat what its events share
MAX_EVENTS = 2500  # in one message

Document = dict[str, Any]
_PATH_KEYS = [field.name for field in msgspec.structs.fields(Mapping) if field.type == Paths]


class Translation(NamedTuple):
    messages: list[bytes]
    parts: list[Message]  # displayed items that came by themselves, and have yet to be placed


class Mapper:
    def __init__(self, name: str, mapping: Mapping, first_position: int) -> None:
        if not mapping.event:
            raise UsageError(f"setting mappings.{name}: give `event`, the path of an event's name")
        self.name, self.logins, self.placer = name, Logins(), Placer(mapping.first_position, first_position)
        self.at = {key: Lookup(name, key, getattr(mapping, key)) for key in _PATH_KEYS}
        self.fields, self.item_fields = (
            {field: Lookup(name, f"{key}.{field}", paths) for field, paths in getattr(mapping, key).items()}
            for key in ("fields", "item_fields")
        )
        lookups = *self.at.values(), *self.fields.values(), *self.item_fields.values()
        self.names = {name for lookup in lookups for name in lookup.names()}
        self._kinds = {IMPRESSION: IMPRESSION, CLICK: CLICK}
        self._kinds |= {normal_name(theirs): normal_name(ours) for theirs, ours in mapping.events.items()}
        paying = mapping.revenue_events
        self._paying = None if paying is None else set(map(normal_name, paying))

    def translate(self, raw: bytes) -> list[bytes]:
        """Our messages for one of theirs: none if it is about no item. Raises InvalidEvent."""
        return self.read(raw, gathering=False).messages

    def read(self, raw: bytes, *, gathering: bool) -> Translation:
        """A caller that is `gathering` puts together the lists whose items come one by one."""
        try:
            return self._read(self.events(raw), gathering)
        except RecursionError:
            raise InvalidEvent("event: its objects are nested too deeply") from None

    def decode(self, raw: bytes) -> Any:
        return decode_any(raw)

    def events(self, raw: bytes) -> list[Document]:
        """Those of a batch also have the keys that stand beside them."""
        if not isinstance(whole := self.decode(raw), dict):
            return _objects(whole, "event", MAX_EVENTS)
        if (batch := self.at["each"](whole)) is None:
            return [whole]
        shared = {name: whole[name] for name in self.names & whole.keys()}
        return [shared | one for one in _objects(batch, "each", MAX_EVENTS)]

    def _read(self, events: list[Document], gathering: bool) -> Translation:
        made, size = Translation([], []), 0
        for event in events:
            for message in self._messages(event):
                if message.pop("alone", False):
                    if gathering:
                        made.parts.append(message)
                        continue
                    self.placer.check_alone(message)
                for one in self.placer.place([message]) if message["type"] == IMPRESSION else [message]:
                    made.messages.append(msgspec.json.encode(one))
                    if (size := size + len(made.messages[-1])) > MAX_MADE_BYTES:
                        raise InvalidEvent(f"event: it makes more than {MAX_MADE_BYTES:,} bytes of ours")
        # Last, since a login is given only once and nothing may fail after that.
        visits = [(*self._users(event), self.at["timestamp"](event)) for event in events]
        made.messages[:0] = map(msgspec.json.encode, filter(None, (self.logins.new(*one) for one in visits)))
        return made

    def _messages(self, event: Document) -> Iterator[Message]:
        if type(name := self.at["event"](event)) not in (str, int):
            raise self.at["event"].missing()
        kind = self._kinds.get(name := normal_name(str(name)[:200]))
        if kind in (SKIP, "identify"):
            return
        if kind in ("item", "user"):
            yield self._record(kind, event)
            return
        listed = self.at["items"](event)
        entries = self._entries(event, listed)
        if not any(entry["item_id"] for entry in entries):
            if kind:
                raise self.at["items" if kind == IMPRESSION and not listed else "item_id"].missing()
            return
        shared = {"user_id": self._user(event), "timestamp": self._required("timestamp", event)}
        shared["impression_id"] = self._id("impression_id", event)
        if kind == IMPRESSION:
            yield from self._impressions(event, shared, entries, alone=listed is None)
            return
        if listed and entries[0]["source"] is event and self._id("item_id", event):
            # The event is about one item, and tells which list it was chosen from.
            [shown] = self._impressions(event, shared, entries, alone=False)
            shared["impression_id"], entries = shown["impression_id"], self._entries(event, None)
            yield shown
        pays = self._paying is None or name in self._paying
        shared |= {"type": "action", "action": kind or name, "event_id": self._id("event_id", event)}
        for item_id, revenue in self._revenues(entries, pays).items():
            yield shared | {"item_id": item_id, "revenue": revenue}

    def _entries(self, event: Document, listed: Any) -> list[Document]:
        """For each item its id, the `source` of its other values, and its place if that is `at` a list's."""
        if isinstance(listed, str):
            listed = [part.strip() or None for part in listed.split("|", MAX_ITEMS)]
        elif not isinstance(listed, list):
            listed = [event if listed is None else listed]
        if len(listed) > MAX_ITEMS:
            raise InvalidEvent(f"items: more than {MAX_ITEMS:,} in one event")
        if any(isinstance(one, dict) for one in listed):
            objects = _objects([{} if one is None else one for one in listed], "items", MAX_ITEMS)
            return [{"item_id": self._id("item_id", one), "source": one} for one in objects]
        return [
            {"item_id": _id(one, "items"), "source": event, "at": (at, len(listed))}
            for at, one in enumerate(listed)
        ]

    def _impressions(
        self, event: Document, shared: Message, entries: list[Document], *, alone: bool
    ) -> Iterator[Message]:
        """One for each surface that the items name."""
        surface, fields = self.at["surface"](event), _fields(self.fields, event)
        by_surface: dict[str, list[Document]] = {}
        for entry in entries:
            own = entry["source"] is not event and self.at["surface"](entry["source"])
            item: Document = {key: read_position(_of(entry, self.at[key])) for key in ("position", "rank")}
            values = {name: _of(entry, lookup) for name, lookup in self.item_fields.items()}
            item |= {"item_id": entry["item_id"], "fields": flatten(values) or None}
            by_surface.setdefault(normal_name(str(own or surface or "")), []).append(item)
        shared = shared | {"type": IMPRESSION, "model_version": self.at["model_version"](event)}
        for name, items in by_surface.items():
            list_id = shared["impression_id"] or made_up_id(shared["user_id"], shared["timestamp"], name)
            yield shared | {
                "impression_id": list_id,
                "surface": name,
                "items": items,
                "fields": fields,
                **({"alone": True} if alone else {}),
            }

    def _revenues(self, entries: list[Document], pays: bool) -> dict[str, float | None]:
        """By item, since two lines of an order may have the same. One amount for all goes to the first."""
        found: dict[str, float | None] = {}
        for entry in filter(lambda entry: entry["item_id"], entries):
            earned = found.setdefault(entry["item_id"], None)
            if pays and (amount := _of(entry, self.at["revenue"], shared=len(found) == 1)) is not None:
                quantity = _of(entry, self.at["quantity"])
                amount = _number(amount, "revenue") * (
                    1 if quantity is None else _number(quantity, "quantity")
                )
                found[entry["item_id"]] = (earned or 0) + amount
        return found

    def _record(self, kind: str, event: Document) -> Message:
        record = {
            "type": kind,
            "timestamp": self.at["timestamp"](event),
            "fields": _fields(self.fields, event),
        }
        if kind == "user":
            return record | {"user_id": self._user(event)}
        return record | {
            "item_id": self._required("item_id", event),
            "available": self.at["available"](event),
        }

    def _users(self, event: Document) -> tuple[str | None, str | None]:
        return self._id("user_id", event), self._id("anonymous_id", event)

    def _user(self, event: Document) -> str:
        account, device = self._users(event)
        if user := account or device:
            return user
        raise self.at["user_id"].missing()

    def _id(self, key: str, source: Document) -> str | None:
        return _id(self.at[key](source), key)

    def _required(self, key: str, event: Document) -> Any:
        if (value := self.at[key](event)) is None:
            raise self.at[key].missing()
        if isinstance(value, dict | list):
            raise InvalidEvent(f"{key}: neither text nor a number")
        return value


@lru_cache(64)  # a list's items may come one by one
def made_up_id(user_id: str, time: Any, surface: str) -> str:
    """For a list that has no id. It is the same whenever and however the list comes."""
    named = msgspec.json.encode([user_id, read_time(time, clock.now()), normal_name(surface)])
    return hashlib.blake2b(named, digest_size=12).hexdigest()


def _of(entry: Document, lookup: Lookup, *, shared: bool = True) -> Any:
    """An item's value. Beside a list of ids, a list as long holds one for each, and else they share it."""
    value = lookup(entry["source"])
    if "at" not in entry:
        return value
    at, count = entry["at"]
    each = _split(value) if isinstance(value, str) and "|" in value else value
    if isinstance(each, list) and len(each) == count:
        return each[at]
    return value if shared else None


@lru_cache(16)
def _split(text: str) -> list[Any]:
    parts = [part.strip() or None for part in text.split("|", MAX_ITEMS)]
    if all(re.fullmatch(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?", part or "0") for part in parts):
        return [part and float(part) for part in parts]
    return parts


def _id(value: Any, key: str) -> str | None:
    if value is None or value == "":
        return None
    if type(value) not in (str, int):
        raise InvalidEvent(f"{key}: an id is text or a whole number")
    return to_id(value, key)


def _number(value: Any, key: str) -> float:
    try:
        return float(value)
    except ValueError, TypeError, OverflowError:
        raise InvalidEvent(f"{key}: {str(value)[:40]!r} is not a number") from None


def _objects(values: Any, key: str, most: int) -> list[Document]:
    if not isinstance(values, list) or len(values) > most or not all(type(one) is dict for one in values):
        raise InvalidEvent(f"{key}: neither an object nor a list of up to {most:,}")
    return values


def _fields(lookups: dict[str, Lookup], event: Document) -> Document:
    return flatten({name: lookup(event) for name, lookup in lookups.items()})
