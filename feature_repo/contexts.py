"""The offline source of display contexts: a row for each joined click."""

from pathlib import Path

from feature_repo import sql
from feature_repo.folder import Change
from feature_repo.tiers import holding, keep_readable, take_parts

# `event_timestamp` is a microsecond after the click, since Feast's join is inclusive and an impression sees
# only earlier events. `created_timestamp` orders the clicks of one list and instant as the online state does.
COLUMNS = {
    "user_id": "VARCHAR",
    "event_timestamp": "TIMESTAMPTZ",
    "created_timestamp": "TIMESTAMPTZ",
    "impression_id": "VARCHAR",
    "item_id": "VARCHAR",
    "position": "BIGINT",
    "clicked_at": "BIGINT",
    "shown_at": "BIGINT",
    "context": "VARCHAR[]",
    "context_positions": "BIGINT[]",
    "item_fields": "VARCHAR",
}
_NAMES = ", ".join(f'"{name}"' for name in COLUMNS)
_ADDED = """SELECT user_id, make_timestamptz(click.timestamp + 1) AS event_timestamp,
    make_timestamptz(click.timestamp + 1 + rank) AS created_timestamp, click.impression_id, click.item_id,
    click.position, click.timestamp AS clicked_at, click.shown_at, click.context, click.context_positions,
    click.item_fields::VARCHAR AS item_fields FROM context_changes WHERE sign > 0"""


def stage_contexts(db: sql.Database, change: Change, folder: Path) -> None:
    """Apply `context_changes`."""
    signs = dict(db.execute("SELECT sign, count(*) FROM context_changes GROUP BY sign").fetchall())
    losing: set[Path] = set()
    gone = ""
    if -1 in signs:
        keys = "user_id, click.impression_id, click.item_id, click.shown_at"
        db.execute(f"CREATE TABLE gone AS SELECT {keys} FROM context_changes WHERE sign < 0")
        gone = "gone USING (shown_at, user_id, impression_id, item_id)"
        losing = holding(db, change.parts(folder), COLUMNS, gone)
    if signs:
        kept = sql.scan(take_parts(db, change, folder, signs.get(1, 0), losing), COLUMNS)
        query = f"SELECT {_NAMES} FROM {kept} {gone and 'ANTI JOIN ' + gone} UNION ALL {_ADDED}"
        sql.save(db, query, change.add(folder), wide=True)
    keep_readable(db, change, folder, COLUMNS)
