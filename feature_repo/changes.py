"""Which events a materialization adds and removes, and the days, items and users that this makes dirty."""

from collections.abc import Collection

import polars as pl

from feature_repo import sql
from feature_repo.attribution import load_periods, logins, owned
from feature_repo.buckets import sent_by
from feature_repo.rows import IS_ACTIVITY, IS_DATED, IS_UNNAMED_CLICK
from feature_repo.snapshot import Snapshot
from feature_repo.tombstones import Tombstones
from slatewise.clock import DAY

_COLUMNS = "kind, id, user_id, impression_id, action, timestamp, sequence, digest"


def load_changes(
    db: sql.Database, tombstones: Tombstones, undone: Collection[str], horizon: int, *, stored_too: bool
) -> int:
    """From the view `near`, make the tables `erased`, `undone`, `leaving` and `incoming`. Counts the last two.

    Events before `horizon` have expired. Only with `stored_too` can tombstones and undoing concern stored ones.
    """
    db.execute("CREATE TABLE undone AS SELECT unnest(?::VARCHAR[]) AS source", [list(undone)])
    spans = [(key, 0, one.until, True) for key, one in tombstones.by_hash.items()]
    spans += [(key, *span, False) for key, one in tombstones.by_hash.items() for span in one.spans()]
    columns = {"key": pl.String, "since": pl.Int64, "until": pl.Int64, "own": pl.Boolean}
    db.register("spans", pl.DataFrame(spans, pl.Schema(columns), orient="row"))
    suspects = "near" if stored_too else "(FROM near WHERE filename IS NULL)"
    erased = f"CREATE TABLE erased AS SELECT digest FROM near WHERE {IS_DATED} AND timestamp < {horizon}"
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
    is_erased = "digest IN (FROM erased)"
    gone, loses = (f"({is_erased} OR {test})" if undone else is_erased for test in (every, some))
    leaving = f"""
        CREATE TABLE leaving AS SELECT {_COLUMNS}, filename IS NOT NULL AS stored, {gone} AS gone
        FROM near WHERE {loses}"""
    incoming = f"""
        CREATE TABLE incoming AS
        WITH new AS MATERIALIZED (SELECT DISTINCT {_COLUMNS} FROM near WHERE filename IS NULL AND NOT {gone})
        FROM new ANTI JOIN (
            SELECT digest FROM near SEMI JOIN new USING (digest) WHERE filename IS NOT NULL AND NOT {gone}
        ) USING (digest)"""
    sql.run(db, erased)
    sql.run(db, leaving)
    [added] = sql.column(db, incoming)
    return int(added + sql.column(db, "SELECT count(*) FROM leaving WHERE stored AND gone")[0])


