"""Add what replicas used to find in a shared home."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "slatewise_heartbeats",
        Column("process", Text, primary_key=True),
        Column("time", BigInteger, nullable=False),
        Column("beat", Text, nullable=False),
    )
    op.create_table(
        "slatewise_values",
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
