"""Counts the displays and actions of the dirty minutes again, a shard of users at a time."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import polars as pl

from feature_repo.items.counting import HEAVIEST, TABLES, count_day, roll_up
from feature_repo.offline import sql
from feature_repo.offline.attribution import FOREVER, load_joins, load_periods, owned
from feature_repo.offline.buckets import Shard, in_buckets
from feature_repo.offline.event_rows import IS_COUNTED, MINUTE_OF
from feature_repo.offline.folders import Offline
from feature_repo.offline.snapshot import Files, Snapshot, around, connect, reach
from feature_repo.offline.tables import File, rows_by_day
from slatewise.clock import DAY, MINUTE
from slatewise.events import CLICK, UNNAMED_CLICK
from slatewise.settings import Settings
from slatewise.shards import map_shards, shards_for

TASK_ROWS = 3_000_000  # displays and actions that one task holds in memory
TASK_DAYS = 100  # each has a cost of its own, however few its rows


class _Task(NamedTuple):
    minutes: pl.DataFrame  # `day` and `minute`
    shard: Shard


def recount(offline: Offline, minutes: pl.Series, whole_days: Collection[int]) -> None:
    """Replace the counts that originate in those minutes and days, and note the items whose counts change."""
    spelled_out = (pl.int_range(day * DAY, (day + 1) * DAY, MINUTE, eager=True) for day in whole_days)
    dirty = pl.concat([minutes, *spelled_out]).unique().to_frame("minute")
    dirty = dirty.with_columns(day=pl.col("minute") // DAY)
    days, tasks, work = set(dirty["day"]), list(_tasks(offline, dirty)), partial(_count, offline.settings)
    added, capped = list[File](), [TABLES["capped_users"].to_frame().with_columns(day=pl.lit(0))]
    for written, heaviest in map_shards(offline.settings, work, tasks) if tasks[1:] else map(work, tasks):
        added += written
        capped += heaviest
    counts = offline.table("minute_counts")
    with connect(offline) as files:
        sql.load(files.db, "dirty", dirty)
        outdated, old = "dirty ON origin = dirty.minute", counts.on(days)
        sums = (
            "SELECT item_id, sum(count * hash(rows.minute, origin, action)::HUGEINT) FROM {} GROUP BY item_id"
        )
        before = sums.format(f"{files.scan(old, counts.schema)} rows SEMI JOIN {outdated}")
        after = sums.format(f"{files.scan(added, counts.schema)} rows")
        changed = f"SELECT * FROM ({before} UNION ALL {after}) GROUP BY 1, 2 HAVING count(*) = 1"
        found = f"({changed})" if old else files.scan(added, counts.schema)
        offline.note("recounted", sql.run(files.db, f"SELECT DISTINCT item_id FROM {found}").pl())
        files.replace(counts, old, outdated, added, day="origin", order="minute")
    _roll_up(offline, days)
    _keep_heaviest(offline, pl.concat(capped, how="vertical_relaxed"), days, whole_days)


def _roll_up(offline: Offline, days: Collection[int]) -> None:
    counts, tables = (
        offline.table("minute_counts"),
        {name: offline.table(name) for name in ("day_counts", "traffic")},
    )
    added: dict[str, list[File]] = {name: [] for name in tables}
    for some, _ in _together(sorted(rows_by_day(counts.on(days)).items())):
        with offline.storage.errors(pl.exceptions.ComputeError):
            found = roll_up(counts.scan(some))
        for name, table in tables.items():
            added[name] += table.write([found[name]])
    for name, table in tables.items():
        table.commit(added[name], table.on(days))


def _keep_heaviest(offline: Offline, new: pl.DataFrame, days: set[int], whole_days: Collection[int]) -> None:
    """Users who were not counted again keep their place."""
    table, days = offline.table("capped_users"), days & {*new["day"], *whole_days}
    with offline.storage.errors(pl.exceptions.ComputeError):
        old = table.scan(days.difference(whole_days)).cast({"day": pl.Int32}).collect()
    rows = pl.concat([old, new], how="vertical_relaxed").unique(["day", "fingerprint"], keep="last")
    rows = rows.sort("day", pl.col("displays") + pl.col("actions"), "fingerprint")
    table.commit(table.write([rows.group_by("day", maintain_order=True).tail(HEAVIEST)]), table.on(days))


def _view(files: Files, minutes: pl.DataFrame) -> None:
    """`dirty_days` has the events stored under the minutes' days, and `log` also those around them."""
    snapshot, days = Snapshot(files, []), set(minutes["day"].unique())
    snapshot.view("dirty_days", days, ())
    snapshot.view("log", around(days, reach(files.offline.settings)), ())
    sql.load(files.db, "dirty", minutes)


def _tasks(offline: Offline, dirty: pl.DataFrame) -> Iterator[_Task]:
    """Small days go together, and a large one is split."""
    with connect(offline) as files:
        _view(files, dirty)
        sizes = f"""
            SELECT day, sum(size) FROM (
                SELECT timestamp // {DAY} AS day, sum(coalesce(len(positions), 1)) AS size
                FROM log WHERE {IS_COUNTED} AND timestamp >= {min(dirty["day"].unique())} * {DAY}
                GROUP BY day, id HAVING bool_or({MINUTE_OF} IN (SELECT minute FROM dirty))
            ) GROUP BY day ORDER BY day"""
        found = list(sql.rows(files.db, sizes))
    for days, rows in _together(found):
        minutes = dirty.filter(pl.col("day").is_in(days))
        yield from (_Task(minutes, shard) for shard in shards_for(rows, TASK_ROWS))


