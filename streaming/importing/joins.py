"""How many of an import's clicks join a list, and why the others do not."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from feature_repo.offline import sql
from feature_repo.offline.attribution import load_joins, load_periods, owned
from feature_repo.offline.event_rows import IS_UNNAMED_CLICK
from feature_repo.offline.folders import open_offline
from feature_repo.offline.snapshot import read
from slatewise.settings import Settings

WHY_NOT = {
    "unknown_list": "the user has no list with that impression_id",
    "item_not_in_list": "the item is not in the list",
    "too_late": "more than attribution_seconds after the item was shown",
    "no_recent_list": "no impression_id, and no list showed the item within attribution_seconds before",
}
FEW_CLICKS = 50  # in one list
_COLUMNS = "kind, id, user_id, impression_id, timestamp, item_id, action, digest"


def count_joins(settings: Settings, incoming: str, days: Collection[int]) -> dict[str, int]:
    """Each distinct click among the rows `incoming` counts once. Lists may also be in the log on `days`."""

    def query(db: sql.Database) -> Iterator[Any]:
        both = f"(SELECT {_COLUMNS}, items FROM ({incoming}) UNION ALL SELECT {_COLUMNS}, items FROM log)"
        load_periods(db, "periods", both)
        clicks = f"(SELECT {_COLUMNS} FROM ({incoming}) WHERE kind = 'click' OR {IS_UNNAMED_CLICK})"
        sql.run(db, f"CREATE TABLE clicks AS FROM {owned(clicks, 'periods')}")
        lists = owned(f"(FROM {both} WHERE kind = 'impression')", "periods")
        rows = f"(FROM clicks UNION ALL BY NAME FROM {lists})"
        load_joins(db, "joins", rows, settings.window, event="NULL")
        return sql.rows(db, _outcomes(lists, settings.window))

    return dict.fromkeys(("joined", *WHY_NOT), 0) | dict(read(open_offline(settings), query, days))


def describe_joins(joins: Mapping[str, int]) -> list[str]:
    if not (total := sum(joins.values())):
        return []
    reasons = [f"  {joins[name]:,} did not: {why}" for name, why in WHY_NOT.items() if joins[name]]
    return [f"{joins['joined']:,} of the {total:,} clicks in the files joined a list", *reasons]


def _outcomes(lists: str, window: int) -> str:
    # A click is looked for in each message of its list. Where both are many, they meet by item instead.
    return f"""
        WITH messages AS NOT MATERIALIZED (
            SELECT hash(owner, impression_id) AS list, timestamp, items FROM {lists}
        ), named AS (
            SELECT hash(owner, impression_id) AS list, item_id, min(timestamp) AS clicked
            FROM clicks WHERE kind = 'click' GROUP BY ALL
        ), crowded AS (
            SELECT list FROM named GROUP BY list HAVING count(*) > {FEW_CLICKS}
        ), found AS (
            SELECT list, clicked, min(timestamp) FILTER (list_contains(items, item_id)) AS shown
            FROM (SELECT *, unnest(if(list IN (FROM crowded), items, [''])) AS key FROM messages)
            RIGHT JOIN (SELECT *, if(list IN (FROM crowded), item_id, '') AS key FROM named) USING (list, key)
            GROUP BY list, item_id, clicked
        )
        SELECT outcome, count(*) FROM (
            SELECT CASE WHEN list NOT IN (SELECT list FROM messages) THEN 'unknown_list'
                WHEN shown IS NULL THEN 'item_not_in_list'
                WHEN clicked > shown + {window} THEN 'too_late' ELSE 'joined' END AS outcome FROM found
            UNION ALL
            SELECT if(digest IN (SELECT digest FROM joins), 'joined', 'no_recent_list')
            FROM (SELECT DISTINCT digest FROM clicks WHERE kind = 'action')
        ) GROUP BY ALL"""
