"""From the body of a request to the messages that may be stored, and a reason for each of the others."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus

import msgspec

from infra.web.limits import Refused
from slatewise.errors import InvalidEvent
from slatewise.events_api import MAX_BATCH_BYTES
from streaming.mapping import Translator

MAX_TRANSLATED_BYTES = 4 * MAX_BATCH_BYTES

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_whole = msgspec.json.Decoder(msgspec.Raw).decode


@dataclass
class Batch:
    size: int  # the request's events. With a mapping, each makes any number of messages
    messages: list[bytes] = field(default_factory=list)
    refused: dict[int, InvalidEvent] = field(default_factory=dict)  # by index in the request


def split(body: bytes) -> list[bytes]:
    """The JSON of each event, whether the body is an array or one event. Raises InvalidEvent."""
    try:
        try:
            return _elements(body)
        except msgspec.DecodeError:
            # Python's json module writes NaN for a missing number, though JSON has no such value.
            return _elements(json.dumps(json.loads(body, parse_constant=lambda _: None)).encode())
    except (ValueError, RecursionError) as error:
        raise InvalidEvent(f"body: not JSON ({error})") from None


def check(elements: list[bytes], admit: Callable[[bytes], bytes]) -> Batch:
    """`admit` gives the message to store for an element, or raises InvalidEvent."""
    batch = Batch(len(elements))
    for index, element in enumerate(elements):
        try:
            batch.messages.append(admit(element))
        except InvalidEvent as reason:
            batch.refused[index] = reason.with_traceback(None)
    return batch


def check_mapped(elements: list[bytes], mapping: Translator, admit: Callable[[bytes], bytes]) -> Batch:
    """An element is refused as a whole, if any of the messages made of it is."""
    batch, room = Batch(len(elements)), MAX_TRANSLATED_BYTES
    for index, element in enumerate(elements):
        try:
            batch.messages += (made := list(map(admit, mapping.translate(element))))
        except InvalidEvent as reason:
            mapping.logins.clear()
            batch.refused[index] = reason.with_traceback(None)
            continue
        if (room := room - sum(map(len, made))) < 0:
            mapping.logins.clear()
            problem = f"body: over {MAX_TRANSLATED_BYTES:,} bytes once translated; send smaller batches"
            raise Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, problem)
    return batch


def _elements(body: bytes) -> list[bytes]:
    return list(map(bytes, _split(body) if body.lstrip().startswith(b"[") else [_whole(body)]))