def note_dirty(snapshot: Snapshot) -> None:
    """Put in the outbox what is to be derived again once `incoming` and `leaving` are committed."""
    db, offline = snapshot.db, snapshot.files.offline
    window = offline.settings.window
    known = "(SELECT kind, id, user_id, timestamp, digest, filename FROM near WHERE kind = 'identify')"
    load_periods(db, "periods_before", f"(FROM {known} WHERE filename IS NOT NULL)")
    staying = (
        f"FROM {known} WHERE filename IS NOT NULL AND digest NOT IN (SELECT digest FROM leaving WHERE gone)"
    )
    load_periods(db, "periods_after", f"({staying} UNION ALL BY NAME FROM incoming)")
    # Repeats count in a list's spread too: one that came after a rebuild has made the row dirty again.
    lists = f"""
        CREATE TABLE lists AS SELECT owner, min(timestamp) AS first, max(timestamp) AS last,
            bool_or(digest IN (SELECT digest FROM changes)) AS changed
        FROM {owned(_of_touched_lists(), "periods_after")} GROUP BY owner, impression_id
        HAVING changed OR bool_or(filename IS NULL)"""
    db.execute("CREATE VIEW changes AS FROM incoming UNION ALL BY NAME FROM leaving WHERE stored")
    sql.run(db, lists)
    _add_relinked(snapshot, window)
    # A list takes clicks for one window, and may take them from a list that is one window older.
    days = f"""
        WITH spans AS (
            SELECT first - 2 * {window} AS first, last + 2 * {window} AS last FROM lists WHERE changed
            UNION ALL SELECT timestamp - if({IS_UNNAMED_CLICK}, {window}, 0), timestamp FROM changes
            WHERE kind = 'action'
        ) SELECT DISTINCT unnest(generate_series(first, last)) AS day
        FROM (SELECT DISTINCT greatest(first, 0) // {DAY} AS first, last // {DAY} AS last FROM spans)"""
    items = """
        SELECT id AS item_id, min(timestamp) AS since, count(sequence) > 0 AS undated
        FROM changes WHERE kind = 'item' GROUP BY id"""
    periods = "(FROM periods_before UNION ALL FROM periods_after)"
    users = f"""
        WITH senders AS (
            SELECT id FROM leaving WHERE kind != 'item' UNION SELECT account FROM {logins("leaving")}
            UNION SELECT id FROM near WHERE kind = 'user' AND sequence IS NULL
                GROUP BY id, timestamp HAVING min(digest) != max(digest) AND bool_or(filename IS NULL)
        ) SELECT id AS user_id FROM (
            FROM senders UNION SELECT account FROM {periods} WHERE device IN (FROM senders)
            UNION SELECT owner FROM lists WHERE last - first > {window}
        ) WHERE id != ''"""
    for name, query in ("days", days), ("records", items), ("users", users):
        offline.note(name, sql.run(db, query).pl())


def _of_touched_lists() -> str:
    touched = f"""
        SELECT impression_id FROM landed WHERE type IN ('impression', 'click')
        UNION SELECT impression_id FROM changes WHERE {IS_ACTIVITY}"""
    columns = "id, impression_id, timestamp, digest, filename"
    return f"(SELECT {columns} FROM near WHERE {IS_ACTIVITY} AND impression_id IN ({touched}))"


def _add_relinked(snapshot: Snapshot, window: int) -> None:
    """Add to `lists` the spans in which logins bring together, or part, lists and clicks."""
    db, periods = snapshot.db, "SELECT device, account, since, until FROM periods_{}".format
    related = f"""
        CREATE TABLE related AS
        WITH periods AS ({periods("before")} UNION ALL {periods("after")}), devices AS (
            SELECT device FROM periods GROUP BY device, account, since, until HAVING count(*) = 1
        ), people AS (FROM devices UNION SELECT account FROM periods WHERE device IN (FROM devices))
        FROM people UNION SELECT device FROM periods WHERE account IN (FROM people)"""
    if sql.column(db, related) == [0]:
        return
    snapshot.view("log")
    theirs = f"""(
        SELECT id, impression_id, timestamp FROM log WHERE ({IS_ACTIVITY} OR {IS_UNNAMED_CLICK})
        AND {sent_by(sql.column(db, "FROM related"))})"""
    mixed = "count(DISTINCT (id, before, after)) > 1 AND bool_or(before != after)"
    spans = f"""
        INSERT INTO lists WITH rows AS MATERIALIZED (
            SELECT *, unnest(list_distinct([before, after])) AS owner
            FROM {owned(owned(theirs, "periods_before", "before"), "periods_after", "after")}
        )
        SELECT owner, min(timestamp), max(timestamp), true FROM rows WHERE impression_id != ''
        GROUP BY owner, impression_id HAVING {mixed}
        UNION ALL SELECT '', min(timestamp), max(timestamp), true
        FROM (SELECT *, timestamp // {window} + unnest([0, 1]) AS period FROM rows)
        GROUP BY owner, period HAVING {mixed} AND bool_or(impression_id = '')"""
    sql.run(db, spans)
