"""Takes landed parts into an event table, without repeats, and takes erased events out. Safe to repeat."""

from collections.abc import Collection

from feature_repo.offline import sql
from feature_repo.offline.event_rows import EVENT_TABLES, MESSAGE, PART, TYPES, part_rows
from feature_repo.offline.snapshot import Snapshot, reach
from slatewise.clock import DAY

ROW_GROUP = 4096  # small, so that a look-up by bucket skips most of a file
_DAY = f"(epoch_us(timestamp) // {DAY})::INT"


def changed_tables(db: sql.Database) -> list[str]:
    found = set(sql.column(db, "SELECT type FROM landed UNION SELECT kind FROM leaving"))
    return [name for name, types in TYPES.items() if found.intersection(types)]


def commit(snapshot: Snapshot, name: str, days: Collection[int]) -> None:
    """Rewrite the files of `days` whose rows change. Reads the tables `erased`, `undone` and `leaving`."""
    db, table, schema = snapshot.db, snapshot.tables[name], EVENT_TABLES[name]
    key = "hash(user_id, impression_id)" if name == "impressions" else "digest"  # of the row that holds it
    landed, scan = part_rows(name, "landed"), snapshot.files.scan
    columns = sql.names(column for column in schema if column in PART and column != "arrivals")
    # Most landed rows meet no other. They go straight to the files, and only the rest are pooled.
    meeting = f"""
        CREATE OR REPLACE TABLE meeting AS
        WITH touched AS MATERIALIZED (
            SELECT bucket, {key} AS key, false AS leaves FROM {landed}
            UNION ALL SELECT bucket, {key}, true FROM leaving)
        SELECT key, NULL AS filename FROM touched GROUP BY key HAVING count(*) > 1 OR bool_or(leaves)
        UNION ALL SELECT {key}, filename FROM {scan(table.on(days), schema)} stored
        SEMI JOIN touched ON stored.bucket = touched.bucket AND {key} = touched.key"""
    sql.run(db, meeting)
    meets = f"{key} IN (SELECT key FROM meeting)"
    holding = set(sql.column(db, "SELECT DISTINCT filename FROM meeting"))
    stored = snapshot.stored(name, [file for file in table.files if file.name in holding])
    pool = f"""
        CREATE OR REPLACE TABLE pool AS SELECT *, {key} AS key FROM {stored} WHERE {meets}
        UNION ALL BY NAME SELECT *, {key} AS key FROM {landed} WHERE {meets}"""
    arrivals = """
        CREATE OR REPLACE TABLE arrived AS
        SELECT key, digest, source, min(arrived_at) AS arrived_at, min(copy) AS copy,
            bool_or(filename IS NOT NULL) AS was,
            digest NOT IN (FROM erased) AND source NOT IN (FROM undone) AS stays
        FROM (SELECT rowid AS copy, key, digest, filename, unnest(arrivals, recursive := true) FROM pool)
        GROUP BY key, digest, source"""
    changed = "CREATE OR REPLACE TABLE changed AS SELECT DISTINCT key FROM arrived WHERE was != stays"
    events = f"""
        CREATE OR REPLACE TABLE events AS SELECT {columns}, key, merged AS arrivals FROM pool JOIN (
            SELECT min(copy) AS copy, list({{arrived_at: arrived_at, source: source}}) AS found,
                [{{source: one.source, arrived_at: one.arrived_at}} FOR one IN list_sort(found)] AS merged
            FROM arrived SEMI JOIN changed USING (key) WHERE stays GROUP BY digest
        ) ON pool.rowid = copy"""
    for statement in pool, arrivals, changed, events:
        sql.run(db, statement)
    if name == "impressions":
        _merge_lists(db, reach(snapshot.files.offline.settings) * DAY)
    losing = set(sql.column(db, "SELECT DISTINCT filename FROM pool SEMI JOIN changed USING (key)")) - {None}
    new = f"""(
        SELECT * EXCLUDE key FROM events
        UNION ALL BY NAME SELECT * EXCLUDE filename FROM {landed} WHERE NOT {meets})"""
    gaining = dict(db.execute(f"SELECT {_DAY}, count(*) FROM {new} GROUP BY ALL").fetchall())
    taken = {file for file in table.files if file.name in losing}.union(table.small_files(gaining))
    rows = f"""
        SELECT *, {_DAY} AS day FROM (
            SELECT * EXCLUDE filename FROM {scan(taken, schema)}
            WHERE NOT (filename IN {sql.listed(losing or [""])} AND {key} IN (FROM changed))
            UNION ALL BY NAME FROM {new}
        ) ORDER BY day, user_id IS NULL, bucket"""
    db.execute("DROP TABLE pool; DROP TABLE arrived")
    table.commit(table.write(sql.batches(db, rows, ROW_GROUP)), taken)


def _merge_lists(db: sql.Database, span: int) -> None:
    """Make one row of the messages of each list in `events`. It keeps them too, for their times."""
    several = "key IN (SELECT key FROM events GROUP BY key HAVING count(*) > 1)"
    sent = f"""
        CREATE OR REPLACE TABLE sent AS SELECT *,
            epoch_us(timestamp - min(timestamp) OVER (PARTITION BY key)) // {span} AS period
        FROM events WHERE {several}"""
    if sql.column(db, sent) == [0]:
        return
    keys = "user_id, impression_id, period"
    first = ("timestamp", "fields", "surface", "model_version", "digest", "arrivals")
    # Lists are sorted once they are made: an aggregate with ORDER BY takes a large buffer for each group.
    merged = f"""
        CREATE OR REPLACE TABLE events AS
        WITH displays AS (
            FROM (
                SELECT {keys}, timestamp AS shown_at, unnest(items) AS item, unnest(positions) AS position,
                    unnest(ranks) AS rank, unnest(item_fields::JSON -> '$[*]') AS own_fields FROM sent
            ) QUALIFY row_number() OVER (PARTITION BY {keys}, item ORDER BY shown_at, position) = 1
        ), shown AS (
            SELECT {keys}, [one.item FOR one IN entries] AS items,
                [one.position FOR one IN entries] AS positions,
                if(ranked, [coalesce(one.rank, 0) FOR one IN entries], NULL) AS ranks,
                if(described, to_json([coalesce(one.own_fields, '{{}}') FOR one IN entries]), NULL)
                    ::VARCHAR AS item_fields
            FROM (
                SELECT {keys}, max(rank) > 0 AS ranked, count(own_fields) > 0 AS described,
                    list_sort(list(struct_pack(position, shown_at, item, rank, own_fields))) AS entries
                FROM displays GROUP BY {keys})
        ), lists AS (
            SELECT {keys}, key, bucket, bool_and(ordered) AS ordered, true AS merged,
                list_select(
                    list(struct_pack({sql.names(MESSAGE)})), list_grade_up(list((timestamp, digest)))
                ) AS messages
            FROM sent GROUP BY {keys}, key, bucket
        )
        FROM events WHERE NOT {several} UNION ALL BY NAME
        SELECT * EXCLUDE period, {", ".join(f"messages[1].{name} AS {name}" for name in first)}
        FROM lists JOIN shown USING ({keys})"""
    sql.run(db, merged)
