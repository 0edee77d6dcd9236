"""Derives the tables `item_versions` and `items` from item records."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import polars as pl

from feature_repo.items.versions import Version, versions_after
from feature_repo.offline import sql
from feature_repo.offline.event_rows import EVENT, decode
from feature_repo.offline.folders import Offline
from feature_repo.offline.snapshot import ALL_DAYS, Files, Snapshot, connect
from feature_repo.offline.tables import ROW_GROUP, File, Table
from slatewise import clock
from slatewise.clock import DAY

_VERSION = "item_id, valid_from, available, fields"


def derive_versions(offline: Offline, dirty: pl.DataFrame) -> None:
    """`dirty` has each `item_id` whose records changed, `since` when, and whether one was `undated`.

    Records newer than all the item's others are applied to its newest version. Otherwise all are read.
    """
    versions, items = offline.table("item_versions"), offline.table("items")
    with connect(offline) as files:
        db = files.db
        sql.load(db, "noted", dirty.group_by("item_id").agg(pl.min("since"), pl.max("undated")))
        db.execute(f"""
            CREATE TABLE current AS FROM {files.scan(items.files, items.schema)}
                SEMI JOIN noted USING (item_id);
            CREATE TABLE dirty AS SELECT item_id,
                if(recorded_at < since AND noted.undated <= current.undated, since, 0) AS since,
                if(recorded_at IS NULL, noted.since, NULL) AS new_since
            FROM noted LEFT JOIN current USING (item_id)""")
        [since] = sql.column(db, "SELECT min(coalesce(new_since, since)) FROM dirty")
        days = ALL_DAYS[since // DAY :]
        among = [file for file in versions.files if file.day in days or not file.day]  # 0 has first versions
        Snapshot(files, []).view("log", (), days)
        db.execute(f"""
            CREATE TABLE records AS
            SELECT item_id, timestamp, sequence, arrival AS arrived, {EVENT} AS event
            FROM log SEMI JOIN dirty ON id = dirty.item_id AND timestamp >= since WHERE kind = 'item'""")
        _load_versions(db)
        old = f"""(
            FROM {files.scan(among, versions.schema)} old
            SEMI JOIN dirty ON old.item_id = dirty.item_id AND valid_from >= since)"""
        edited = f"""
            CREATE TABLE edited AS SELECT item_id, min(valid_from) AS since FROM (
                SELECT {_VERSION} FROM (SELECT {_VERSION} FROM {old} UNION ALL FROM new)
                GROUP BY ALL HAVING count(*) = 1
            ) GROUP BY item_id"""
        sql.run(db, edited)
        offline.note("edited", db.sql("FROM edited").pl())
        is_edited = "edited ON rows.item_id = edited.item_id AND valid_from >= since"
        new = f"SELECT *, {clock.now()} AS written_at FROM new rows SEMI JOIN {is_edited}"
        _replace(files, versions, among, is_edited, new, "valid_from")
        newest = f"""
            WITH states AS (
                FROM (FROM new UNION ALL SELECT {_VERSION} FROM base)
                QUALIFY valid_from = max(valid_from) OVER (PARTITION BY item_id)
            ), read AS (
                SELECT item_id, max(timestamp) AS recorded_at, count(sequence) > 0 AS undated
                FROM records GROUP BY ALL
            )
            SELECT states.*, read.recorded_at, read.undated OR coalesce(base.undated, false) AS undated
            FROM states JOIN read USING (item_id) LEFT JOIN base USING (item_id)"""
        _replace(files, items, items.files, "dirty USING (item_id)", newest, "recorded_at")


def _load_versions(db: sql.Database) -> None:
    """Make the table `new`, of the versions that `records` give on top of `base`."""
    db.execute("""
        CREATE TABLE base AS FROM current SEMI JOIN (FROM dirty WHERE since > 0) USING (item_id);
        CREATE TABLE new (item_id VARCHAR, valid_from BIGINT, available BOOLEAN, fields VARCHAR)""")
    query = """
        SELECT item_id, -1, fields, available FROM base
        UNION ALL SELECT item_id, arrived, event, NULL FROM records ORDER BY 1, 2, 3"""
    with db.cursor() as reader:
        found = _versions(sql.rows(reader, query))
        schema = {"item_id": pl.String, "valid_from": pl.Int64, "available": pl.Boolean, "fields": pl.String}
        while batch := list(islice(found, ROW_GROUP)):
            sql.load(db, "found", pl.DataFrame(batch, schema, orient="row"))
            db.execute("INSERT INTO new FROM found; DROP TABLE found")


def _versions(rows: Iterable[Any]) -> Iterator[tuple[str, int, bool, str]]:
    for item_id, same in groupby(rows, itemgetter(0)):
        own, base = list(same), None
        if own[0][1] < 0:
            *_, fields, available = own.pop(0)
            base = Version(0, available, fields)
        for version in versions_after(base, [decode(row[2]) for row in own]):
            yield item_id, *version


def _replace(files: Files, table: Table, among: list[File], outdated: str, new: str, day: str) -> None:
    ordered = f"SELECT *, ({day} // {DAY})::INT AS day FROM ({new}) ORDER BY day, item_id"
    added = table.write(sql.batches(files.db, ordered, ROW_GROUP))
    files.replace(table, among, outdated, added, day=day, order="item_id")
