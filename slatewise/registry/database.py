"""The registry's database: connecting, migrating, and transactions that write one at a time."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, inspect, make_url, select, text
from sqlalchemy.event import listen
from sqlalchemy.exc import ArgumentError, DBAPIError

from slatewise.disk import make_home
from slatewise.errors import SlatewiseError, UsageError, check_format
from slatewise.moving import MOVING
from slatewise.old_roles import refuse_if_old_roles
from slatewise.registry import sql_schema
from slatewise.settings import Settings

_WRITE_LOCK = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "SELECT pg_advisory_xact_lock(hashtext('slatewise registry'))",
}


def database_url(settings: Settings) -> URL:
    """The `database_url` setting with its driver, or else a SQLite file in the home."""
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.home / "registry.db"))
    # The refusal never quotes the setting: in a malformed URL, any part may be the password.
    refusal = UsageError(
        "setting database_url: expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE or sqlite:///FILE,"
        " with any other @ written as %40"
    )
    try:
        url = make_url(settings.database_url)
    except ArgumentError, ValueError:
        raise refusal from None
    if url.get_backend_name() in ("postgres", "postgresql") and settings.database_url.count("@") <= 1:
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "sqlite" and url.database:
        return url
    raise refusal


def open_engine(settings: Settings, **options: Any) -> Engine:
    if not settings.postgresql:
        return create_engine(database_url(settings), connect_args={"timeout": 60}, **options)
    from slatewise.registry import postgresql  # psycopg is slow to import

    engine = create_engine(database_url(settings), connect_args=postgresql.OPTIONS, **options)
    listen(engine, "do_connect", lambda _, __, words, named: postgresql.Connection.connect(*words, **named))
    return engine


class Database:
    """Opening it brings the schema up to date."""

    def __init__(self, settings: Settings) -> None:
        url = database_url(settings)
        make_home(settings.home)
        self._name = url.set(query={}).render_as_string(hide_password=True)
        self._engine = open_engine(settings, pool_pre_ping=True)
        weakref.finalize(self, self._engine.dispose)
        with self.read() as connection:
            revision = _revision(connection)
        if revision != sql_schema.REVISION:
            refuse_if_old_roles(settings)
            self._migrate(settings)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except DBAPIError as error:
            cause = str(error.orig).partition("\n")[0]
            raise SlatewiseError(f"cannot use the registry at {self._name}: {cause}") from None

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that no other writer overlaps, so what it reads stays true until it commits."""
        with self.read() as connection:
            connection.exec_driver_sql(_WRITE_LOCK[self._engine.name])
            yield connection

    def value(self, name: str) -> str | None:
        with self.read() as connection:
            found: str | None = connection.scalar(select(sql_schema.values.c.value).filter_by(name=name))
        return found

    def set_default(self, name: str, value: str) -> str:
        """The value of that name, which is `value` unless another came first."""
        with self.write() as connection:
            if found := connection.scalar(select(sql_schema.values.c.value).filter_by(name=name)):
                return str(found)
            connection.execute(sql_schema.values.insert().values(name=name, value=value))
        return value

    def set(self, name: str, value: str) -> None:
        with self.write() as connection:
            connection.execute(sql_schema.values.delete().filter_by(name=name))
            connection.execute(sql_schema.values.insert().values(name=name, value=value))

    def unset(self, name: str) -> None:
        with self.write() as connection:
            connection.execute(sql_schema.values.delete().filter_by(name=name))

    def _migrate(self, settings: Settings) -> None:
        # Importing Alembic would take much of the second that `status` has.
        from alembic import command, config

        with self.write() as connection:
            released = _revision(connection) == 1
            alembic = config.Config(attributes={"connection": connection})
            alembic.set_main_option("script_location", "slatewise.registry:migrations")
            command.upgrade(alembic, "head")
            if released and settings.storage_url:  # that release kept the log and the models in its home
                connection.execute(sql_schema.values.insert().values(name=MOVING, value="of release 0.1.0"))


def _revision(connection: Connection) -> int:
    if not inspect(connection).has_table(sql_schema.VERSION_TABLE):
        return 0
    found = int(connection.scalar(text(f"SELECT version_num FROM {sql_schema.VERSION_TABLE}")))
    check_format("the registry", found, sql_schema.REVISION)
    return found
