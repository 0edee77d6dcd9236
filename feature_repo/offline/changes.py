"""Which events a materialization adds and removes."""

from collections.abc import Collection

import polars as pl

from feature_repo.offline import sql
from feature_repo.offline.event_rows import IS_DATED
from feature_repo.offline.tombstones import Tombstones
from slatewise import clock
from slatewise.settings import Settings

_COLUMNS = "kind, id, user_id, timestamp, sequence, bucket, digest"


def first_kept_day(settings: Settings) -> int:
    """Retention erases the lists, clicks, actions and answers of earlier days."""
    today = clock.now() // clock.DAY
    return max(today - (settings.retention_days or today), 0)


def load_changes(
    db: sql.Database, tombstones: Tombstones, undone: Collection[str], horizon: int, *, stored_too: bool
) -> int:
    """From the view `near`, make `erased`, `undone`, `leaving` and `incoming`. Counts what comes and goes.

    Events before `horizon` have expired. Only with `stored_too` are stored ones checked against tombstones.
    """
    sql.load(db, "undone", pl.DataFrame({"source": list(undone)}, {"source": pl.String}))
    spans = [(key, 0, one.until, True) for key, one in tombstones.by_hash.items()]
    spans += [(key, *span, False) for key, one in tombstones.by_hash.items() for span in one.spans()]
    columns = {"key": pl.String, "since": pl.Int64, "until": pl.Int64, "own": pl.Boolean}
    sql.load(db, "spans", pl.DataFrame(spans, pl.Schema(columns), orient="row"))
    suspects = "near" if stored_too else "(FROM near WHERE filename IS NULL)"
    is_expired = f"{IS_DATED} AND timestamp < {horizon}" if horizon else "false"
    erased = f"CREATE TABLE erased AS SELECT digest FROM near WHERE {is_expired}"
    if spans:
        erased += f"""
            UNION ALL SELECT digest FROM {suspects} JOIN spans ON key = sha256(id)
                AND timestamp BETWEEN since AND until WHERE kind != 'item' AND (own OR kind != 'identify')
            UNION ALL SELECT digest FROM (FROM {suspects} WHERE kind = 'identify')
            JOIN spans ON key = sha256(user_id) AND own AND timestamp <= until"""
    is_undone = f"one.source IN {sql.listed(undone)}"
    some, every = (
        f"list_bool_{how}(list_transform(arrivals, lambda one: {is_undone}))" for how in ("or", "and")
    )
    is_erased = "digest IN (FROM erased)" if any(sql.column(db, erased)) else "false"
    gone, loses = (f"({is_erased} OR {test})" if undone else is_erased for test in (every, some))
    leaving = f"""
        CREATE TABLE leaving AS
        SELECT {_COLUMNS}, impression_id, action, filename IS NOT NULL AS stored, {gone} AS gone
        FROM near WHERE {loses}"""
    incoming = f"""
        CREATE TABLE incoming AS
        WITH new AS MATERIALIZED (SELECT {_COLUMNS} FROM near WHERE filename IS NULL AND NOT {gone})
        FROM new ANTI JOIN (
            SELECT digest FROM near SEMI JOIN new USING (bucket, digest)
            WHERE filename IS NOT NULL AND NOT {gone}
        ) USING (digest)"""
    sql.run(db, leaving)
    sql.run(db, incoming)
    [added] = sql.column(db, "SELECT count(DISTINCT digest) FROM incoming")
    return int(added + sql.column(db, "SELECT count(*) FROM leaving WHERE stored AND gone")[0])
