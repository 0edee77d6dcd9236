"""Which minutes, items and users a materialization's changes make dirty."""

from collections.abc import Collection

import polars as pl

from feature_repo.offline import sql
from feature_repo.offline.attribution import load_periods, logins, owned
from feature_repo.offline.buckets import among_buckets, bucket_of
from feature_repo.offline.event_rows import IS_ACTIVITY, IS_COUNTED, IS_UNNAMED_CLICK, MINUTE_OF
from feature_repo.offline.snapshot import Snapshot
from slatewise.clock import DAY


def note_dirty(snapshot: Snapshot, whole_days: Collection[int]) -> None:
    """Put in the outbox what is to be derived again once `incoming` and `leaving` are committed.

    `whole_days` are none, or else all that the view `near` has. Their minutes are then not told apart.
    """
    db, offline = snapshot.db, snapshot.files.offline
    window = offline.settings.window
    known = "(SELECT kind, id, user_id, timestamp, digest, filename FROM near WHERE kind = 'identify')"
    load_periods(db, "periods_before", f"(FROM {known} WHERE filename IS NOT NULL)")
    staying = (
        f"FROM {known} WHERE filename IS NOT NULL AND digest NOT IN (SELECT digest FROM leaving WHERE gone)"
    )
    load_periods(db, "periods_after", f"({staying} UNION ALL BY NAME FROM incoming)")
    # An event that only loses one of its sources can change no more than which of two tied records wins.
    db.execute("CREATE VIEW lost AS FROM leaving WHERE gone OR kind = 'item'")
    db.execute("CREATE VIEW changes AS FROM incoming UNION ALL BY NAME FROM lost WHERE stored")
    senders = "SELECT id FROM lost UNION SELECT user_id FROM landed"
    changed = "false" if whole_days else "digest IN (SELECT digest FROM changes)"
    # The lists, clicks and actions near the changes, of everyone who shares an owner with a sender.
    related = f"""
        CREATE {"VIEW" if whole_days else "TABLE"} related AS WITH people AS (
            {senders} UNION SELECT account FROM periods_after WHERE device IN ({senders})
        ), theirs AS (
            SELECT kind, id, impression_id, items, item_id, action, timestamp, filename, {changed} AS changed
            FROM near SEMI JOIN (
                SELECT id, {bucket_of("id")} AS bucket
                FROM (FROM people UNION SELECT device FROM periods_after WHERE account IN (FROM people))
            ) USING (bucket, id) WHERE kind IN ('impression', 'click', 'action')
        ) FROM {owned("theirs", "periods_after")}"""
    # Repeats count in a list's spread too: one that came after a rebuild has made the row dirty again.
    drawn_out = f"""
        CREATE TABLE drawn_out AS SELECT any_value(owner) AS owner FROM related WHERE {IS_ACTIVITY}
        GROUP BY hash(owner, impression_id)
        HAVING max(timestamp) - min(timestamp) > {window} AND bool_or(filename IS NULL)"""
    sql.run(db, related)
    sql.run(db, drawn_out)
    if whole_days:
        offline.note("days", pl.DataFrame({"day": list(whole_days)}))
    else:
        offline.note("minutes", sql.run(db, _dirty_minutes(window)).pl())
    _note_relinked(snapshot, window)
    # Those who take a user's place among the heaviest of a day are found only by counting all of it.
    heaviest = offline.table("capped_users")
    fingerprints = snapshot.files.scan(
        heaviest.files if sql.column(db, "FROM lost LIMIT 1") else [], heaviest.schema
    )
    days = f"""
        SELECT DISTINCT timestamp // {DAY} AS day FROM lost
        WHERE stored AND {IS_COUNTED} AND sha256(id)[:8] IN (SELECT fingerprint FROM {fingerprints})"""
    items = """
        SELECT id AS item_id, min(timestamp) AS since, count(sequence) > 0 AS undated
        FROM changes WHERE kind = 'item' GROUP BY id"""
    periods = "(FROM periods_before UNION ALL FROM periods_after)"
    users = f"""
        WITH senders AS (
            SELECT id FROM lost WHERE kind != 'item' UNION SELECT account FROM {logins("lost")}
            UNION SELECT id FROM near WHERE kind = 'user' AND sequence IS NULL
                GROUP BY id, timestamp HAVING min(digest) != max(digest)
                AND bool_or(filename IS NULL OR digest IN (SELECT digest FROM leaving))
        ) SELECT id AS user_id FROM (
            FROM senders UNION SELECT account FROM {periods} WHERE device IN (FROM senders)
            UNION FROM drawn_out
        ) WHERE id != ''"""
    for name, query in ("days", days), ("records", items), ("users", users):
        offline.note(name, sql.run(db, query).pl())


