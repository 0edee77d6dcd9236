"""Events as rows of the typed tables, and back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import mmh3
import msgspec
import polars as pl
from msgspec.structs import astuple, replace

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
TYPES = {
    "impressions": ["impression"],
    "interactions": ["click", "action"],
    "decisions": ["answer"],
    "records": ["item", "user"],
    "aliases": ["identify"],
}
_DEFAULTS = {"action": CLICK, "revenue": 0.0, "ordered": True, "retrieved": False, "swap_chance": 0.0}
_PARSED = {name: kind for name, kind in PART.items() if name not in (*_JSON, "bucket", *_ORIGIN)}

decode: Callable[[str], Any] = msgspec.json.Decoder(Event).decode  # each query knows which types it gets
_encode = msgspec.json.Encoder().encode


def _digest(event: Event) -> int:
    """Of the values, since an event's own JSON has a default or not by where that came from."""
    return mmh3.mmh3_x64_128_stupledigest(_encode((event.__struct_config__.tag, astuple(event))))[0]


def _id(event: Event) -> str:
    """The item's in an item record, the device's in a login, and otherwise the user's as sent."""
    if isinstance(event, ItemRecord):
        return event.item_id
    return event.anonymous_id if isinstance(event, Identify) else event.user_id


def batches(sized: Iterable[tuple[Event, int]]) -> Iterator[list[Event]]:
    """Events, each with its size in bytes, as many at a time as suit one part."""
    batch: list[Event] = []
    room = BATCH_BYTES
    for event, size in sized:
        batch.append(event)
        if (room := room - size) < 0:
            yield batch
            batch, room = [], BATCH_BYTES
    if batch:
        yield batch


def _typed_part(event: Event) -> Event:
    """Without its free-form values: Polars fails on an integer of over 128 bits, even in a key it skips."""
    own = {name: None for name in _JSON if getattr(event, name, None)}
    return replace(event, **own) if own else event


def to_part(events: Sequence[Event], source: str, arrival: int) -> pl.DataFrame:
    """Records arrive a microsecond apart, which keeps their order."""
    encoded = [_encode(_typed_part(event)) for event in events]
    free_form = [
        pl.Series(
            name,
            [((value := getattr(one, name, None)) and _encode(value)) or None for one in events],
            pl.Binary,
        )
        for name in _JSON
    ]
    order = pl.col("type").is_in(["item", "user"]) * pl.int_range(pl.len())
    arrived = pl.struct(source=pl.lit(source), arrived_at=(arrival + order).cast(_TIME))
    parsed = pl.read_ndjson(b"\n".join(encoded), schema=_PARSED | {"timestamp": pl.Int64})
    return (
        parsed.with_columns(
            *free_form,
            *(pl.col(name).fill_null(value) for name, value in _DEFAULTS.items()),
            bucket=pl.Series([bucket(_id(event)) for event in events]),
            digest=pl.Series(list(map(_digest, events))),
            arrivals=pl.concat_list(arrived),
        )
        .select(*PART)
        .cast(PART)
    )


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
    kind, own_id = {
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
    return f"""SELECT {kind} AS kind, {own_id} AS id, {named} AS impression_id,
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
