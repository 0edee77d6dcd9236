"""Named locks among all processes of an installation: in PostgreSQL if there is one, or else in the home.

A lock needs no clock: it lasts through any pause and ends with its process. It is not re-entrant.
"""

import fcntl
import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from slatewise.errors import SlatewiseError
from slatewise.settings import Settings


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
    folder.mkdir(parents=True, exist_ok=True)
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
    function = f"pg_{'' if wait else 'try_'}advisory_lock{'_shared' if shared else ''}"
    session = _Session(settings, name)
    try:
        yield session if session.ask(f"SELECT {function}({key})") is not False else None
    finally:
        session.close()


class _Session(Lock):
    """A connection of its own, whose end frees the lock."""

    # The server frees the lock of a machine that has vanished after a minute. Its holder gives up sooner.
    _SETUP = (
        "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;"
        " SET statement_timeout = 0; SET lock_timeout = 0; SET idle_session_timeout = 0; SELECT 1"
    )

    def __init__(self, settings: Settings, name: str) -> None:
        from slatewise.registry.database import connect  # SQLAlchemy is slow to import

        self._name = name
        with self._errors():
            self._connection = connect(settings)
            self._connection.execute(self._SETUP)
        super().__init__(self._connection.fileno())

    def ask(self, query: str) -> Any:
        with self._errors():
            return self._connection.execute(query).fetchall()[0][0]

    def check(self) -> None:
        self.ask("SELECT 1")

    def close(self) -> None:
        import psycopg

        try:  # closing alone frees the lock a little later, when the next taker may have been refused
            self._connection.execute("SELECT pg_advisory_unlock_all()")
        except psycopg.Error:
            pass
        finally:
            self._connection.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        import psycopg

        try:
            yield
        except psycopg.Error as error:
            cause = str(error).partition("\n")[0]
            raise SlatewiseError(f"cannot hold the lock {self._name!r} in PostgreSQL: {cause}") from None
