"""Events as rows of the log."""

from collections.abc import Callable, Sequence
from typing import Any, get_args

import mmh3
import msgspec
import polars as pl

from slatewise import clock
from slatewise.events import Event, Identify, ItemRecord, Record

# `id` is the item's in an item record, the device's in a login, and otherwise the user's as sent.
# `digest` is a hash of the event. The JSON of a dated record also has its `arrival`, which the digest omits.
COLUMNS = {
    "kind": "VARCHAR",
    "id": "VARCHAR",
    "impression_id": "VARCHAR",
    "timestamp": "BIGINT",
    "digest": "BIGINT",
    "event": "VARCHAR",
}
IS_ACTIVITY = "kind IN ('impression', 'click')"
IS_DATED = "kind IN ('impression', 'click', 'action', 'answer')"  # kept by day, until retention ends
ARRIVAL = "if(kind IN ('item', 'user'), coalesce(json_extract(event, 'arrival')::BIGINT, 0), 0)"

decode: Callable[[str], Any] = msgspec.json.Decoder(Event).decode  # each query knows which kinds it gets
_encode = msgspec.json.Encoder().encode
_KINDS = {kind: kind.__struct_config__.tag for kind in get_args(Event)}
_IDS: dict[type, str] = {ItemRecord: "item_id", Identify: "anonymous_id"}
_SCHEMA = {name: pl.String if kind == "VARCHAR" else pl.Int64 for name, kind in COLUMNS.items()}


def to_frame(events: Sequence[Event]) -> pl.DataFrame:
    """Events, in order of arrival, as rows of the log."""
    encoded = list(map(_encode, events))
    digests = [mmh3.mmh3_x64_128_stupledigest(event)[0] for event in encoded]
    now = clock.now()
    for at, event in enumerate(events):
        if isinstance(event, Record) and event.sequence is None:
            encoded[at] = b'%b,"arrival":%d}' % (encoded[at][:-1], now + at)
    columns = [
        [_KINDS[type(event)] for event in events],
        [getattr(event, _IDS.get(type(event), "user_id")) for event in events],
        [getattr(event, "impression_id", "") for event in events],
        [event.timestamp for event in events],
        digests,
        pl.Series(encoded, dtype=pl.Binary).cast(pl.String),
    ]
    return pl.DataFrame(dict(zip(COLUMNS, columns, strict=True)), _SCHEMA)


def before(until: int | None) -> str:
    return "true" if until is None else f"timestamp < {until:d}"
