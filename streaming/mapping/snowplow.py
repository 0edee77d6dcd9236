"""Snowplow's enriched stream, whose messages are tab-separated cells with no header."""

import re
from typing import Any

from slatewise.errors import InvalidEvent
from streaming.mapping.mapper import Mapper

CELLS = 131
_PLAIN = {
    "app_id": 0,
    "platform": 1,
    "collector_tstamp": 3,
    "event_id": 6,
    "user_id": 12,
    "domain_userid": 15,
    "geo_country": 18,
    "page_urlpath": 35,
    "se_category": 53,
    "se_action": 54,
    "se_label": 55,
    "se_property": 56,
    "se_value": 57,
    "derived_tstamp": 124,
    "event_name": 126,
}
_DESCRIBED = (52, "contexts"), (58, "unstruct_event"), (122, "contexts")
_SCHEMA = re.compile(r"iglu:([^/]+)/([^/]+)/[^/]+/([0-9]+)-")


def is_enriched(line: bytes) -> bool:
    return line.count(b"\t") == CELLS - 1 and not line.startswith((b"{", b"app_id\t"))


class Snowplow(Mapper):
    def decode(self, raw: bytes) -> Any:
        """Gives a line the keys that it has in a warehouse."""
        if not is_enriched(raw):
            return super().decode(raw)
        cells = raw.split(b"\t")
        event: dict[str, Any] = {}
        try:
            event |= {name: cells[at].decode() for name, at in _PLAIN.items()}
            for at, prefix in _DESCRIBED:
                inner = super().decode(cells[at])["data"] if cells[at] else []
                for one in inner if isinstance(inner, list) else [inner]:
                    name = _column(prefix, one["schema"])
                    if prefix == "contexts":
                        event.setdefault(name, []).append(one["data"])
                    else:
                        event[name] = one["data"]
        except UnicodeDecodeError, LookupError, TypeError:
            raise InvalidEvent("event: not an enriched event of Snowplow's") from None
        return event


def _column(prefix: str, schema: str) -> str:
    [parts] = _SCHEMA.findall(schema)[:1] or [()]
    words = re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", "_".join((prefix, *parts)))
    return re.sub("[.-]", "_", words).lower()
