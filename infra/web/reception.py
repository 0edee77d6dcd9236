"""From the body of a request to the messages that may be stored, and a reason for each of the others."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from slatewise.errors import InvalidEvent

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_whole = msgspec.json.Decoder(msgspec.Raw).decode


@dataclass
class Batch:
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
    batch = Batch()
    for index, element in enumerate(elements):
        try:
            batch.messages.append(admit(element))
        except InvalidEvent as reason:
            batch.refused[index] = reason.with_traceback(None)
    return batch


def _elements(body: bytes) -> list[bytes]:
    return list(map(bytes, _split(body) if body.lstrip().startswith(b"[") else [_whole(body)]))
