"""Finds the older rows that a materialization needs to redo joins: a few hours around each change."""

from pathlib import Path

from feature_repo import sql
from feature_repo.attribution import IS_CLICK, IS_UNNAMED, owned
from feature_repo.compaction import KEPT
from feature_repo.rows import COLUMNS, IS_ACTIVITY

_KEYS = "id, kind, impression_id, timestamp, digest, filename"


def with_owners(rows: str) -> str:
    """The rows with their owners `before` and `after` this materialization."""
    return owned(owned(rows, "periods_before", "before"), "periods_after", "after")


def load_neighbours(db: sql.Database, compacted: list[Path], window: int) -> None:
    """Add to `touched` the rows that change their owner, and all that the changed lists' clicks depend on.

    A list takes clicks for one window. Those may leave a list one window older, whose other clicks have rival
    lists one window older still.
    """
    log = sql.scan(compacted, COLUMNS)
    periods = "SELECT device, account, since, until FROM periods_{}".format
    joinable = f"{IS_ACTIVITY} OR {IS_UNNAMED} AND {IS_CLICK}"
    people = f"""
        CREATE TABLE related AS
        WITH periods AS ({periods("before")} UNION ALL {periods("after")}), senders AS (
            SELECT id FROM touched WHERE {joinable}
            UNION SELECT device FROM periods GROUP BY device, account, since, until HAVING count(*) = 1
        ), people AS (FROM senders UNION SELECT account FROM periods WHERE device IN (FROM senders))
        FROM people UNION SELECT device FROM periods WHERE account IN (FROM people)"""
    both = f"""(
        SELECT {_KEYS}, true AS loaded FROM touched WHERE {joinable}
        UNION ALL SELECT {_KEYS}, false FROM {log} SEMI JOIN related USING (id)
        WHERE {IS_ACTIVITY} OR {IS_UNNAMED})"""
    keys = f"""
        CREATE TABLE keys AS SELECT {_KEYS}, loaded, loaded OR before != after AS changed,
            unnest(list_distinct([before, after])) AS owner, timestamp // {window} AS bucket
        FROM {with_owners(both)}"""
    needed = f"""
        CREATE TABLE needed AS
        WITH changed_lists AS (
            SELECT DISTINCT owner, impression_id FROM keys WHERE changed AND {IS_ACTIVITY}
        ), buckets AS (
            SELECT DISTINCT owner, bucket + unnest([-2, -1, 0, 1, 2]) AS bucket FROM (
                FROM keys SEMI JOIN changed_lists USING (owner, impression_id) WHERE kind = 'impression'
                UNION ALL FROM keys WHERE changed AND {IS_UNNAMED})
        ), near AS (
            FROM keys SEMI JOIN buckets USING (owner, bucket)
        ), lists AS (
            FROM changed_lists UNION SELECT owner, impression_id FROM near
            WHERE kind = 'impression' AND owner IN (SELECT owner FROM near WHERE {IS_UNNAMED})
        )
        SELECT DISTINCT id, digest, filename FROM (
            FROM keys SEMI JOIN lists USING (owner, impression_id) UNION ALL FROM near WHERE {IS_UNNAMED}
        ) ANTI JOIN (FROM keys WHERE loaded) USING (digest)"""
    for statement in people, keys, needed:
        sql.run(db, statement)
    holding = sql.scan(list(map(Path, sql.column(db, "SELECT DISTINCT filename FROM needed"))), COLUMNS)
    found = f"{holding} SEMI JOIN needed USING (id, digest) WHERE {joinable}"
    sql.run(db, f"INSERT INTO touched SELECT *, {KEPT} FROM {found}")
    db.execute("DROP TABLE related; DROP TABLE keys; DROP TABLE needed")
