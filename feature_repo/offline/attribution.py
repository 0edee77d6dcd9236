"""Whose each row of the log is, which list a click that names none joins, and which an action is credited to.

This is SQL, so that its readers can go list by list, however long a history is.
"""

from collections.abc import Collection

from feature_repo.offline import sql
from feature_repo.offline.buckets import EVERYONE, Shard, in_buckets, in_shard, sent_by
from feature_repo.offline.event_rows import EVENT, IS_UNNAMED
from slatewise.events import CLICK

FOREVER = 2**62
FEW_PERIODS = 20  # of a device, which each of its rows may be compared with

_IS_CLICK = f"action = '{CLICK}'"
_PERIOD_COLUMNS = "device, account, linked_at, since, until"
_JOIN_COLUMNS = """owner VARCHAR, list_id VARCHAR, digest BIGINT, merged_at BIGINT, since BIGINT,
    until BIGINT, is_click BOOLEAN, item_id VARCHAR, timestamp BIGINT, event VARCHAR"""


def logins(rows: str) -> str:
    return f"(SELECT id AS device, user_id AS account, timestamp FROM {rows} WHERE kind = 'identify')"


def load_periods(db: sql.Database, name: str, rows: str, devices: str = "true") -> bool:
    """Make the table of who had each device `since` and `until` when. Returns whether it has a row.

    The first account also has all that came before its login, at `linked_at`. An account is nobody's device.
    `devices` is a condition that may read the table `logins`. `in_periods` also needs `NAME_crowded`.
    """
    in_order = "WINDOW in_order AS (PARTITION BY device ORDER BY timestamp)"
    statement = f"""
        CREATE TABLE {name} AS
        WITH logins AS MATERIALIZED {logins(rows)}, changes AS (
            FROM (
                SELECT device, timestamp, max(account) AS account FROM logins
                WHERE ({devices}) AND device NOT IN (SELECT account FROM logins) GROUP BY ALL
            ) {in_order} QUALIFY account IS DISTINCT FROM lag(account) OVER in_order
        )
        SELECT device, account, min(timestamp) OVER in_order AS linked_at,
            if(timestamp = linked_at, -1, timestamp) AS since,
            lead(timestamp, 1, {FOREVER}) OVER in_order AS until
        FROM changes {in_order}"""
    found = sql.column(db, statement) != [0]
    crowded = f"""
        CREATE TABLE {name}_crowded AS
        SELECT device AS crowded, min(linked_at) AS first_login, max(since) - first_login AS span,
            span // count(*) + 1 AS step
        FROM {name} GROUP BY device HAVING count(*) > {FEW_PERIODS}"""
    sql.run(db, crowded)
    return found


def owned(rows: str, periods: str, owner: str = "owner") -> str:
    """The rows with their `owner`. A visitor's from before the first login have its time as `merged_at`."""
    merged_at = ", if(timestamp < linked_at, linked_at, 0) AS merged_at" if owner == "owner" else ""
    return f"""(
        SELECT * EXCLUDE ({_PERIOD_COLUMNS}), coalesce(nullif(account, ''), id) AS {owner} {merged_at}
        FROM {in_periods(rows, periods, "LEFT")})"""


def in_periods(rows: str, periods: str, side: str) -> str:
    """The rows, each beside its device's period. `side` is LEFT to keep every row, or RIGHT every period."""
    slots = f"""(
        SELECT {periods}.*, unnest(generate_series({_slot("since")}, {_slot("until")})) AS slot
        FROM {periods} LEFT JOIN {periods}_crowded ON device = crowded)"""
    return f"""(
        SELECT sent.*, {_PERIOD_COLUMNS}
        FROM {rows} sent LEFT JOIN {periods}_crowded ON id = crowded {side} JOIN {slots}
        ON id = device AND slot = {_slot("timestamp")} AND timestamp >= since AND timestamp < until)"""


def _slot(timestamp: str) -> str:
    """A device with many periods has its time cut into as many slots, so that a row meets few of them."""
    return f"coalesce(least(greatest({timestamp} - first_login, 0), span) // step, 0)"


def load_owned(db: sql.Database, rows: str, shard: Shard, people: Collection[str] | None = None) -> bool:
    """Make `owned`, of the rows of a shard's or of some people. Returns whether one of them has a device."""

    def theirs(column: str) -> str:
        return in_shard(column, shard) if people is None else f"{column} IN {sql.among(people)}"

    devices = f"{theirs('device')} OR device IN (SELECT device FROM logins WHERE {theirs('account')})"
    linked = load_periods(db, "periods", rows, devices)
    if people is not None:
        sent = sent_by({*people, *sql.column(db, "SELECT device FROM periods")})
    elif linked and shard != EVERYONE:
        sent = f"{in_buckets(shard)} OR id IN (SELECT device FROM periods)"
    else:
        sent = in_buckets(shard)
    rows = f"(FROM {rows} WHERE {sent})"
    found = f"SELECT *, id AS owner, 0 AS merged_at FROM {rows}"
    if linked:
        found = f"FROM {owned(rows, 'periods')} WHERE {theirs('owner')}"
    sql.run(db, f"CREATE {'VIEW' if people is None and shard == EVERYONE else 'TABLE'} owned AS {found}")
    return linked


