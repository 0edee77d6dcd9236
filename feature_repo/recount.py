"""Counts the dirty days again, a shard of users at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain

from feature_repo import sql
from feature_repo.attribution import FOREVER, load_joins, load_owned
from feature_repo.buckets import Shard
from feature_repo.counting import TABLES, count_day
from feature_repo.offline import Offline
from feature_repo.snapshot import Snapshot, around, connect, reach
from feature_repo.tables import File
from slatewise.clock import DAY
from slatewise.events import CLICK
from slatewise.settings import Settings
from slatewise.shards import map_shards, shards_for

TASK_ROWS = 1_000_000  # displays and actions that one task holds in memory
Task = tuple[list[int], Shard]


def recount(offline: Offline, days: Collection[int]) -> None:
    """Replace those days in the tables of counts, and note the items whose counts change."""
    tasks, work = list(_tasks(offline, days)), partial(_count, offline.settings)
    added: dict[str, list[File]] = defaultdict(list)
    for written in map_shards(offline.settings, work, tasks) if len(tasks) > 1 else map(work, tasks):
        for name, files in written.items():
            added[name] += files
    tables = {name: offline.table(name) for name in TABLES}
    with connect(offline) as files:
        sums = "SELECT item_id, sum(count * hash(minute, origin, action)::HUGEINT) FROM {} GROUP BY item_id"
        old, new = (
            sums.format(files.scan(side, TABLES["minute_counts"]))
            for side in (tables["minute_counts"].on(days), added["minute_counts"])
        )
        changed = f"SELECT DISTINCT item_id FROM (SELECT * FROM ({old} UNION ALL {new}) GROUP BY 1, 2 HAVING count(*) = 1)"
        offline.note("counted", sql.run(files.db, changed).pl())
    for name, table in tables.items():
        table.commit(added[name], table.on(days))


def _tasks(offline: Offline, days: Collection[int]) -> Iterator[Task]:
    """Small days go together, and a large one is split."""
    with connect(offline) as files:
        Snapshot(files, []).view("log", around(days, reach(offline.settings)), ())
        sizes = f"""
            SELECT timestamp // {DAY} AS day, sum(coalesce(len(items), 1)) FROM log
            WHERE kind IN ('impression', 'action') GROUP BY day ORDER BY day"""
        found = [(day, size) for day, size in sql.rows(files.db, sizes) if day in days]
    run: list[int] = []
    rows = 0
    for day, size in chain(found, [(0, FOREVER)]):
        if run and rows + size > TASK_ROWS:
            yield from ((run, shard) for shard in shards_for(rows, TASK_ROWS))
            run, rows = [], 0
        run.append(day)
        rows += size


def _count(settings: Settings, task: Task) -> dict[str, list[File]]:
    (days, shard), offline, window = task, Offline(settings), settings.window
    with connect(offline) as files:
        db = files.db
        Snapshot(files, []).view("log", around(days, reach(settings)), ())
        columns = "kind, id, user_id, impression_id, timestamp, digest, bucket, items, item_id, action"
        load_owned(db, f"(SELECT {columns} FROM log WHERE kind NOT IN ('item', 'user', 'answer'))", shard)
        load_joins(db, "joins", "owned", window, event="NULL")
        in_days = f"// {DAY} IN {sql.listed(days)}"
        # Most lists come in one message, and their items need no grouping.
        displays = f"""
            WITH messages AS (FROM owned WHERE kind = 'impression'), lists AS MATERIALIZED (
                SELECT owner, impression_id, min(timestamp) AS listed, count(*) AS sent FROM messages
                GROUP BY ALL HAVING bool_or(timestamp {in_days})
            ), each AS NOT MATERIALIZED (
                SELECT owner, impression_id, id, listed, sent, timestamp, unnest(items) AS item_id
                FROM messages JOIN lists USING (owner, impression_id)
            ), shown AS (
                SELECT * EXCLUDE sent FROM each WHERE sent = 1
                UNION ALL BY NAME SELECT owner, impression_id, item_id, listed, min(timestamp) AS timestamp,
                    min((timestamp, id))[2] AS id
                FROM each WHERE sent > 1 GROUP BY owner, impression_id, item_id, listed
            ), clicks AS (
                SELECT owner, impression_id, item_id, min(timestamp) AS clicked FROM (
                    SELECT owner, impression_id, item_id, timestamp FROM owned WHERE kind = 'click'
                    UNION ALL SELECT owner, list_id, item_id, timestamp FROM joins WHERE until = {FOREVER}
                ) SEMI JOIN lists USING (owner, impression_id) GROUP BY ALL
            )
            SELECT timestamp // {DAY} AS day, id AS user_id, impression_id, item_id, timestamp AS shown_at,
                if(clicked <= listed + {window}, greatest(clicked, listed), NULL) AS clicked_at
            FROM shown LEFT JOIN clicks USING (owner, impression_id, item_id) WHERE timestamp {in_days}"""
        actions = f"""
            SELECT timestamp // {DAY} AS day, id AS user_id, item_id, action, timestamp FROM owned
            WHERE kind = 'action' AND action != '{CLICK}' AND timestamp {in_days}"""
        found = [sql.run(db, query).pl() for query in (displays, actions)]
    sides = [
        (rows.partition_by("day", as_dict=True, include_key=False), rows.drop("day").clear())
        for rows in found
    ]
    counted = {day: count_day(*(by_day.get((day,), empty).lazy() for by_day, empty in sides)) for day in days}
    return {
        name: offline.table(name).write(one[name].with_columns(day=day) for day, one in counted.items())
        for name in TABLES
    }
