"""Replaces an online store of format 1, which kept users' rows in the layout of Feast's own stores."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from msgspec.structs import replace

from feature_repo.online import StoreUnavailable, open_online
from feature_repo.online.redis_rows import available, connect
from feature_repo.online.sqlite_rows import sqlite_file
from feature_repo.online.store import FORMAT, batches
from feature_repo.publish import publish
from feature_repo.repository import repository
from slatewise.settings import Settings

_PROJECT = b"slatewise"
_OLD_HEADER, _OLD_DIRTY = "slatewise:marks", "slatewise:unsettled"
_OLD_TABLES = """SELECT name FROM sqlite_schema
    WHERE type = 'table' AND (name GLOB 'slatewise_*' OR name IN ('revisions', 'unsettled'))"""


def migrate_online(settings: Settings) -> dict[str, int]:
    """Rebuild the store from the tables, which must be whole, and remove the old one. Safe to repeat."""
    stop_old_writers(settings)
    online = open_online(settings)
    online.abandon()
    _remove_old_rows(settings)  # first, so that Redis need not hold both
    online.scrub()
    for file in repository(settings).glob("registry.db*"):
        file.unlink()
    # Any other process would wait for the migration to end.
    return publish(replace(settings, processes=1, ray_address=None))


def stop_old_writers(settings: Settings) -> None:
    """From here on, 0.1.0 refuses the store: a write that is under way, and every later read."""
    header = {"format": str(FORMAT), "fence": os.urandom(8).hex()}
    if settings.redis_url:
        with available():
            connect(settings.redis_url, 60).hset(_OLD_HEADER, mapping=header)
    else:
        with _sqlite(settings) as db:
            db.execute("CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID")
            db.executemany("REPLACE INTO marks VALUES (?, ?)", header.items())


def _remove_old_rows(settings: Settings) -> None:
    if settings.redis_url:
        with available():
            client = connect(settings.redis_url, 60)
            for keys in batches(filter(_is_old_row, client.scan_iter(b"*" + _PROJECT, count=2000))):
                client.unlink(*keys)
            client.unlink(_OLD_DIRTY)
    else:
        with _sqlite(settings) as db:
            db.execute("PRAGMA secure_delete = ON")
            for (table,) in db.execute(_OLD_TABLES).fetchall():
                db.execute(f'DROP TABLE "{table}"')


def _is_old_row(key: bytes) -> bool:
    """Feast's keys: a count of join keys, each name and each value as type, length and bytes, the project."""
    count, at = int.from_bytes(key[:4], "little"), 4
    if count not in (1, 2):
        return False
    for _ in range(2 * count):
        at += 8 + int.from_bytes(key[at + 4 : at + 8], "little")
    return key[at:] == _PROJECT


@contextmanager
def _sqlite(settings: Settings) -> Iterator[sqlite3.Connection]:
    file = sqlite_file(settings)
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(file, timeout=60)) as db, db:
            yield db
    except sqlite3.Error as error:
        raise StoreUnavailable(f"the online store ({file}) failed: {error}") from None