def load_joins(
    db: sql.Database,
    name: str,
    rows: str,
    window: int,
    goal_window: int | None = None,
    since: int = 0,
    event: str = EVENT,
) -> None:
    """Make the table of the clicks and actions from `since` on that name no list, each with its `list_id`.

    `rows` have owners. Without `goal_window` only clicks are joined. A login can move a click to another
    list, so it has a row for each, which holds `since` and `until` some time. The last holds FOREVER.
    """
    db.execute(f"CREATE TABLE {name} ({_JOIN_COLUMNS})")
    unnamed = f"""
        CREATE OR REPLACE TABLE unnamed AS
        SELECT DISTINCT owner, id, digest, merged_at, {_IS_CLICK} AS is_click, item_id,
            timestamp, {event} AS event
        FROM {rows} WHERE {IS_UNNAMED} AND timestamp >= {since:d}
            AND {"true" if goal_window else _IS_CLICK}"""
    if sql.column(db, unnamed) == [0]:
        return
    messages = f"(FROM {rows} SEMI JOIN unnamed USING (owner) WHERE kind = 'impression')"
    displays = f"""
        CREATE OR REPLACE TABLE displays AS
        SELECT *, min(shown) OVER (PARTITION BY owner, impression_id, item_id) AS first_shown FROM (
            SELECT owner, id, merged_at, impression_id, timestamp AS shown,
                unnest(items) AS item_id FROM {messages}
        ) SEMI JOIN unnamed USING (owner, item_id)
        JOIN (SELECT owner, impression_id, min(timestamp) AS listed FROM {messages} GROUP BY ALL)
            USING (owner, impression_id)"""
    sql.run(db, displays)
    sql.run(db, f"INSERT INTO {name} BY NAME {_joins(window)}")
    if goal_window:
        sql.run(db, f"INSERT INTO {name} BY NAME {_credits(rows, name, window, goal_window)}")
    db.execute("DROP TABLE displays; DROP TABLE unnamed")


def _joins(window: int) -> str:
    # Equal buckets keep a click from meeting every display of its item in a long history.
    return f"""
        WITH clicks AS (
            SELECT *, timestamp // {window} - unnest([0, 1]) AS bucket FROM unnamed WHERE is_click
        ), candidates AS (
            SELECT digest, max((listed, impression_id)) AS newest, CASE
                WHEN d.id = c.id OR greatest(d.merged_at, c.merged_at) <= timestamp THEN 0
                ELSE greatest(d.merged_at, c.merged_at) END AS since
            FROM displays d JOIN clicks c ON d.owner = c.owner AND d.item_id = c.item_id
                AND first_shown // {window} = bucket AND timestamp BETWEEN shown AND first_shown + {window}
            GROUP BY ALL
        ), winners AS (
            SELECT digest, newest[2] AS list_id, since, coalesce(min(since) OVER newer, {FOREVER}) AS until
            FROM candidates WINDOW newer AS (
                PARTITION BY digest ORDER BY newest DESC, since
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            ) QUALIFY since < until
        )
        SELECT * EXCLUDE id FROM unnamed JOIN winners USING (digest)"""


def _credits(rows: str, joins: str, window: int, goal_window: int) -> str:
    return f"""
        WITH named AS (
            SELECT owner, impression_id, item_id, timestamp FROM {rows} WHERE kind = 'click'
        ), clicks AS (
            SELECT owner, item_id, clicked, max(list_id) AS list_id FROM (
                SELECT owner, item_id, greatest(timestamp, listed) AS clicked, impression_id AS list_id
                FROM named JOIN displays USING (owner, impression_id, item_id)
                WHERE timestamp <= first_shown + {window}
                UNION ALL SELECT owner, item_id, timestamp, list_id FROM {joins} WHERE until = {FOREVER}
            ) GROUP BY ALL
        )
        SELECT a.* EXCLUDE id, list_id, 0 AS since, {FOREVER} AS until
        FROM (FROM unnamed WHERE NOT is_click) a
        ASOF JOIN clicks c ON a.owner = c.owner AND a.item_id = c.item_id AND timestamp >= clicked
        WHERE timestamp <= clicked + {goal_window}"""
