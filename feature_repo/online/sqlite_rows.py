"""The online store in one SQLite file. Each change is a transaction."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

from msgspec import json

from feature_repo.online.backend import (
    Header,
    Stored,
    StoreUnavailable,
    ViewRow,
    Write,
    new_revision,
    position,
    user_at,
)
from slatewise import clock
from slatewise.disk import locked, make_home
from slatewise.settings import Settings

# A page holds a row's whole body, and the cache holds a batch from its read to its write.
_SET_UP = """
    PRAGMA page_size = 16384; PRAGMA cache_size = -16000;
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS header (name TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS users (user_id TEXT PRIMARY KEY, revision BLOB, head BLOB);
    CREATE TABLE IF NOT EXISTS bodies (user_id TEXT PRIMARY KEY, body BLOB);
    CREATE TABLE IF NOT EXISTS dirty (position TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS views (
        view TEXT, key BLOB, timestamp INTEGER, value BLOB, sequence INTEGER,
        PRIMARY KEY (view, key), UNIQUE (view, sequence));"""
_WRITE_VIEW = """
    INSERT INTO views VALUES (?, ?, ?, ?, ?) ON CONFLICT (view, key) DO UPDATE SET
        timestamp = excluded.timestamp, value = excluded.value,
        sequence = iif(value = excluded.value, sequence, excluded.sequence)
    WHERE timestamp <= excluded.timestamp"""


def sqlite_file(settings: Settings) -> Path:
    return settings.home / "online" / "online.db"


class SqliteRows:
    def __init__(self, file: Path, timeout: float) -> None:
        self._file, self._timeout = file, timeout
        self._thread = threading.local()

    def read(self, user_ids: Sequence[str], bodies: bool) -> tuple[Header, list[Stored]]:
        # One statement sees one instant, so it needs no transaction around it.
        try:
            rows = self._connection(False).execute(_read_query(len(user_ids), bodies), user_ids).fetchall()
        except (sqlite3.Error, OSError) as error:
            raise self._unavailable(error) from None
        found = {user: Stored(revision, head, body) for user, revision, head, body in rows}
        header, missing = json.decode(found[None].head), Stored(b"", b"", b"" if bodies else None)
        return header, [found.get(user, missing) for user in user_ids]

    def write(self, epoch: str, writes: Sequence[Write]) -> list[str]:
        users, revision = [write.user_id for write in writes], new_revision()
        with self._transaction(writing=True) as db:
            if _header(db).get("epoch", "") != epoch:
                return users
            query = f"SELECT user_id, revision FROM users WHERE user_id IN ({_slots(users)})"
            revisions = dict(db.execute(query, users))
            taken = [write for write in writes if revisions.get(write.user_id, b"") == write.revision]
            db.executemany(
                "INSERT INTO users VALUES (?, ?, ?)"
                " ON CONFLICT DO UPDATE SET revision = excluded.revision, head = excluded.head",
                [(w.user_id, revision, w.head) for w in taken if not w.deletes],
            )
            db.executemany(
                "INSERT INTO bodies VALUES (?, ?) ON CONFLICT DO UPDATE SET body = excluded.body",
                [(w.user_id, w.body) for w in taken if w.body],
            )
            db.executemany(
                "DELETE FROM bodies WHERE user_id = ?", [(w.user_id,) for w in taken if w.body == b""]
            )
            db.executemany("DELETE FROM users WHERE user_id = ?", [(w.user_id,) for w in taken if w.deletes])
            db.executemany(
                "REPLACE INTO dirty VALUES (?)", [(position(w.user_id),) for w in taken if w.dirty]
            )
            db.executemany(
                "DELETE FROM dirty WHERE position = ?",
                [(position(w.user_id),) for w in taken if w.dirty is False],
            )
        return sorted(set(users) - {write.user_id for write in taken})

    def update_header(self, values: Header, only_if: Header) -> bool:
        with self._transaction(writing=True) as db:
            header = _header(db)
            if expected := all(header.get(name, "") == value for name, value in only_if.items()):
                db.executemany("REPLACE INTO header VALUES (?, ?)", values.items())
        return expected

    def mark_dirty(self, user_ids: Sequence[str]) -> None:
        revision = new_revision()
        with self._transaction(writing=True) as db:
            db.executemany(
                "INSERT INTO users VALUES (?, ?, x'') ON CONFLICT DO UPDATE SET revision = excluded.revision",
                [(user, revision) for user in user_ids],
            )
            db.executemany("REPLACE INTO dirty VALUES (?)", [(position(user),) for user in user_ids])

    def dirty(self, after: str, limit: int) -> list[str]:
        return list(map(user_at, self._page("dirty", "position", after, limit)))

    def dirty_count(self) -> int:
        with self._transaction() as db:
            return int(db.execute("SELECT count(*) FROM dirty").fetchone()[0])

    def users(self) -> Iterator[str]:
        page = [""]
        while page := self._page("users", "user_id", page[-1], 2000):
            yield from page

    def read_view(self, view: str, keys: Sequence[bytes]) -> list[ViewRow | None]:
        with self._transaction() as db:
            query = f"SELECT key, timestamp, value FROM views WHERE view = ? AND key IN ({_slots(keys)})"
            found = {row[0]: ViewRow(*row) for row in db.execute(query, (view, *keys))}
        return list(map(found.get, keys))

    def write_view(self, view: str, rows: Sequence[ViewRow]) -> None:
        with self._transaction(writing=True) as db:
            [last] = db.execute("SELECT max(sequence) FROM views WHERE view = ?", [view]).fetchone()
            numbered = enumerate(rows, max(last or 0, clock.now()) + 1)
            db.executemany(_WRITE_VIEW, [(view, *row, sequence) for sequence, row in numbered])

    def view_changes(self, view: str, after: int, limit: int) -> tuple[list[bytes], int]:
        with self._transaction() as db:
            query = "SELECT value, sequence FROM views WHERE view = ? AND sequence > ? ORDER BY 2 LIMIT ?"
            rows = db.execute(query, (view, after, limit)).fetchall()
        return [value for value, _ in rows], rows[-1][1] if rows else after

    def trim_view(self, view: str, until: int) -> None:
        with self._transaction(writing=True) as db:
            db.execute("DELETE FROM views WHERE view = ? AND sequence <= ?", (view, until))

    def drop_view(self, view: str) -> None:
        with self._transaction(writing=True) as db:
            db.execute("DELETE FROM views WHERE view = ?", [view])

    def scrub(self) -> None:
        with self._transaction() as db:
            db.commit()
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _page(self, table: str, key: str, after: str, limit: int) -> list[str]:
        with self._transaction() as db:
            query = f"SELECT {key} FROM {table} WHERE {key} > ? ORDER BY 1 LIMIT ?"
            return [user for (user,) in db.execute(query, (after, limit))]

    @contextmanager
    def _transaction(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with self._connection(writing) as db:
                db.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                yield db
        except (sqlite3.Error, OSError) as error:
            raise self._unavailable(error) from None

    def _unavailable(self, error: Exception) -> StoreUnavailable:
        return StoreUnavailable(f"the online store ({self._file}) failed: {error}")

    def _connection(self, writing: bool) -> sqlite3.Connection:
        """This thread's, opened again if the file was deleted or replaced. Reading makes no file."""
        if writing and not self._file.exists():
            self._create()
        try:
            inode = self._file.stat().st_ino
        except FileNotFoundError, NotADirectoryError:
            inode = None
        if getattr(self._thread, "inode", 0) != inode:
            opened = sqlite3.connect(
                self._file if inode else ":memory:", timeout=self._timeout, isolation_level=None
            )
            opened.executescript(_SET_UP)
            self._thread.db, self._thread.inode = opened, inode
        db: sqlite3.Connection = self._thread.db
        return db

    def _create(self) -> None:
        # The file appears ready-made: SQLite does not wait for a lock when it turns a file to WAL.
        make_home(self._file.parents[1])
        self._file.parent.mkdir(exist_ok=True)
        with locked(self._file.with_name("create.lock")):
            if not self._file.exists():
                with closing(sqlite3.connect(new := self._file.with_name("new.db"))) as db:
                    db.executescript(_SET_UP)
                for leftover in "-wal", "-shm":
                    Path(f"{self._file}{leftover}").unlink(missing_ok=True)
                new.rename(self._file)


@cache
def _read_query(count: int, bodies: bool) -> str:
    """The header comes as one row of no user, since each row has its cost."""
    body = "coalesce((SELECT body FROM bodies WHERE user_id = users.user_id), x'')" if bodies else "NULL"
    return f"""SELECT NULL, NULL, json_group_object(name, value), NULL FROM header UNION ALL
        SELECT user_id, revision, head, {body} FROM users WHERE user_id IN ({_slots(range(count))})"""


def _slots(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


def _header(db: sqlite3.Connection) -> Header:
    return dict(db.execute("SELECT name, value FROM header"))
