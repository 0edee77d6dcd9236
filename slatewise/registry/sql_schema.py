"""The registry's tables as the newest migration leaves them. Times are microseconds."""

from sqlalchemy import BigInteger, Column, Double, Integer, MetaData, Table, Text, UniqueConstraint

REVISION = 2

# The names carry a prefix because the user's own tables may share the database.
VERSION_TABLE = "slatewise_schema"
metadata = MetaData()

models = Table(
    "slatewise_models",
    metadata,
    Column("version", Text, primary_key=True),
    Column("created", BigInteger, nullable=False),
    Column("checksums", Text, nullable=False),
    Column("facts", Text, nullable=False),
)

# A stack: its top is the serving model, and a rollback pops it.
promotions = Table(
    "slatewise_promotions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("version", Text, nullable=False),
)

experiments = Table(
    "slatewise_experiments",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("control", Text, nullable=False),
    Column("challenger", Text, nullable=False),
    Column("share", Double, nullable=False),
    Column("started", BigInteger, nullable=False),
    Column("stopped", BigInteger),
)

runs = Table(
    "slatewise_runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("job", Text, nullable=False),
    Column("due", BigInteger, nullable=False),
    Column("started", BigInteger, nullable=False),
    Column("finished", BigInteger),
    Column("outcome", Text, nullable=False),
    Column("detail", Text, nullable=False),
    UniqueConstraint("job", "due", name="slatewise_runs_once"),
)

heartbeats = Table(
    "slatewise_heartbeats",
    metadata,
    Column("process", Text, primary_key=True),
    Column("time", BigInteger, nullable=False),
    Column("beat", Text, nullable=False),
)

# Single values that replicas must agree on, such as the API key.
values = Table(
    "slatewise_values",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)
