"""The online store, on SQLite or Redis: users' rows under compare-and-set, and the rows that Feast writes.

Nothing here imports Feast, which takes seconds. `feature_repo.adapters.online` presents the store to it.
docs/online-store.md explains the protocol.
"""

from feature_repo.online.backend import StoreUnavailable
from feature_repo.online.encoding import UserRow
from feature_repo.online.store import OnlineStore, Snapshot
from slatewise.settings import Settings

__all__ = ["LOST", "OnlineStore", "Snapshot", "StoreUnavailable", "UserRow", "open_online"]

LOST = "it was emptied or changed, so answers are degraded until `schedule` or `materialize` has rebuilt it"


def open_online(settings: Settings, timeout: float | None = None) -> OnlineStore:
    """`timeout` is how many seconds to wait for the store, each time."""
    if settings.redis_url:
        from feature_repo.online.redis_rows import RedisRows

        return OnlineStore(RedisRows(settings, timeout or 10), settings)
    from feature_repo.online.sqlite_rows import SqliteRows, sqlite_file

    return OnlineStore(SqliteRows(sqlite_file(settings), timeout or 60), settings)
