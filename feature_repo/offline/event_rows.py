"""Events as rows of the typed tables, and back."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import accumulate
from operator import iadd
from typing import Any

import mmh3
import msgspec
import polars as pl
import pyarrow as pa
from msgspec.structs import astuple

from feature_repo.offline import sql
from feature_repo.offline.buckets import buckets
from slatewise.clock import MINUTE
from slatewise.events import CLICK, Event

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
# Null for a list that came whole. `merged` lets readers skip `messages`, which is slow even where it is null.
_MERGED = {"merged": pl.Boolean(), "messages": pl.List(pl.Struct(MESSAGE))}
_OWN_COLUMNS: dict[str, dict[str, Any]] = {
    "impressions": {"impression_id": _TEXT, **MESSAGE, **_MERGED},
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
    | {name: kind for table in EVENT_TABLES.values() for name, kind in table.items() if name not in _MERGED}
)
_ARROW = PART.to_arrow(compat_level=pl.CompatLevel.oldest())
_INT64 = pa.int64()
_COLUMN_TYPES = dict(zip(_ARROW.names, _ARROW.types, strict=True))
TYPES = {
    "impressions": ["impression"],
    "interactions": ["click", "action"],
    "decisions": ["answer"],
    "records": ["item", "user"],
    "aliases": ["identify"],
}
DATED_KINDS = [kind for table in DATED for kind in TYPES[table]]
_NULL_IF_EMPTY = "impression_id", "event_id", "surface", "top", "pinned"
_SPARSE = {*_JSON, *_NULL_IF_EMPTY, "ranks", "swapped"}  # often null throughout a batch

# Each query knows which types it gets.
decode: Callable[[str | bytes], Any] = msgspec.json.Decoder(Event).decode
_encode = msgspec.json.Encoder().encode


def by_type(events: Iterable[Event]) -> dict[str, list[Event]]:
    """Under the names that `TYPES` has, each in the order given."""
    typed = defaultdict[type[Event], list[Event]](list)
    for event in events:
        typed[type(event)].append(event)
    return {str(kind.__struct_config__.tag): own for kind, own in typed.items()}


def digests(kind: str, rows: Iterable[tuple[Any, ...]]) -> list[int]:
    """Of events as tuples, since an event's own JSON has a default or not by where that came from."""
    return [mmh3.mmh3_x64_128_stupledigest(_encode((kind, values)))[0] for values in rows]


def id_field(kind: str) -> str:
    """Whose an event is: an item's record the item's, a login the device's, and others the user's as sent."""
    return {"item": "item_id", "identify": "anonymous_id"}.get(kind, "user_id")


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


def to_part(events: Sequence[Event], source: str, arrival: int) -> pa.Table:
    """The events of each type in turn. Records arrive a microsecond apart, which keeps their order."""
    typed = []
    for kind, own in by_type(events).items():
        is_record = kind in TYPES["records"]
        arrived = range(arrival, arrival + len(own)) if is_record else [arrival] * len(own)
        typed.append(_rows_of_one_type(kind, own, source, arrived))
    return pa.Table.from_batches(typed, _ARROW)


def _rows_of_one_type(kind: str, events: list[Event], source: str, arrived: Sequence[int]) -> pa.RecordBatch:
    count, rows = len(events), list(map(astuple, events))
    values: dict[str, Sequence[Any]] = {"type": [kind] * count}
    if kind == CLICK:
        values["action"] = [CLICK] * count
    values |= zip(events[0].__struct_fields__, zip(*rows, strict=True), strict=True)
    values["bucket"], values["digest"] = buckets(values[id_field(kind)]), digests(kind, rows)
    origins = pa.StructArray.from_arrays(
        [_array([source] * count, _TEXT), _integers(arrived, _COLUMN_TYPES["timestamp"])],
        ["source", "arrived_at"],
    )
    columns = {name: _column(name, own) for name, own in values.items() if name not in _SPARSE or any(own)}
    columns["arrivals"] = pa.LargeListArray.from_arrays(_integers(range(count + 1)), origins)
    arrays = [columns.get(name) or pa.nulls(count, empty) for name, empty in _COLUMN_TYPES.items()]
    return pa.RecordBatch.from_arrays(arrays, schema=_ARROW)