def _dirty_minutes(window: int) -> str:
    """Those of the displays and actions whose clicks or weight may change."""
    # Equal periods keep a row from meeting every other in a long history.
    periods = f"timestamp // {window} + unnest([0, 1]) AS period"
    items = f"timestamp // {DAY} AS day, unnest(coalesce(items, [item_id])) AS item"
    return f"""
        WITH messages AS (FROM related WHERE kind = 'impression'), of_changed_lists AS (
            FROM messages SEMI JOIN (FROM related WHERE changed AND {IS_ACTIVITY})
            USING (owner, impression_id)
        ), unnamed AS (
            SELECT *, timestamp // {window} AS period FROM related WHERE {IS_UNNAMED_CLICK}
        ), moving AS (
            FROM unnamed WHERE changed UNION ALL FROM unnamed one
            SEMI JOIN (SELECT owner, timestamp, {periods} FROM of_changed_lists) list
            ON one.owner = list.owner AND one.period = list.period AND one.timestamp >= list.timestamp
        ), unchanged AS (
            SELECT id, timestamp, {items} FROM related
            WHERE {IS_COUNTED} AND NOT changed AND id IN (SELECT id FROM related WHERE changed)
        ), weighed AS (
            SELECT id, timestamp, {items} FROM (
                FROM messages SEMI JOIN (FROM messages WHERE changed) USING (owner, impression_id)
                UNION ALL FROM related WHERE changed AND kind = 'action'
            ) WHERE id IN (SELECT id FROM unchanged)
        )
        SELECT DISTINCT {MINUTE_OF} AS minute FROM (
            SELECT timestamp FROM of_changed_lists
            UNION ALL SELECT timestamp FROM (SELECT owner, timestamp, {periods} FROM messages) list
            SEMI JOIN moving ON list.owner = moving.owner AND list.period = moving.period
                AND moving.timestamp - list.timestamp BETWEEN 0 AND {window}
            UNION ALL SELECT timestamp FROM related WHERE changed AND kind = 'action'
            UNION ALL SELECT timestamp FROM unchanged later SEMI JOIN weighed one ON later.id = one.id
                AND later.item = one.item AND later.day = one.day AND later.timestamp >= one.timestamp
        )"""


def _note_relinked(snapshot: Snapshot, window: int) -> None:
    """Note the minutes around which logins bring together, or part, the rows of a list or of a window."""
    db, periods = snapshot.db, "SELECT device, account, since, until FROM periods_{}".format
    linked = f"""
        CREATE TABLE linked AS
        WITH periods AS ({periods("before")} UNION ALL {periods("after")}), devices AS (
            SELECT device FROM periods GROUP BY device, account, since, until HAVING count(*) = 1
        ), people AS (FROM devices UNION SELECT account FROM periods WHERE device IN (FROM devices))
        FROM people UNION SELECT device FROM periods WHERE account IN (FROM people)"""
    if sql.column(db, linked) == [0]:
        return
    snapshot.view("log")
    buckets = sql.column(db, f"SELECT DISTINCT {bucket_of('device')} FROM linked")
    theirs = f"""(
        SELECT id, if(kind = 'action', '', impression_id) AS impression_id, timestamp,
            {IS_UNNAMED_CLICK} AS is_unnamed FROM log WHERE kind IN ('impression', 'click', 'action')
        AND {among_buckets(buckets)} AND id IN (FROM linked))"""
    rows = f"""
        CREATE TABLE relinked AS SELECT timestamp, is_unnamed, hash(id, before, after) AS path,
            before != after AS moves, if(impression_id = '', NULL, hash(impression_id)) AS list,
            unnest(if(moves, [before, after], [after])) AS owner
        FROM {owned(owned(theirs, "periods_before", "before"), "periods_after", "after")}"""
    mixed = "min(path) != max(path) AND bool_or(moves)"
    spans = f"""
        CREATE TABLE spans_relinked AS
        SELECT owner, min(timestamp) AS first, max(timestamp) AS last, true AS is_list
        FROM relinked WHERE list IS NOT NULL GROUP BY owner, list HAVING {mixed}
        UNION ALL SELECT owner, min(timestamp), max(timestamp), false FROM (
            SELECT *, timestamp // {window} + unnest([0, 1]) AS period
            FROM relinked SEMI JOIN (FROM relinked WHERE is_unnamed) USING (owner)
        ) GROUP BY owner, period HAVING {mixed} AND bool_or(is_unnamed)"""
    sql.run(db, rows)
    sql.run(db, spans)
    minutes = f"""
        SELECT DISTINCT {MINUTE_OF} AS minute FROM relinked one SEMI JOIN spans_relinked span
        ON one.owner = span.owner
            AND timestamp BETWEEN first - {window} AND last + if(is_list, {DAY}, 0) + {window}"""
    snapshot.files.offline.note("minutes", sql.run(db, minutes).pl())
    drawn_out = f"SELECT owner FROM spans_relinked WHERE is_list AND last - first > {window}"
    db.execute(f"INSERT INTO drawn_out {drawn_out}; DROP TABLE relinked")
