"""Named locks among all processes of an installation: in PostgreSQL if there is one, or else in the home.

A lock needs no clock: it lasts through any pause and ends with its process. It is not re-entrant.
"""

import fcntl
import hashlib
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, cast

from slatewise.disk import make_home
from slatewise.errors import SlatewiseError
from slatewise.settings import Settings

POLL_SECONDS = 0.1


class Lock:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor  # a child that inherits it keeps the lock while it lives

    def check(self) -> None:
        """Raise if the lock was lost, as when PostgreSQL restarts. Call it before a step that needs it."""


@contextmanager
def lock(settings: Settings, name: str, *, shared: bool = False) -> Iterator[Lock]:
    """Wait for the lock. Shared holders exclude only an exclusive one. `name` must suit a file."""
    with _take(settings, name, shared, wait=True) as held:
        assert held
        yield held


def try_lock(settings: Settings, name: str, *, shared: bool = False) -> AbstractContextManager[Lock | None]:
    """As `lock`, but gives None at once if another process or thread holds it."""
    return _take(settings, name, shared, wait=False)


def _take(settings: Settings, name: str, shared: bool, wait: bool) -> AbstractContextManager[Lock | None]:
    return (_advisory_lock if settings.postgresql else _file_lock)(settings, name, shared, wait)


@contextmanager
def _file_lock(settings: Settings, name: str, shared: bool, wait: bool) -> Iterator[Lock | None]:
    folder = settings.home / "run"
    make_home(settings.home)
    folder.mkdir(exist_ok=True)
    with (folder / f"{name}.lock").open("a") as file:
        held: Lock | None = Lock(file.fileno())
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            held = None
        yield held


@contextmanager
def _advisory_lock(settings: Settings, name: str, shared: bool, wait: bool) -> Iterator[Lock | None]:
    key = int.from_bytes(hashlib.blake2b(f"slatewise {name}".encode(), digest_size=8).digest(), signed=True)
    take = f"SELECT pg_try_advisory_xact_lock{'_shared' if shared else ''}({key})"
    transaction = _Transaction(settings, name)
    try:
        # Waiting in the server would fill a pooler's sessions, and leave none for the holder's own queries.
        while not (taken := transaction.begin(take)) and wait:
            time.sleep(POLL_SECONDS)
        yield transaction if taken else None
    finally:
        transaction.close()


class _Transaction(Lock):
    """On a connection of its own, and open while the lock is held, so that a pooler keeps its session for it.

    It writes nothing and keeps no snapshot, so it does not hold back a vacuum.
    """

    # The server frees the lock of a machine that has vanished after a minute. Its holder gives up sooner.
    _SETUP = """
        SELECT set_config(name, value, true) FROM pg_settings JOIN (VALUES
            ('tcp_keepalives_idle', '30'), ('tcp_keepalives_interval', '10'), ('tcp_keepalives_count', '3'),
            ('idle_in_transaction_session_timeout', '0'), ('transaction_timeout', '0')
        ) AS wanted (name, value) USING (name)"""

    def __init__(self, settings: Settings, name: str) -> None:
        from sqlalchemy import NullPool  # SQLAlchemy is slow to import

        from slatewise.registry.database import open_engine

        self._name = name
        with self._errors():
            engine = open_engine(settings, poolclass=NullPool, pool_reset_on_return=None)
            self._opened = engine.raw_connection()
            self._connection = cast(Any, self._opened.driver_connection)
            self._connection.autocommit = True
        super().__init__(self._connection.fileno())

    def begin(self, condition: str) -> bool:
        """Stay in a transaction if the query is true."""
        with self._errors():
            self._connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            met: bool = self._connection.execute(condition).fetchone()[0]
            self._connection.execute(self._SETUP if met else "ROLLBACK")
        return met

    def check(self) -> None:
        with self._errors():
            self._connection.execute("SELECT 1")

    def close(self) -> None:
        # Closing alone frees the lock a little later, when the next taker may have been refused.
        with suppress(SlatewiseError), self._errors():
            self._connection.rollback()
        self._opened.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        import psycopg

        try:
            yield
        except psycopg.Error as error:
            cause = str(error).partition("\n")[0]
            raise SlatewiseError(f"cannot hold the lock {self._name!r} in PostgreSQL: {cause}") from None
