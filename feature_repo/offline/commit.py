"""Takes landed parts into an event table, without repeats, and takes erased events out. Safe to repeat."""

from collections.abc import Collection

from feature_repo.offline import sql
from feature_repo.offline.buckets import bucket_range
from feature_repo.offline.event_rows import EVENT_TABLES, MESSAGE, PART, TYPES, part_rows
from feature_repo.offline.snapshot import Snapshot, reach
from slatewise.clock import DAY
from slatewise.shards import shards_for

ROW_GROUP = 4096  # small, so that a look-up by bucket skips most of a file
SLICE_BYTES = 128 * 2**20  # of memory, by these estimates:
_ROW_BYTES = "300"
_DISPLAY_BYTES = "80 + strlen(concat(user_id, impression_id, items[1]))"
_LIST_BYTES = f"{_ROW_BYTES} + len(items) * ({_DISPLAY_BYTES}) + strlen(concat(fields, item_fields))"
_DAY = f"(epoch_us(timestamp) // {DAY})::INT"


def changed_tables(db: sql.Database) -> list[str]:
    found = set(sql.column(db, "SELECT type FROM landed UNION SELECT kind FROM leaving"))
    return [name for name, types in TYPES.items() if found.intersection(types)]


def commit(snapshot: Snapshot, name: str, days: Collection[int]) -> None:
    """Rewrite the files of `days` whose rows change. Reads the tables `erased`, `undone` and `leaving`."""
    db, table, schema = snapshot.db, snapshot.tables[name], EVENT_TABLES[name]
    # Of the row that holds an event, from 0 to 2**64.
    key = "hash(user_id, impression_id)" if name == "impressions" else "hash(digest)"
    landed, scan = part_rows(name, "landed"), snapshot.files.scan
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
        UNION ALL BY NAME SELECT *, {key} AS key FROM {landed} WHERE {meets} ORDER BY key"""
    arrivals = """
        CREATE OR REPLACE TABLE arrived AS
        SELECT key, digest, source, min(arrived_at) AS arrived_at, min(copy) AS copy,
            bool_or(filename IS NOT NULL) AS was,
            digest NOT IN (FROM erased) AND source NOT IN (FROM undone) AS stays
        FROM (SELECT rowid AS copy, key, digest, filename, unnest(arrivals, recursive := true) FROM pool)
        GROUP BY key, digest, source"""
    changed = "CREATE OR REPLACE TABLE changed AS SELECT DISTINCT key FROM arrived WHERE was != stays"
    for statement in pool, arrivals, changed:
        sql.run(db, statement)
    _load_events(snapshot, name)
    losing = set(sql.column(db, "SELECT DISTINCT filename FROM pool SEMI JOIN changed USING (key)")) - {None}
    new = f"""(
        SELECT * EXCLUDE key FROM events
        UNION ALL BY NAME SELECT * EXCLUDE filename FROM {landed} WHERE NOT {meets})"""
    gaining = dict(sql.run(db, f"SELECT {_DAY}, count(*) FROM {new} GROUP BY ALL").fetchall())
    taken = {file for file in table.files if file.name in losing}.union(table.small_files(gaining))
    rows = f"""
        SELECT *, {_DAY} AS day FROM (
            SELECT * EXCLUDE filename FROM {scan(taken, schema)}
            WHERE NOT (filename IN {sql.listed(losing or [""])} AND {key} IN (FROM changed))
            UNION ALL BY NAME FROM {new}
        ) ORDER BY day, user_id IS NULL, bucket"""
    db.execute("DROP TABLE pool; DROP TABLE arrived")
    table.commit(table.write(sql.batches(db, rows, ROW_GROUP)), taken)


def _load_events(snapshot: Snapshot, name: str) -> None:
    """Make `events`, of the rows that replace the `changed` ones in `pool`.

    It is made a slice at a time, since DuckDB cannot put the lists that it is gathering on disk.
    """
    db, is_list = snapshot.db, name == "impressions"
    columns = sql.names(column for column in EVENT_TABLES[name] if column in PART and column != "arrivals")
    row_bytes = _LIST_BYTES if is_list else _ROW_BYTES
    [size] = sql.column(db, f"SELECT sum({row_bytes}) FROM pool SEMI JOIN changed USING (key)")
    files = []
    for shard in (shards := shards_for(size or 0, SLICE_BYTES)):
        in_slice = "key BETWEEN {} AND {}".format(*bucket_range(shard, 2**64))
        kept = f"""
            CREATE OR REPLACE TABLE slice AS SELECT {columns}, key, merged AS arrivals FROM pool JOIN (
                SELECT min(copy) AS copy, list({{arrived_at: arrived_at, source: source}}) AS found,
                    [{{source: one.source, arrived_at: one.arrived_at}} FOR one IN list_sort(found)] AS merged
                FROM arrived SEMI JOIN changed USING (key) WHERE stays AND {in_slice} GROUP BY digest
            ) ON pool.rowid = copy WHERE {in_slice}"""
        sql.run(db, kept)
        if is_list:
            _merge_lists(db, reach(snapshot.files.offline.settings) * DAY)
        if len(shards) > 1:
            files.append(sql.set_aside(db, "slice"))
    # By name, since only the slices in which a list came in pieces have `merged` and `messages`.
    slices = f"read_parquet({sql.files(files)}, union_by_name = true, hive_partitioning = false)"
    db.execute(f"CREATE OR REPLACE VIEW events AS FROM {slices if files else 'slice'}")


def _merge_lists(db: sql.Database, span: int) -> None:
    """Make one row of the messages of each list in `slice`. It keeps them too, for their times."""
    several = "key IN (SELECT key FROM slice GROUP BY key HAVING count(*) > 1)"
    sent = f"""
        CREATE OR REPLACE TABLE sent AS SELECT *,
            epoch_us(timestamp - min(timestamp) OVER (PARTITION BY key)) // {span} AS period
        FROM slice WHERE {several}"""
    if sql.column(db, sent) == [0]:
        return
    keys = "user_id, impression_id, period"
    first = ("timestamp", "fields", "surface", "model_version", "digest", "arrivals")
    # Lists are sorted once they are made: an aggregate with ORDER BY takes a large buffer for each group.
    merged = f"""
        CREATE OR REPLACE TABLE slice AS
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
        FROM slice WHERE NOT {several} UNION ALL BY NAME
        SELECT * EXCLUDE period, {", ".join(f"messages[1].{name} AS {name}" for name in first)}
        FROM lists JOIN shown USING ({keys})"""
    sql.run(db, merged)
