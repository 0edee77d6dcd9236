"""The offline log: every accepted event. All else is rebuilt from it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import polars as pl

from feature_repo.offline import sql
from feature_repo.offline.attribution import load_owned, load_periods, logins, owned
from feature_repo.offline.buckets import EVERYONE, Shard, in_buckets, in_shard, sent_by
from feature_repo.offline.device_rows import FEWEST_SHARDS, DeviceRows
from feature_repo.offline.discards import discarded, is_within
from feature_repo.offline.event_rows import EVENT, IS_UNNAMED_CLICK, before, decode, to_part
from feature_repo.offline.folders import open_offline
from feature_repo.offline.histories import Entry, read_histories, read_slates
from feature_repo.offline.snapshot import ALL_DAYS, Snapshot, reach, read
from slatewise import clock
from slatewise.clock import DAY
from slatewise.events import Event, Identify, UserEvent
from slatewise.settings import Settings
from slatewise.slate import Slate

STREAM = "stream"
_IS_ACT = "kind IN ('impression', 'click', 'action')"


class Log:
    """Readers give users in the order of a hash of their id. A job reads all its shards through one."""

    def __init__(self, settings: Settings, source: str = STREAM) -> None:
        """`source` is the import that appended events belong to."""
        self._offline, self.settings, self._source = open_offline(settings), settings, source
        self._arrival, self._device_rows = 0, DeviceRows()

    def __reduce__(self) -> tuple[Any, ...]:
        return Log, (self.settings, self._source)

    def append(self, events: Sequence[Event]) -> str:
        """Land one part, which lasts until a materialization commits it. Durable on return."""
        self._offline.create()
        arrival = max(clock.now(), self._arrival)
        self._arrival = arrival + len(events)
        return self._offline.put("landing", to_part(events, self._source, arrival))

    def is_landed(self, part: str) -> bool:
        """Whether an appended part has yet to be committed."""
        return self._offline.storage.exists(part)

    def discarded(self) -> list[tuple[int, int]]:
        return discarded(self._offline)

    def by_user(
        self, *, until: int | None = None, users: Collection[str] | None = None, shard: Shard = EVERYONE
    ) -> Iterator[tuple[str, Iterator[UserEvent]]]:
        """What was sent under each id: its records, whatever their time, then its events before `until`."""
        query = f"""
            SELECT id, {EVENT} FROM log WHERE (kind = 'user' OR kind != 'item' AND {before(until)})
            AND {in_buckets(shard)} AND {"true" if users is None else sent_by(users)}
            ORDER BY md5(id), kind != 'user', impression_id, arrival"""
        for user_id, rows in groupby(self.query(query, until=until), itemgetter(0)):
            yield user_id, map(decode, map(itemgetter(1), rows))

    def histories(
        self,
        window: int,
        *,
        active_since: int | None = None,
        until: int | None = None,
        people: Collection[str] | None = None,
        shard: Shard = EVERYONE,
        acting: bool = False,
    ) -> Iterator[tuple[str, Iterator[Entry]]]:
        """Each person's records, then their lists and actions in order of time; a list's entries together.

        A list comes at the time of its request. Those of named `people` come without answers and credits.
        A person is active who has a list or, with `acting`, an action.
        """
        goal_window = self.settings.goal_window if people is None else None
        return self.read(
            lambda db: read_histories(db, window, goal_window, active_since, until, people, shard, acting),
            until=until,
            shard=shard,
        )

    def slates(
        self, *, since: int | None = None, until: int | None = None, shard: Shard = EVERYONE
    ) -> Iterator[tuple[str, Slate]]:
        """Each complete list stamped in the range and not discarded, as events before `until` tell it.

        They are grouped by the id that the request gave. Orphan clicks have no items.
        """
        window, goal_window, periods = self.settings.window, self.settings.goal_window, self.discarded()
        found = self.read(
            lambda db: read_slates(db, window, goal_window, since, until, shard), since, until, shard
        )
        return (one for one in found if not is_within(one[1].timestamp, periods)) if periods else found

    def people(self, active_since: int | None = None, shard: Shard = EVERYONE) -> Iterator[str]:
        """Every id, or else the owners of an impression, click or action from `active_since` on."""

        def query(db: sql.Database) -> Iterator[Any]:
            ids = f"SELECT id FROM log WHERE kind != 'item' UNION SELECT account FROM {logins('log')}"
            if active_since is not None:
                load_owned(db, "(SELECT kind, id, user_id, timestamp, bucket FROM log)", shard)
                active = f"{_IS_ACT} AND timestamp >= {active_since:d}"
                ids = f"SELECT DISTINCT owner AS id FROM owned WHERE {active}"
            return sql.rows(db, f"FROM ({ids}) WHERE id != '' AND {in_shard('id', shard)} ORDER BY md5(id)")

        return map(itemgetter(0), self.read(query, active_since, shard=shard))

    def holders(self, edited: pl.DataFrame) -> Iterator[str]:
        """At least the users with a clicked list that holds an `item_id`, shown from its `since` on."""
        # A new item's attributes hold from the beginning, but no list before its first count has it.
        counts = self._offline.table("day_counts").scan().join(edited.lazy(), "item_id")
        first = counts.select(pl.max_horizontal("origin", "since").min()).collect(engine="streaming").item()

        def query(db: sql.Database) -> Iterator[Any]:
            sql.load(db, "edited", edited)
            holding = f"""
                WITH logins AS {logins("log")}, shown AS (
                    SELECT id, impression_id, timestamp, unnest(items) AS item_id
                    FROM log WHERE kind = 'impression'
                ), senders AS (
                    SELECT DISTINCT id FROM shown JOIN edited USING (item_id) WHERE timestamp >= since AND (
                        impression_id IN (SELECT impression_id FROM log WHERE kind = 'click')
                        OR id IN (SELECT id FROM log WHERE {IS_UNNAMED_CLICK})
                        OR id IN (SELECT unnest([device, account]) FROM logins))
                )
                FROM (FROM senders UNION SELECT account FROM logins WHERE device IN (FROM senders))
                WHERE id != '' ORDER BY id"""
            return sql.rows(db, holding)

        return map(itemgetter(0), self.read(query, clock.now() if first is None else first))

    def logins(self, ids: Collection[str], *, hashed: bool = False) -> list[Identify]:
        """Those that name one of the ids, as the device or as the account. `hashed` ids are SHA-256s."""
        key, wanted = "sha256" if hashed else "", sql.among(ids)
        named = f"kind = 'identify' AND ({key}(id) IN {wanted} OR {key}(user_id) IN {wanted})"
        found = self.query(
            f"SELECT DISTINCT user_id, id, timestamp FROM log WHERE {named} ORDER BY ALL", until=0
        )
        return [Identify(*row) for row in found]

    def concerning(self, user_id: str) -> Iterator[UserEvent]:
        """Once each, the events that were sent under the id, belong to it or log in to it."""

        def query(db: sql.Database) -> Iterator[Any]:
            load_periods(db, "periods", "log")
            name = sql.text(user_id)
            senders = [user_id, *sql.column(db, f"SELECT device FROM {logins('log')} WHERE account = {name}")]
            sent = owned(f"(FROM log WHERE kind != 'item' AND {sent_by(senders)})", "periods")
            theirs = f"id = {name} OR if(kind = 'identify', user_id, owner) = {name}"
            return sql.rows(db, f"SELECT DISTINCT {EVENT} FROM {sent} WHERE {theirs} ORDER BY 1")

        return (decode(event) for (event,) in self.read(query))

    def impression_days(self, until: int | None = None) -> list[int]:
        """The start of each UTC day that holds an impression."""
        days = f"SELECT DISTINCT timestamp - timestamp % {DAY} FROM log WHERE kind = 'impression'"
        return [day for (day,) in self.query(f"{days} AND {before(until)} ORDER BY 1", until=until)]

    def displayed(self, since: int | None, until: int | None, *, acting: bool = False) -> int:
        """How many items were displayed in the period, repeats that have yet to be committed included.

        With `acting`, each action counts as one more.
        """
        kinds = sql.listed(["impression", *["action"] * acting])
        items = f"SELECT sum(coalesce(len(items), 1)) FROM log WHERE kind IN {kinds} AND {before(until)}"
        [(count,)] = self.query(f"{items} AND timestamp >= {since or 0:d}", since, until)
        return int(count or 0)

    def last_timestamp(self, until: int | None = None) -> int | None:
        """The time of the newest impression, click or action before `until`."""
        [(timestamp,)] = self.query(
            f"SELECT max(timestamp) FROM log WHERE {_IS_ACT} AND {before(until)}", until=until
        )
        return timestamp  # type: ignore[no-any-return]

    def fingerprint(self, until: int | None = None) -> str:
        """Changes only with the events that a reader sees before `until`, and the discarded periods."""
        # Records count whatever their time: an id's first undated one holds from the beginning.
        seen = f"SELECT DISTINCT digest FROM log WHERE kind IN ('item', 'user') OR {before(until)}"
        [(count, digest)] = self.query(
            f"SELECT count(*), coalesce(bit_xor(digest), 0) FROM ({seen})", until=until
        )
        periods = "".join(f"-{a}-{b}" for a, b in self.discarded() if until is None or a < until)
        return f"{count}-{digest % 2**64:016x}{periods}"

    def query(self, query: str, since: int | None = None, until: int | None = None) -> Iterator[Any]:
        """Stream a query that sorts or aggregates the view `log`."""
        return self.read(lambda db: sql.rows(db, query), since, until, merge=False)

    def read[T](
        self,
        query: Callable[[sql.Database], Iterable[T]],
        since: int | None = None,
        until: int | None = None,
        shard: Shard = EVERYONE,
        *,
        merge: bool = True,
    ) -> Iterator[T]:
        """The view `log` has all logins, and at least the shard's records and its events of the period."""
        first = max((since or 0) // DAY - reach(self.settings), 0)
        days = ALL_DAYS[first : None if until is None else -(-until // DAY)]
        view = Snapshot.view if shard[1] < FEWEST_SHARDS else partial(self._device_rows.view, shard, until)
        return read(self._offline, query, days, merge=merge, view=view)
