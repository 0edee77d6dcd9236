"""Looks values up in an event, by JMESPath expressions."""

import re
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError

from slatewise.errors import InvalidEvent, UsageError
from slatewise.mapping import Paths
from slatewise.messages import MAX_EVENT_BYTES, decode_json

MAX_PREFIX = 200  # characters, which every member of an object repeats

Search = Callable[[dict[str, Any]], Any]

_BLANK: tuple[Any, ...] = (None, "", [], "(not set)")  # the last is GA4's
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Lookup:
    """Gives the first of the paths' values that is not blank, or None. `key` is the mapping's."""

    def __init__(self, mapping: str, key: str, paths: Paths) -> None:
        self._key, self._paths = key, [paths] if isinstance(paths, str) else paths
        try:
            self._searches = list(map(_compile, self._paths))
        except JMESPathError as error:
            problem = " ".join(str(error).split()).removesuffix(" ^")
            raise UsageError(f"setting mappings.{mapping}.{key}: {problem}") from None

    def __call__(self, document: dict[str, Any]) -> Any:
        for search in self._searches:
            try:
                value = search(document)
            except (ValueError, TypeError, OverflowError) as error:
                raise InvalidEvent(f"{self._key}: {str(error)[:200]}") from None
            if value not in _BLANK:
                return value
        return None

    def __bool__(self) -> bool:
        return bool(self._paths)

    def missing(self) -> InvalidEvent:
        where = f"nothing at {' or '.join(self._paths)}" if self else "the mapping does not say where it is"
        return InvalidEvent(f"{self._key}: {where}")

    def names(self) -> set[str]:
        """At least the keys that the paths read."""
        text = " ".join(self._paths)
        return {*_NAME.findall(text), *re.findall('"([^"]*)"', text)}

    def ends(self) -> list[str]:
        """The keys whose values the paths give as they are."""
        ends = (re.fullmatch(r'(?:.*&& *)?(?:(\w+)|"([^"]*)")', path) for path in self._paths)
        return [end[1] or end[2] for end in ends if end]


def decode_any(raw: bytes) -> Any:
    if len(raw) > MAX_EVENT_BYTES:
        raise InvalidEvent(f"event: larger than {MAX_EVENT_BYTES:,} bytes")
    try:
        return decode_json(raw, msgspec.json.decode)
    except (ValueError, RecursionError) as error:
        raise InvalidEvent(f"event: not JSON ({error})") from None


def decode_object(raw: bytes) -> dict[str, Any]:
    if not isinstance(found := decode_any(raw), dict):
        raise InvalidEvent("event: not a JSON object")
    return found


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The members of an object stand by themselves, as `size.cm`. Nulls are left out."""
    if len(prefix) > MAX_PREFIX:
        raise InvalidEvent("event: its objects are nested too deeply")
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{name}.")
        elif value is not None:
            flat[prefix + name] = value
    return flat


def _compile(path: str) -> Search:
    """Most paths are plain names, or start at a key that the event lacks. The library is slow at both."""
    search: Search = jmespath.compile(path).search
    if _NAME.fullmatch(path):
        return methodcaller("get", path)
    if all(map(_NAME.fullmatch, names := path.split("."))):
        return partial(_follow, names)
    if first := re.fullmatch(rf"({_NAME.pattern})(?:[.[]| *&&)[^|=<>()]*", path):
        return lambda document: search(document) if first[1] in document else None
    return search


def _follow(names: list[str], value: Any) -> Any:
    for name in names:
        value = value.get(name) if type(value) is dict else None
    return value