def _column(name: str, values: Sequence[Any]) -> pa.Array:
    if name in ("timestamp", "digest", "bucket"):
        return _integers(values, _COLUMN_TYPES[name])
    if name in _JSON:
        values = [_encode(value).decode() if value else None for value in values]
    elif name in _NULL_IF_EMPTY:
        values = [value or None for value in values]
    if not isinstance(kind := PART[name], pl.List):
        return _array(values, kind)
    lists = values if (are_given := all(values)) else [value or () for value in values]
    flat: list[Any] = reduce(iadd, lists, [])
    offsets = list(accumulate(map(len, lists), initial=0))
    mask = None if are_given else _array([value is None for value in values], pl.Boolean)
    return pa.LargeListArray.from_arrays(_integers(offsets), _array(flat, kind.inner), mask=mask)


def _array(values: Sequence[Any], kind: Any) -> pa.Array:
    """By way of Polars, since PyArrow would import pandas. Polars in turn is slow to make lists."""
    return pl.Series(values, dtype=kind).to_arrow()


def _integers(values: Sequence[int], kind: pa.DataType = _INT64) -> pa.Array:
    """Without nulls. A call of Polars would cost more than a small batch's values."""
    content = array({32: "i", 64: "q"}[kind.bit_width], values)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(content)])


def part_rows(table: str, parts: str) -> str:
    """The rows of landed parts that belong in a table."""
    columns = sql.names(name for name in EVENT_TABLES[table] if name in PART)
    return f"(SELECT {columns}, filename FROM {parts} WHERE type IN {sql.listed(TYPES[table])})"


def messages(lists: str) -> str:
    """Rows of `impressions` as the messages that they came in."""
    return f"""(
        SELECT * EXCLUDE ({sql.names(_MERGED)}) FROM {lists} WHERE merged IS NULL
        UNION ALL BY NAME SELECT user_id, impression_id, bucket, filename, unnest(message) FROM (
            SELECT user_id, impression_id, bucket, filename, unnest(messages) AS message
            FROM {lists} WHERE merged IS NOT NULL))"""


def as_log(table: str, rows: str) -> str:
    """Events of a table or of `parts`, with the columns that all share: `kind`, `id`, times as numbers.

    `arrival` is when a record first came, and 0 for other events. A table has a branch for each kind,
    which DuckDB skips if a query rules that out. So finding the logins reads no clicks.
    """
    is_click, is_item = f"action = '{CLICK}' AND coalesce(impression_id, '') != ''", "item_id IS NOT NULL"
    kinds, sender = {
        "impressions": ({"'impression'": "true"}, "user_id"),
        "interactions": ({"'click'": is_click, "'action'": f"NOT ({is_click})"}, "user_id"),
        "decisions": ({"'answer'": "true"}, "user_id"),
        "records": ({"'item'": is_item, "'user'": f"NOT {is_item}"}, "coalesce(item_id, user_id)"),
        "aliases": ({"'identify'": "true"}, "anonymous_id"),
        "parts": ({"type": "true"}, "coalesce(if(type = 'identify', anonymous_id, user_id), item_id)"),
    }[table]
    named, replaced = (
        ("coalesce(impression_id, '')", ", impression_id") if table in (*DATED, "parts") else ("''", "")
    )
    first = "epoch_us(arrivals[1].arrived_at)"
    arrival = {"records": first, "parts": f"if(type IN ('item', 'user'), {first}, 0)"}.get(table, "0")
    return " UNION ALL BY NAME ".join(
        f"""SELECT {kind} AS kind, {sender} AS id, {named} AS impression_id, epoch_us(timestamp) AS timestamp,
            {arrival} AS arrival, * EXCLUDE (timestamp {replaced}) FROM (FROM {rows} WHERE {condition})"""
        for kind, condition in kinds.items()
    )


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
IS_UNNAMED = "kind = 'action' AND impression_id = ''"
IS_UNNAMED_CLICK = f"{IS_UNNAMED} AND action = '{CLICK}'"
IS_ACTIVITY = "kind IN ('impression', 'click')"
IS_COUNTED = "kind IN ('impression', 'action')"  # a click counts with its display
MINUTE_OF = f"timestamp - timestamp % {MINUTE}"
IS_DATED = f"kind IN {sql.listed(DATED_KINDS)}"


def before(until: int | None) -> str:
    return "true" if until is None else f"timestamp < {until:d}"
