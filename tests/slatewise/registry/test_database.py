import traceback

import psutil
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec.structs import replace
from sqlalchemy import text

from infra.ports import free_ports
from slatewise.errors import SlatewiseError
from slatewise.registry import Registry, postgresql, sql_schema
from slatewise.registry.database import Database
from tests.slatewise.registry.processes import spawn


def test_the_migrations_build_the_declared_schema(deployed):
    with Database(deployed).read() as connection:
        migrated = MigrationContext.configure(connection, opts={"version_table": sql_schema.VERSION_TABLE})
        assert migrated.get_current_revision() == str(sql_schema.REVISION)
        assert compare_metadata(migrated, sql_schema.metadata) == []


def test_a_newer_schema_is_refused(deployed):
    with Database(deployed).write() as connection:
        connection.execute(text(f"UPDATE {sql_schema.VERSION_TABLE} SET version_num = '99'"))
    with pytest.raises(SlatewiseError, match=r"format 99.*upgrade Slatewise"):
        Registry(deployed)


@pytest.mark.slow
def test_processes_that_start_together_migrate_once_and_share_out_versions_and_claims(deployed):
    code = """
import alembic.command
print("ready")
input()
registry = Registry(settings)
print(bool(registry.start_run("train", 1)), *(registry.register(lambda folder: None, {}) for _ in range(3)))
"""
    replicas = [spawn(deployed, code) for _ in range(4)]
    assert [replica.stdout.readline() for replica in replicas] == ["ready\n"] * 4
    for replica in replicas:
        print(file=replica.stdin, flush=True)
    words = [word for replica in replicas for word in replica.communicate()[0].split()]
    assert sorted(words) == sorted(["True", "False", "False", "False", *map(str, range(1, 13))])


@pytest.mark.slow
def test_opening_a_current_registry_loads_nothing_heavy(settings):
    Registry(settings)
    code = "Registry(settings).deployment(); print({'alembic', 'numpy', 'torch'} & sys.modules.keys())"
    assert spawn(settings, code).communicate()[0] == "set()\n"


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgres://me@127.0.0.1:{port}/db?password=hunter2",
        "postgresql://me:a@hunter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2/db",
        "mysql://me:hunter2@127.0.0.1:{port}/db",
        "me:hunter2",
    ],
)
def test_no_error_shows_the_password(settings, url):
    [port] = free_ports(0)
    with pytest.raises(SlatewiseError, match=r"database_url|cannot use the registry") as refusal:
        Registry(replace(settings, database_url=url.format(port=port)))
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


def test_a_file_that_is_no_database_is_named(settings):
    settings.home.mkdir()
    (settings.home / "registry.db").write_text("not a database, but long enough to be read as one" * 9)
    with pytest.raises(SlatewiseError, match=r"registry\.db: file is not a database"):
        Registry(settings)


@pytest.mark.slow
def test_the_registry_works_through_a_pooler_in_transaction_mode(settings, pooled_url):
    settings = replace(settings, database_url=pooled_url)
    first, second = Registry(settings), Registry(settings)
    first.promote(first.register(lambda folder: None, {}))
    run = first.start_run("train", 1)
    for _ in range(12):  # psycopg would prepare a statement at its fifth use
        assert (second.deployment().serving, second.runs("train")[0].outcome) == ("1", "running")
    first.finish_run(run, "done")
    assert second.start_run("train", 2)


@pytest.mark.slow
def test_a_query_to_a_server_that_hangs_is_given_up(settings, postgres_url, monkeypatch):
    database = Database(replace(settings, database_url=postgres_url))
    with pytest.raises(SlatewiseError, match=r"no answer in 0\.3 s"), database.read() as connection:
        session = psutil.Process(connection.scalar(text("SELECT pg_backend_pid()")))
        with monkeypatch.context() as patch:
            patch.setattr(postgresql, "QUERY_SECONDS", 0.3)
            session.suspend()
            try:
                connection.execute(text("SELECT 1"))
            finally:
                session.resume()
    assert database.set_default("next", "works") == "works"
