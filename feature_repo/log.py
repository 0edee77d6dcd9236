"""The offline log: every accepted event, at least once, in Parquet. All else is rebuilt from it."""

import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import polars as pl

from feature_repo import sql
from feature_repo.attribution import ACCOUNT, load_periods, logins, owned
from feature_repo.buckets import EVERYONE, Shard, in_shard
from feature_repo.folder import Folder, part_name, parts
from feature_repo.histories import Entry, read_histories, read_slates
from feature_repo.rows import ARRIVAL, COLUMNS, before, decode, to_frame
from slatewise import clock
from slatewise.disk import write_whole
from slatewise.events import Event, Identify, UserEvent
from slatewise.settings import Settings
from slatewise.slate import Slate


class Log:
    def __init__(self, settings: Settings) -> None:
        self._folder, self._settings = Folder(settings), settings

    def append(self, events: Sequence[Event]) -> Path:
        """Write one fresh part, which lasts until a materialization takes it in. Durable on return."""
        content = io.BytesIO()
        to_frame(events).write_parquet(content, compression="lz4")  # it is soon rewritten
        self._folder.create()
        part = self._folder.fresh / part_name("fresh")
        write_whole(part, content.getvalue())
        return part

    def by_user(
        self, *, until: int | None = None, users: Collection[str] | None = None, shard: Shard = EVERYONE
    ) -> Iterator[tuple[str, Iterator[UserEvent]]]:
        """What was sent under each id: its records, whatever their time, then its events before `until`."""
        query = f"SELECT id, event FROM log WHERE (kind = 'user' OR kind != 'item' AND {before(until)})"
        if users is not None:
            query += " AND id IN (FROM wanted)"
        ordered = self.query(
            f"{query} AND {in_shard('id', shard)} ORDER BY md5(id), kind != 'user', impression_id, {ARRIVAL}",
            users,
        )
        for user_id, rows in groupby(ordered, itemgetter(0)):
            yield user_id, map(decode, map(itemgetter(1), rows))

    def histories(
        self,
        window: int,
        *,
        active_since: int | None = None,
        until: int | None = None,
        people: Collection[str] | None = None,
        shard: Shard = EVERYONE,
    ) -> Iterator[tuple[str, Iterator[Entry]]]:
        """Each person's records, then their lists and actions in order of time; a list's entries together.

        A list comes at the time of its request. Those of named `people` come without answers and credits.
        """
        goal_window = self._settings.goal_window if people is None else None
        with _database(people) as db:
            with self._viewed(db):
                found = read_histories(db, window, goal_window, active_since, until, people, shard)
            yield from found

    def slates(
        self, *, since: int | None = None, until: int | None = None, shard: Shard = EVERYONE
    ) -> Iterator[tuple[str, Slate]]:
        """Each complete list stamped in the range, as events before `until` tell it.

        They are grouped by the id that the request gave. Orphan clicks have no items.
        """
        with sql.database() as db:
            with self._viewed(db):
                found = read_slates(
                    db, self._settings.window, self._settings.goal_window, since, until, shard
                )
            yield from found

    def logins(self, ids: Collection[str], *, hashed: bool = False) -> list[Identify]:
        """Those that name one of the ids, as the device or as the account. `hashed` ids are SHA-256s."""
        key = "sha256" if hashed else ""
        named = f"{key}(id) IN (FROM wanted) OR {key}({ACCOUNT}) IN (FROM wanted)"
        query = f"SELECT DISTINCT event FROM log WHERE kind = 'identify' AND ({named})"
        return [decode(event) for (event,) in self.query(query, ids)]

    def people(self) -> Iterator[str]:
        """Every id that sent an event, and every account."""
        accounts = f"SELECT account FROM {logins('log')} WHERE account != ''"
        return (user for (user,) in self.query(f"SELECT id FROM log WHERE kind != 'item' UNION {accounts}"))

    def holders(self, edited: pl.DataFrame) -> Iterator[str]:
        """The people with a clicked list, shown from its `since` on, that holds one of the `item_id`s."""
        since = dict(edited.group_by("item_id").agg(pl.min("since")).iter_rows())
        senders = {
            user
            for user, slate in self.slates(since=min(since.values()))
            if slate.clicks and any(since.get(item, 2**63) <= slate.timestamp for item in slate.items)
        }
        return iter(senders | {login.user_id for login in self.logins(senders)} - {""})

    def concerning(self, user_id: str) -> Iterator[UserEvent]:
        """Once each, the events that were sent under the id, belong to it or log in to it."""
        with _database([user_id]) as db:
            with self._viewed(db):
                load_periods(db, "periods", "log")
            theirs = f"kind != 'identify' AND owner IN (FROM wanted) OR {ACCOUNT} IN (FROM wanted)"
            senders = f"FROM wanted UNION SELECT device FROM {logins('log')} WHERE account IN (FROM wanted)"
            sent = owned(f"(FROM log WHERE kind != 'item' AND id IN ({senders}))", "periods")
            query = f"SELECT DISTINCT event FROM {sent} WHERE id IN (FROM wanted) OR {theirs}"
            yield from (decode(event) for (event,) in self.query_in(db, query))

    def impression_days(self, until: int | None = None) -> list[int]:
        """The start of each UTC day that holds an impression."""
        days = f"SELECT DISTINCT timestamp - timestamp % {clock.DAY} FROM log"
        return [
            day for (day,) in self.query(f"{days} WHERE kind = 'impression' AND {before(until)} ORDER BY 1")
        ]

    def people(self, active_since: int | None = None, shard: Shard = EVERYONE) -> Iterator[str]:
        """In the order of their hashes."""
        found = self.histories(self._settings.window, active_since=active_since, shard=shard)
        return (person for person, _ in found)

    def displayed(self, since: int | None, until: int | None) -> int:
        """About how many items were displayed in the period."""
        lists = f"SELECT count(DISTINCT digest) FROM log WHERE kind = 'impression' AND {before(until)}"
        [(count,)] = self.query(f"{lists} AND timestamp >= {since or 0:d}")
        return 20 * int(count)

    def last_timestamp(self, until: int | None = None) -> int | None:
        """The time of the newest impression, click or action before `until`."""
        newest = "SELECT max(timestamp) FROM log WHERE kind IN ('impression', 'click', 'action')"
        [(timestamp,)] = self.query(f"{newest} AND {before(until)}")
        return timestamp  # type: ignore[no-any-return]

    def fingerprint(self, until: int | None = None) -> str:
        """Changes with the set of events that a reader sees before `until`, and with nothing else."""
        # Records count whatever their time: an id's first undated one holds from the beginning.
        seen = f"SELECT DISTINCT digest FROM log WHERE kind IN ('item', 'user') OR {before(until)}"
        [(count, digest)] = self.query(f"SELECT count(*), coalesce(bit_xor(digest), 0) FROM ({seen})")
        return f"{count}-{digest % 2**64:016x}"

    def query(self, query: str, wanted: Collection[str] | None = None) -> Iterator[Any]:
        """Stream a query that sorts or aggregates the view `log`; the ids are in the table `wanted`."""
        with _database(wanted) as db:
            yield from self.query_in(db, query)

    def query_in(self, db: sql.Database, query: str) -> Iterator[Any]:
        with self._viewed(db):
            return sql.rows(db, query)

    @contextmanager
    def _viewed(self, db: sql.Database) -> Iterator[None]:
        with self._folder.reading():
            db.execute(
                f"CREATE OR REPLACE VIEW log AS {sql.scan(parts(self._folder.log, '*/*.parquet'), COLUMNS)}"
            )
            yield


@contextmanager
def _database(wanted: Collection[str] | None) -> Iterator[sql.Database]:
    with sql.database() as db:
        if wanted is not None:
            db.execute("CREATE TABLE wanted AS SELECT unnest(?::VARCHAR[]) AS id", [list(wanted)])
        yield db
