"""Alembic's entry point. `Database` hands it a connection that already holds the write lock."""

from alembic import context

from slatewise.registry.sql_schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
