"""Connections to PostgreSQL. They keep nothing between transactions, so they work through a pooler."""

from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

QUERY_SECONDS = 30.0
OPTIONS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "tcp_user_timeout": 30_000,
    "prepare_threshold": None,  # a prepared statement belongs to one of the pooler's sessions
}


class Connection(psycopg.Connection[Any]):
    """Gives up on a query. `statement_timeout` would not, where it is the server or the pooler that hangs."""

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, QUERY_SECONDS)
        except psycopg.OperationalError:
            if self.pgconn.transaction_status != TransactionStatus.ACTIVE:
                raise  # the server did answer, or the connection is lost
            self.pgconn.finish()
            raise psycopg.OperationalError(f"no answer in {QUERY_SECONDS:g} s") from None
