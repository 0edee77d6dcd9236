"""Reads the log by person and by list, with logins, joins and credits applied."""

from collections.abc import Collection, Iterator
from itertools import groupby, starmap
from operator import itemgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from feature_repo.offline import sql
from feature_repo.offline.attribution import FOREVER, load_joins, load_owned
from feature_repo.offline.buckets import Shard
from feature_repo.offline.event_rows import EVENT, IS_ACTIVITY, before, decode
from slatewise.events import CLICK, Action, Click
from slatewise.slate import Slate, complete, merge

_EVENTS = "SELECT * EXCLUDE (arrivals, filename) FROM log"  # which are slow to read and to copy


class Entry(Struct, gc=False):
    """An event in a person's history. A click that named no list has the id of the one that it joined."""

    event: Any
    list_id: str | None  # None for a record, and empty for an action as part of the history
    merged_at: int  # until this time the event is known only under the visitor's own id
    since: int  # with `until`: the times of the requests for which a click is joined to this list
    until: int


def read_slates(
    db: sql.Database, window: int, goal_window: int, since: int | None, until: int | None, shard: Shard
) -> Iterator[tuple[str, Slate]]:
    """From the view `log`, which has been read when this returns."""
    linked = load_owned(db, f"({_EVENTS} WHERE kind NOT IN ('item', 'user') AND {before(until)})", shard)
    load_joins(db, "joins", "owned", window, goal_window, since or 0)
    named = "(SELECT *, impression_id AS list_id FROM owned WHERE impression_id != '')"
    rows = f"""(
        SELECT owner, list_id, {EVENT} AS event FROM {named}
        UNION ALL SELECT owner, list_id, event FROM joins WHERE until = {FOREVER})"""
    if since is not None:
        rows += f" SEMI JOIN (FROM {named} WHERE timestamp >= {since:d}) USING (owner, list_id)"
    requester = "owner"
    if linked:
        first = "arg_min(id, (kind != 'answer', kind != 'impression', timestamp, id)) AS first"
        accounts = f"{named} WHERE owner IN (SELECT account FROM periods)"
        rows += (
            f" LEFT JOIN (SELECT owner, list_id, {first} FROM {accounts} GROUP BY ALL) USING (owner, list_id)"
        )
        requester = "coalesce(first, owner)"
    ordered = sql.rows(
        db, f"SELECT {requester}, list_id, owner, event FROM {rows} ORDER BY md5({requester}), 2, 3"
    )
    return _slates(ordered, window, since or 0)


def read_histories(
    db: sql.Database,
    window: int,
    goal_window: int | None,
    active_since: int | None,
    until: int | None,
    people: Collection[str] | None,
    shard: Shard,
    acting: bool,
) -> Iterator[tuple[str, Iterator[Entry]]]:
    """From the view `log`, which has been read when this returns."""
    load_owned(db, f"({_EVENTS} WHERE kind = 'user' OR kind != 'item' AND {before(until)})", shard, people)
    rows = "owned"
    if active_since is not None:
        kinds = sql.listed(["impression", *["action"] * acting])
        active = f"SELECT DISTINCT owner FROM owned WHERE kind IN {kinds} AND timestamp >= {active_since:d}"
        sql.run(db, f"CREATE TABLE active AS {active}")
        rows = "(FROM owned SEMI JOIN active USING (owner))"
    load_joins(db, "joins", rows, window, goal_window)
    of_lists = "impression_id != ''" if goal_window else IS_ACTIVITY
    starts = f"""
        SELECT owner, impression_id AS list_id, min(timestamp) AS start FROM {rows}
        WHERE kind IN ('impression', 'answer') GROUP BY ALL"""
    # Of two records that tie, the later in this order wins.
    place = "row_number() OVER (PARTITION BY owner ORDER BY merged_at, id, arrival, digest)"
    query = f"""
        SELECT owner, event, list_id, merged_at, since, until, joined FROM (
            SELECT owner, event, list_id, merged_at, since, until, list_id AS joined,
                coalesce(start, -1) AS start
            FROM (
                SELECT owner, {EVENT} AS event, impression_id AS list_id, merged_at,
                    0 AS since, {FOREVER} AS until
                FROM {rows} WHERE {of_lists}
                UNION ALL SELECT owner, event, list_id, merged_at, since, until FROM joins
            ) LEFT JOIN ({starts}) USING (owner, list_id)
            UNION ALL SELECT owner, {EVENT}, '', merged_at, 0, {FOREVER}, list_id, timestamp
            FROM (FROM {rows} WHERE kind = 'action')
            LEFT JOIN (SELECT digest, list_id FROM joins WHERE is_click AND since = 0) USING (digest)
            UNION ALL SELECT owner, event, '', merged_at, since, until, list_id, since - 1
            FROM joins WHERE since > 0
            UNION ALL SELECT owner, {EVENT}, NULL, merged_at, 0, {FOREVER}, NULL, {place} - {FOREVER}
            FROM {rows} WHERE kind = 'user'
        ) ORDER BY md5(owner), start, list_id DESC, since"""
    by_person = groupby(sql.rows(db, query), itemgetter(0))
    return ((person, starmap(_entry, own)) for person, own in by_person)


def decode_in(list_id: str, encoded: str) -> Any:
    """An event as part of a list, where a click that named none is a click like any other."""
    event = decode(encoded)
    if type(event) is Action and event.action == CLICK:
        return Click(event.user_id, list_id, event.timestamp, event.item_id, event.revenue)
    return event


def _slates(rows: Iterator[Any], window: int, since: int) -> Iterator[tuple[str, Slate]]:
    for (user_id, list_id, _), own in groupby(rows, itemgetter(0, 1, 2)):
        events = [decode_in(list_id, row[3]) for row in own]
        if (slate := merge(None, events)).timestamp >= since and (slate.items or slate.clicks):
            yield user_id, complete(slate, events, window)


def _entry(
    _: str, encoded: str, list_id: str | None, merged_at: int, since: int, until: int, joined: str | None
) -> Entry:
    event = decode_in(list_id, encoded) if list_id else decode(encoded)
    if joined and not list_id:
        event = replace(event, impression_id=joined)
    return Entry(event, list_id, merged_at, since, until)