def _together(sizes: Iterable[tuple[int, int]]) -> Iterator[tuple[list[int], int]]:
    """As many days at a time as suit one task, and their rows."""
    days, rows = list[int](), 0
    for day, size in chain(sizes, [(0, FOREVER)]):
        if days and (rows + size > TASK_ROWS or len(days) == TASK_DAYS):
            yield days, rows
            days, rows = [], 0
        days.append(day)
        rows += size


def _count(settings: Settings, task: _Task) -> tuple[list[File], list[pl.DataFrame]]:
    """Returns uncommitted files of `minute_counts`, and the heaviest users."""
    offline, by_day = Offline(settings), task.minutes.partition_by("day", as_dict=True)
    with connect(offline) as files:
        _view(files, task.minutes)
        found = _attributed(files.db, task.shard, settings.window)
    sides = [(rows.partition_by("day", as_dict=True), rows.clear()) for rows in found]
    counts, capped = [], []
    for key, minutes in sorted(by_day.items()):
        counted = count_day(*(own.get(key, empty) for own, empty in sides))
        is_dirty = pl.col("origin").is_in(minutes["minute"].implode())
        counts.append(counted["minute_counts"].filter(is_dirty).with_columns(day=key[0]))
        capped.append(counted["capped_users"].with_columns(day=key[0]))
    return offline.table("minute_counts").write(counts), capped


def _attributed(db: sql.Database, shard: Shard, window: int) -> list[pl.DataFrame]:
    """The whole day's lists, their clicks, and the actions of each id that has one in a dirty minute."""
    senders = f"""
        CREATE TABLE senders AS SELECT DISTINCT id, timestamp // {DAY} AS day FROM log
        WHERE {IS_COUNTED} AND {in_buckets(shard)} AND {MINUTE_OF} IN (SELECT minute FROM dirty)"""
    sql.run(db, senders)
    accounts = (
        "SELECT id FROM senders UNION SELECT account FROM logins WHERE device IN (SELECT id FROM senders)"
    )
    linked = load_periods(
        db, "periods", "log", f"device IN (SELECT device FROM logins WHERE account IN ({accounts}))"
    )
    people = "SELECT id FROM senders UNION SELECT account FROM periods UNION SELECT device FROM periods"
    sql.run(db, f"CREATE TABLE people AS {people}")
    theirs = f"""(
        SELECT kind, id, impression_id, timestamp, digest, items, item_id, action, timestamp // {DAY} AS day
        FROM {{}} WHERE {"true" if linked else in_buckets(shard)} AND id IN (FROM people))"""
    theirs = owned(theirs, "periods") if linked else f"(SELECT *, id AS owner, 0 AS merged_at FROM {theirs})"
    near, own = theirs.format("log"), theirs.format("dirty_days")
    load_joins(db, "joins", near, window, event="NULL")
    # Most lists come in one message. Their items need no grouping, and are read on their own day only.
    several = f"""
        CREATE TABLE several AS SELECT hash(impression_id) AS key FROM {near} WHERE kind = 'impression'
        GROUP BY ALL HAVING count(*) > 1 AND bool_or(day IN (SELECT day FROM dirty))"""
    whole = f"""
        SELECT owner, impression_id, id, timestamp, items FROM (FROM {own} WHERE kind = 'impression')
        ANTI JOIN several ON key = hash(impression_id)"""
    pieced = f"""
        UNION ALL SELECT owner, impression_id, first[2], first[1], list(item_id) FROM (
            SELECT owner, impression_id, item_id, min((timestamp, id)) AS first FROM (
                SELECT owner, impression_id, id, timestamp, unnest(items) AS item_id
                FROM (FROM {near} WHERE kind = 'impression') SEMI JOIN several ON key = hash(impression_id)
            ) GROUP BY ALL
        ) GROUP BY ALL"""
    wanted = f"FROM (SELECT *, timestamp // {DAY} AS day FROM ({{}})) SEMI JOIN senders USING (id, day)"
    lists = f"""
        SELECT day, owner, id AS user_id, impression_id, timestamp AS shown_at, items
        {wanted.format(whole + pieced * any(sql.column(db, several)))}"""
    clicks = f"""
        SELECT owner, impression_id, item_id, timestamp FROM {near} WHERE kind = 'click'
        UNION ALL SELECT owner, list_id, item_id, timestamp FROM joins WHERE until = {FOREVER}"""
    actions = f"""
        SELECT id, id AS user_id, item_id, timestamp,
            if(action = '{CLICK}', '{UNNAMED_CLICK}', action) AS action
        FROM {own} WHERE kind = 'action'"""
    shown, clicked, acted = (sql.run(db, query).pl() for query in (lists, clicks, wanted.format(actions)))
    shown = shown.with_row_index("list")
    in_time = (
        clicked.lazy()
        .join(shown.lazy().drop("items"), ["owner", "impression_id"])
        .filter(pl.col("timestamp") <= pl.col("shown_at") + window)
    )
    first = in_time.group_by("day", "list", "item_id").agg(clicked_at=pl.min("timestamp"))
    return [shown, first.collect(), acted]
