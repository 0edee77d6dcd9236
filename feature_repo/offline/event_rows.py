"""Events as rows of the typed tables, and back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, repeat
from typing import Any

import mmh3
import msgspec
import polars as pl
import pyarrow as pa
from msgspec.structs import astuple

from feature_repo.offline import sql
from feature_repo.offline.buckets import bucket
from slatewise.clock import MINUTE
from slatewise.events import CLICK, Event, Identify, ItemRecord

BATCH_BYTES = 8 * 2**20
_TEXT, _TIME = pl.String(), pl.Datetime("us", "UTC")
_TEXTS, _NUMBERS = pl.List(_TEXT), pl.List(pl.Int64)
_JSON = "fields", "item_fields", "candidate_fields", "explored", "boosted"  # free-form, and null where empty
_REQUEST = {"fields": _TEXT, "surface": _TEXT, "model_version": _TEXT, "ordered": pl.Boolean()}
# `digest` is a hash of the event. `arrivals` tells when each import, or the stream, first brought it.
_ORIGIN = {"digest": pl.Int64(), "arrivals": pl.List(pl.Struct({"source": _TEXT, "arrived_at": _TIME}))}
MESSAGE: dict[str, Any] = {
    "timestamp": _TIME,
    "items": _TEXTS,
    "positions": _NUMBERS,
    "ranks": _NUMBERS,
    "item_fields": _TEXT,
    **_REQUEST,
    **_ORIGIN,
}
_OWN_COLUMNS: dict[str, dict[str, Any]] = {
    "impressions": {"impression_id": _TEXT, **MESSAGE, "messages": pl.List(pl.Struct(MESSAGE))},
    "interactions": {
        **dict.fromkeys(["action", "item_id", "impression_id", "event_id"], _TEXT),
        "revenue": pl.Float64(),
    },
    "decisions": {
        "impression_id": _TEXT,
        "candidates": _TEXTS,
        "candidate_fields": _TEXT,
        **_REQUEST,
        "retrieved": pl.Boolean(),
        "top": _TEXTS,
        "swap_chance": pl.Float64(),
        "swapped": _NUMBERS,
        "explored": _TEXT,
        "pinned": _TEXTS,
        "boosted": _TEXT,
    },
    "records": {"item_id": _TEXT, "fields": _TEXT, "available": pl.Boolean(), "sequence": pl.Int64()},
    "aliases": {"anonymous_id": _TEXT},
}
EVENT_TABLES = {
    name: pl.Schema({"user_id": _TEXT, "timestamp": _TIME, **own, "bucket": pl.Int32(), **_ORIGIN})
    for name, own in _OWN_COLUMNS.items()
}
DATED = "impressions", "interactions", "decisions"  # pruned by day, and kept until retention ends
# A landed part has every table's columns, and `type` tells each row's table.
PART = pl.Schema(
    {"type": _TEXT}
    | {name: kind for table in EVENT_TABLES.values() for name, kind in table.items() if name != "messages"}
)
_ARROW = PART.to_arrow(compat_level=pl.CompatLevel.oldest())
TYPES = {
    "impressions": ["impression"],
    "interactions": ["click", "action"],
    "decisions": ["answer"],
    "records": ["item", "user"],
    "aliases": ["identify"],
}
_DEFAULTS = {"action": CLICK, "revenue": 0.0, "ordered": True, "retrieved": False, "swap_chance": 0.0}
_NULL_IF_EMPTY = "impression_id", "event_id", "surface", "top", "pinned"

decode: Callable[[str], Any] = msgspec.json.Decoder(Event).decode  # each query knows which types it gets
_encode = msgspec.json.Encoder().encode


def digest(event: Event) -> int:
    """Of the values, since an event's own JSON has a default or not by where that came from."""
    return mmh3.mmh3_x64_128_stupledigest(_encode((event.__struct_config__.tag, astuple(event))))[0]


def own_id(event: Event) -> str:
    """The item's in an item record, the device's in a login, and otherwise the user's as sent."""
    if isinstance(event, ItemRecord):
        return event.item_id
    return event.anonymous_id if isinstance(event, Identify) else event.user_id


