"""What incoming and leaving events do to their lists: each is merged as it was and as it will be."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import msgspec
from tqdm import tqdm

from feature_repo import sql
from feature_repo.attribution import FOREVER, load_joins, owned
from feature_repo.compaction import INCOMING, KEPT, LEAVING, Compaction
from feature_repo.histories import decode_in
from feature_repo.neighbours import load_neighbours, with_owners
from feature_repo.rows import COLUMNS, IS_ACTIVITY
from slatewise.slate import ClickContext, Slate, merge

_encode = msgspec.json.Encoder().encode
_COUNTS = "{moment: 'BIGINT', listed: 'BIGINT', shown: 'INT', clicks: 'INT', items: 'VARCHAR[]'}"
_CLICK = """STRUCT("timestamp" BIGINT, impression_id VARCHAR, item_id VARCHAR, "position" BIGINT,
    shown_at BIGINT, context VARCHAR[], context_positions BIGINT[], item_fields JSON)"""
_CONTEXTS = f"{{user_id: 'VARCHAR', sign: 'INT', rank: 'INT', click: '{_CLICK}'}}"


def load_list_rows(db: sql.Database, compaction: Compaction, window: int) -> None:
    """Make the view `list_rows`: the messages and clicks of each list that may change, with their `fate`.

    A row that a login or a late list moves is LEAVING one list and INCOMING in another.
    """
    actions = f"FROM {sql.scan(compaction.compacted, COLUMNS)} WHERE kind = 'action' LIMIT 1"
    if compaction.compacted and (compaction.linked or sql.column(db, actions)):
        load_neighbours(db, compaction.compacted, window)
    for side, absent in ("before", INCOMING), ("after", LEAVING):
        rows = owned(f"(FROM touched WHERE fate != {absent})", f"periods_{side}")
        load_joins(db, f"joins_{side}", rows, window)
    named = with_owners(f"(FROM touched WHERE {IS_ACTIVITY})")
    columns = "impression_id AS list_id, timestamp, event"
    joined = f"SELECT owner, list_id, timestamp, event FROM joins_{{}} WHERE until = {FOREVER}".format
    db.execute(f"""
        CREATE VIEW list_rows AS
        SELECT if(fate = {INCOMING}, after, before) AS owner, {columns},
            if(fate = {KEPT} AND before != after, {LEAVING}, fate) AS fate FROM {named}
        UNION ALL SELECT after, {columns}, {INCOMING} FROM {named}
        WHERE fate = {KEPT} AND before != after
        UNION ALL SELECT * EXCLUDE fate, if(count(*) = 2, {KEPT}, min(fate)) FROM (
            SELECT *, {LEAVING} AS fate FROM ({joined("before")})
            UNION ALL SELECT *, {INCOMING} FROM ({joined("after")})
        ) GROUP BY owner, list_id, timestamp, event""")


def load_differences(db: sql.Database, scratch: Path, window: int) -> None:
    """From `list_rows`, make the views `count_changes` and `context_changes`. A sign of -1 takes back."""
    with (scratch / "counts").open("wb") as counts, (scratch / "contexts").open("wb") as contexts:
        for user_id, before, after in tqdm(_lists(db), "materializing", unit=" lists", delay=2, disable=None):
            if before == after:
                continue
            old, new = _clicks(before, window), _clicks(after, window)
            same_display = bool(before and after and _display(before) == _display(after))
            for sign, slate, own, other in (-1, before, old, new), (1, after, new, old):
                if slate is None or not slate.items:
                    continue
                if not same_display:
                    for moment, items in _displays(slate):
                        counts.write(_encode(_Count(moment, slate.timestamp, sign, 0, items)) + b"\n")
                for click in own:
                    if same_display and click in other:
                        continue
                    rank, moment, item = click
                    shown = slate.shown_at[slate.items.index(item)] if slate.shown_at else moment
                    counts.write(
                        _encode(_Count(max(moment, shown), slate.timestamp, 0, sign, [item])) + b"\n"
                    )
                    contexts.write(
                        _encode(_Context(user_id, sign, rank, slate.context(item, moment))) + b"\n"
                    )
    for view, name, columns in (
        ("count_changes", "counts", _COUNTS),
        ("context_changes", "contexts", _CONTEXTS),
    ):
        options = f"columns = {columns}, hive_partitioning = false"
        db.execute(f"CREATE VIEW {view} AS FROM read_ndjson({sql.files([scratch / name])}, {options})")


class _Count(msgspec.Struct, gc=False):
    moment: int
    listed: int
    shown: int
    clicks: int
    items: list[str]


class _Context(msgspec.Struct, gc=False):
    user_id: str
    sign: int
    rank: int
    click: ClickContext


def _lists(db: sql.Database) -> Iterator[tuple[str, Slate | None, Slate | None]]:
    query = "SELECT owner, list_id, fate, event FROM list_rows ORDER BY 1, 2, 3"
    for (user_id, list_id), group in groupby(sql.rows(db, query), itemgetter(0, 1)):
        if (rows := list(group))[-1][2] == KEPT:
            continue
        merged: dict[int, Slate] = {}
        for fate, same in groupby(rows, itemgetter(2)):
            merged[fate] = merge(merged.get(KEPT), [decode_in(list_id, row[3]) for row in same])
        kept = merged.get(KEPT)
        yield user_id, merged.get(LEAVING, kept), merged.get(INCOMING, kept)


def _clicks(slate: Slate | None, window: int) -> list[tuple[int, int, str]]:
    """Each joined click's rank among those of the same instant, its time and its item."""
    clicks: list[tuple[int, int, str]] = []
    if slate and slate.clicks:
        for moment, item in sorted((moment, item) for item, moment in slate.joined(window).items()):
            clicks.append((clicks[-1][0] + 1 if clicks and clicks[-1][1] == moment else 0, moment, item))
    return clicks


def _display(slate: Slate) -> Slate:
    return msgspec.structs.replace(slate, clicks={})


def _displays(slate: Slate) -> list[tuple[int, list[str]]]:
    if slate.shown_at is None:
        return [(slate.timestamp, slate.items)]
    return [(moment, [item]) for moment, item in zip(slate.shown_at, slate.items, strict=True)]
