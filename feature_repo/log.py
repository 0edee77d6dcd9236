"""The offline log: every accepted event, at least once, in Parquet. All else is rebuilt from it."""

import io
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, get_args

import mmh3
import msgspec
import polars as pl

from feature_repo import sql
from feature_repo.folder import Folder, part_name, parts
from slatewise import clock
from slatewise.disk import write_whole
from slatewise.events import Event, Identify, ItemRecord, UserEvent
from slatewise.settings import Settings
from slatewise.slate import Slate, merge

# `id` is the item's in an item record, the device's in a login, and otherwise the user's as sent.
# `digest` is a hash of `event`.
COLUMNS = {
    "kind": "VARCHAR",
    "id": "VARCHAR",
    "impression_id": "VARCHAR",
    "timestamp": "BIGINT",
    "digest": "BIGINT",
    "event": "VARCHAR",
}
IS_ACTIVITY = "kind IN ('impression', 'click')"

decode: Callable[[str], Any] = msgspec.json.Decoder(Event).decode  # each query knows which kinds it gets
_encode = msgspec.json.Encoder().encode
_KINDS = {kind: kind.__struct_config__.tag for kind in get_args(Event)}
_IDS: dict[type, str] = {ItemRecord: "item_id", Identify: "anonymous_id"}
_SCHEMA = {name: pl.String if kind == "VARCHAR" else pl.Int64 for name, kind in COLUMNS.items()}


class Log:
    def __init__(self, settings: Settings) -> None:
        self._folder = Folder(settings)

    def append(self, events: Sequence[Event]) -> Path:
        """Write one fresh part, which lasts until a materialization takes it in. Durable on return."""
        content = io.BytesIO()
        to_frame(events).write_parquet(content, compression="lz4")  # it is soon rewritten
        self._folder.create()
        part = self._folder.fresh / part_name("fresh")
        write_whole(part, content.getvalue())
        return part

    def by_user(
        self,
        *,
        active_since: int | None = None,
        until: int | None = None,
        users: Collection[str] | None = None,
        in_time_order: bool = False,
    ) -> Iterator[tuple[str, Iterator[UserEvent]]]:
        """Each user's records, whatever their time, then their events before `until`, list by list."""
        chosen = f"kind = 'user' OR {IS_ACTIVITY} AND {_before(until)}"
        source, order = "log", "id, impression_id"
        if in_time_order:
            times = "SELECT id, impression_id, min(timestamp) AS listed FROM log WHERE kind = 'impression'"
            source = f"log LEFT JOIN ({times} GROUP BY ALL) USING (id, impression_id)"
            order = "id, listed NULLS FIRST, impression_id"
        query = f"SELECT id, event FROM {source} WHERE ({chosen})"
        if active_since is not None:
            active = f"kind = 'impression' AND timestamp >= {active_since:d} AND {_before(until)}"
            query += f" AND id IN (SELECT id FROM log WHERE {active})"
        if users is not None:
            if not users:
                return
            query += " AND id IN (FROM wanted)"
        for user_id, rows in groupby(self.query(f"{query} ORDER BY {order}", users), itemgetter(0)):
            yield user_id, map(decode, map(itemgetter(1), rows))

    def slates(self, *, since: int | None = None, until: int | None = None) -> Iterator[tuple[str, Slate]]:
        """Each list stamped in the range, as events before `until` tell it. Orphan clicks have no items."""
        query = f"SELECT id, impression_id, event FROM (FROM log WHERE {IS_ACTIVITY} AND {_before(until)})"
        if since is not None:
            query += f" SEMI JOIN (FROM log WHERE timestamp >= {since:d}) USING (id, impression_id)"
        ordered = self.query(f"{query} ORDER BY id, impression_id")
        for (user_id, _), rows in groupby(ordered, itemgetter(0, 1)):
            slate = merge(None, map(decode, map(itemgetter(2), rows)))
            if since is None or slate.timestamp >= since:
                yield user_id, slate

    def impression_days(self, until: int | None = None) -> list[int]:
        """The start of each UTC day that holds an impression."""
        days = f"SELECT DISTINCT timestamp - timestamp % {clock.DAY} FROM log"
        return [
            day for (day,) in self.query(f"{days} WHERE kind = 'impression' AND {_before(until)} ORDER BY 1")
        ]

    def last_timestamp(self, until: int | None = None) -> int | None:
        """The time of the newest impression, click or action before `until`."""
        newest = "SELECT max(timestamp) FROM log WHERE kind IN ('impression', 'click', 'action')"
        [(timestamp,)] = self.query(f"{newest} AND {_before(until)}")
        return timestamp  # type: ignore[no-any-return]

    def fingerprint(self, until: int | None = None) -> str:
        """Changes with the set of events that a reader sees before `until`, and with nothing else."""
        # Records count whatever their time: an id's first undated one holds from the beginning.
        seen = f"SELECT DISTINCT digest FROM log WHERE NOT {IS_ACTIVITY} OR {_before(until)}"
        [(count, digest)] = self.query(f"SELECT count(*), coalesce(bit_xor(digest), 0) FROM ({seen})")
        return f"{count}-{digest % 2**64:016x}"

    def query(self, query: str, wanted: Collection[str] | None = None) -> Iterator[Any]:
        """Stream a query that sorts or aggregates the view `log`; the ids are in the table `wanted`."""
        with sql.database() as db:
            if wanted is not None:
                db.execute("CREATE TABLE wanted AS SELECT unnest(?::VARCHAR[]) AS id", [list(wanted)])
            yield from self.query_in(db, query)

    def query_in(self, db: sql.Database, query: str) -> Iterator[Any]:
        with self._folder.reading():
            everything = sql.scan(parts(self._folder.log, "*/*.parquet"), COLUMNS)
            return sql.rows(db, f"WITH log AS NOT MATERIALIZED {everything} {query}")


def to_frame(events: Sequence[Event]) -> pl.DataFrame:
    """Events as rows of the log."""
    encoded = list(map(_encode, events))
    columns = [
        [_KINDS[type(event)] for event in events],
        [getattr(event, _IDS.get(type(event), "user_id")) for event in events],
        [getattr(event, "impression_id", "") for event in events],
        [event.timestamp for event in events],
        [mmh3.mmh3_x64_128_stupledigest(event)[0] for event in encoded],
        pl.Series(encoded, dtype=pl.Binary).cast(pl.String),
    ]
    return pl.DataFrame(dict(zip(COLUMNS, columns, strict=True)), _SCHEMA)


def _before(until: int | None) -> str:
    return "true" if until is None else f"timestamp < {until:d}"