def batches[T](sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Events, each with its size in bytes, as many at a time as suit one part."""
    batch: list[T] = []
    room = BATCH_BYTES
    for event, size in sized:
        batch.append(event)
        if (room := room - size) < 0:
            yield batch
            batch, room = [], BATCH_BYTES
    if batch:
        yield batch


def to_part(events: Sequence[Event], source: str, arrival: int) -> pl.DataFrame:
    """Records arrive a microsecond apart, which keeps their order."""
    held = {name for kind in {type(event) for event in events} for name in kind.__struct_fields__}
    types = tags(events)
    arrived = [arrival + at if kind in TYPES["records"] else arrival for at, kind in enumerate(types)]
    origins = pa.StructArray.from_arrays(
        [_array([source] * len(events), _TEXT), _array(arrived, _TIME)], ["source", "arrived_at"]
    )
    columns = {name: _column(events, name) for name in PART.keys() & {*held, *_DEFAULTS}} | {
        "type": _array(types, _TEXT),
        "bucket": _array(buckets(list(map(own_id, events))), PART["bucket"]),
        "digest": _array(list(map(digest, events)), PART["digest"]),
        "arrivals": pa.LargeListArray.from_arrays(_array(list(range(len(events) + 1)), pl.Int64()), origins),
    }
    arrays = [columns[one.name] if one.name in columns else pa.nulls(len(events), one.type) for one in _ARROW]
    return pl.DataFrame(pa.RecordBatch.from_arrays(arrays, _ARROW.names))


def _column(events: Sequence[Event], name: str) -> pa.Array:
    values: list[Any] = list(map(getattr, events, repeat(name), repeat(_DEFAULTS.get(name))))
    if name in _JSON:
        values = [_encode(value).decode() if value else None for value in values]
    elif name in _NULL_IF_EMPTY:
        values = [value or None for value in values]
    if not isinstance(kind := PART[name], pl.List):
        return _array(values, kind)
    return pa.LargeListArray.from_arrays(
        _array(list(accumulate((len(value or ()) for value in values), initial=0)), pl.Int64()),
        _array(list(chain.from_iterable(filter(None, values))), kind.inner),
        mask=_array([value is None for value in values], pl.Boolean()),
    )


def _array(values: list[Any], kind: Any) -> pa.Array:
    """By way of Polars, since PyArrow would import pandas. Polars in turn is slow to make lists."""
    if kind == _TIME:
        return _array(values, pl.Int64()).view(_ARROW.field("timestamp").type)
    return pl.Series(values, dtype=kind).to_arrow()


def tags(events: Sequence[Event]) -> list[str]:
    """Each event's type, as `TYPES` names it."""
    known = {kind: str(kind.__struct_config__.tag) for kind in {type(event) for event in events}}
    return [known[type(event)] for event in events]


def buckets(ids: list[str]) -> list[int]:
    known = {one: bucket(one) for one in set(ids)}
    return [known[one] for one in ids]


def part_rows(table: str, parts: str) -> str:
    """The rows of landed parts that belong in a table."""
    columns = sql.names(name for name in EVENT_TABLES[table] if name in PART)
    return f"(SELECT {columns}, filename FROM {parts} WHERE type IN {sql.listed(TYPES[table])})"


def messages(lists: str) -> str:
    """Rows of `impressions` as the messages that they came in."""
    return f"""(
        SELECT * EXCLUDE messages FROM {lists} WHERE messages IS NULL
        UNION ALL BY NAME SELECT user_id, impression_id, bucket, filename, unnest(message) FROM (
            SELECT user_id, impression_id, bucket, filename, unnest(messages) AS message FROM {lists}))"""


def as_log(table: str, rows: str) -> str:
    """Events of a table or of `parts`, with the columns that all share: `kind`, `id`, times as numbers."""
    kind, sender = {
        "impressions": ("'impression'", "user_id"),
        "interactions": (f"if(action = '{CLICK}' AND impression_id != '', 'click', 'action')", "user_id"),
        "decisions": ("'answer'", "user_id"),
        "records": ("if(item_id IS NULL, 'user', 'item')", "coalesce(item_id, user_id)"),
        "aliases": ("'identify'", "anonymous_id"),
        "parts": ("type", "coalesce(if(type = 'identify', anonymous_id, user_id), item_id)"),
    }[table]
    named, replaced = (
        ("coalesce(impression_id, '')", ", impression_id") if table in (*DATED, "parts") else ("''", "")
    )
    return f"""SELECT {kind} AS kind, {sender} AS id, {named} AS impression_id,
        epoch_us(timestamp) AS timestamp, * EXCLUDE (timestamp {replaced}) FROM {rows}"""


def _as_json(names: str) -> str:
    empty = dict.fromkeys(["fields", "explored", "boosted"], "'{}'")
    empty |= {"surface": "''", "event_id": "''", "top": "[]", "pinned": "[]"}
    values = {name: f"coalesce({name}, {empty[name]})" if name in empty else name for name in names.split()}
    pairs = ", ".join(f"{name}: {value}{'::JSON' * (name in _JSON)}" for name, value in values.items())
    return f"to_json({{type: kind, timestamp: timestamp, {pairs}}})::VARCHAR"


_IMPRESSION = f"user_id impression_id items positions ranks item_fields {' '.join(_REQUEST)}"
# A row of the log as `decode` takes it: DuckDB hands text over much faster than lists and structs.
EVENT = f"""CASE kind
    WHEN 'impression' THEN {_as_json(_IMPRESSION)}
    WHEN 'click' THEN {_as_json("user_id impression_id item_id revenue")}
    WHEN 'action' THEN {_as_json(f"user_id {' '.join(_OWN_COLUMNS['interactions'])}")}
    WHEN 'answer' THEN {_as_json(f"user_id {' '.join(_OWN_COLUMNS['decisions'])}")}
    WHEN 'identify' THEN {_as_json("user_id anonymous_id")}
    WHEN 'item' THEN {_as_json("item_id available fields sequence")}
    ELSE {_as_json("user_id fields sequence")} END"""
ARRIVAL = "if(kind IN ('item', 'user'), epoch_us(arrivals[1].arrived_at), 0)"  # a record's first
IS_UNNAMED = "kind = 'action' AND impression_id = ''"
IS_UNNAMED_CLICK = f"{IS_UNNAMED} AND action = '{CLICK}'"
IS_ACTIVITY = "kind IN ('impression', 'click')"
IS_COUNTED = "kind IN ('impression', 'action')"  # a click counts with its display
MINUTE_OF = f"timestamp - timestamp % {MINUTE}"
IS_DATED = "kind IN ('impression', 'click', 'action', 'answer')"


def before(until: int | None) -> str:
    return "true" if until is None else f"timestamp < {until:d}"
