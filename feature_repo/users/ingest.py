"""The one way in, for the stream and for `import`: append to the log, then update the users' rows."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import filterfalse
from typing import Any

from msgspec.structs import replace

from feature_repo.items import recent
from feature_repo.offline.buckets import EVERYONE, Shard, bucket, bucket_range
from feature_repo.offline.forgotten_devices import follow_logins
from feature_repo.offline.log import STREAM, Log
from feature_repo.offline.tombstones import Tombstones
from feature_repo.online import Snapshot, UserRow, open_online
from feature_repo.online.backend import position
from feature_repo.online.store import BATCH, batches
from feature_repo.users.links import link, relink, unaware_accounts
from feature_repo.users.live import LiveModels
from feature_repo.users.states import final_state
from feature_repo.users.vectors import encode_rows, newly_joined
from slatewise.errors import SlatewiseError
from slatewise.events import Answer, Event, Identify, ItemRecord, UserEvent
from slatewise.locks import lock
from slatewise.logins import in_force
from slatewise.settings import Settings
from slatewise.shards import map_shards
from slatewise.slate import ClickContext

SHARD_USERS = 10_000
SHARDS_AT_ONCE = 100  # their ids are in memory
logger = logging.getLogger(__name__)


class Ingest:
    """`write`, `rebuild` and `reencode` may each run on a thread of their own."""

    def __init__(self, settings: Settings, source: str = STREAM) -> None:
        """`source` is the import that the events belong to."""
        self._log, self._tombstones = Log(settings, source), Tombstones(settings)
        self.models = LiveModels(settings)
        self.online = open_online(settings)
        self._settings, self._window = settings, settings.window
        self._source = source
        self._epoch: str | None = None
        self._catching_up = threading.Lock()
        self._last_rebuilt = ""
        self._resting: dict[str, float] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process makes its own, once for all its shards."""
        return Ingest, (self._settings, self._source)

    def write(self, events: Sequence[Event]) -> list[ClickContext]:
        """Store events, or raise; safe to repeat. Returns the clicks that newly joined their lists."""
        self._snapshot([])
        logins = [event for event in events if type(event) is Identify]
        if self._tombstones.by_hash and any(map(self._tombstones.lacks, logins)):
            devices = follow_logins(self._log, self._tombstones, logins)
            self.online.new_epoch()
            self.online.mark_dirty(devices)
        events = list(self._remembered(events))
        if not events:
            return []
        part = self._log.append(events)
        if self._source == STREAM and (records := [event for event in events if type(event) is ItemRecord]):
            recent.publish(self.online, records)
        by_user: dict[str, list[UserEvent]] = defaultdict(list)
        by_device: dict[str, list[Identify]] = defaultdict(list)
        for event in events:
            if isinstance(event, Identify):
                by_device[event.anonymous_id].append(event)
            elif not isinstance(event, (ItemRecord, Answer)):
                by_user[event.user_id].append(event)
        for batch in batches(by_device):
            self._link([login for device in batch for login in by_device[device]])
        joined: dict[str, list[ClickContext]] = defaultdict(list)
        self._fold(by_user, joined)
        if not self._log.is_landed(part):
            # A materialization overtook this batch, so the rebuilds that it asked for may have come first.
            self.online.mark_dirty([*joined, *by_device])
        return [click for clicks in joined.values() for click in clicks]

    def rebuild(self, shard: Shard = EVERYONE, most: int = BATCH) -> int:
        """Rebuild some dirty users from the log. Returns how many; 0 means that no more can be for now.

        They share one reading of the log, which costs much the same for few as for many. But the more they
        are, the longer each has to stay unchanged.
        """
        start, now, (first, last) = time.thread_time(), time.monotonic(), bucket_range(shard)
        self._resting = {user: until for user, until in self._resting.items() if until > now}
        for after in max(self._last_rebuilt, f"{first:04x}"), f"{first:04x}":  # round and round
            dirty = self.online.dirty(after, most + len(self._resting))
            if users := [user for user in dirty if user not in self._resting and bucket(user) <= last][:most]:
                break
        else:
            return 0
        self._last_rebuilt = position(users[-1])
        heads = [self._snapshot(some, bodies=False) for some in batches(users)]
        snapshot = replace(heads[0], stored={user: own for one in heads for user, own in one.stored.items()})
        # Read after the histories, so that they have every login which took events from a device.
        logins, refused = cache(lambda: list(self._remembered(self._log.logins(users)))), list[str]()
        for rows in map(dict, batches(self._from_log(users, shard))):
            relink(rows, logins())
            self.online.mark_dirty(unaware_accounts(snapshot, rows))
            refused += self._store(snapshot, rows, {}, dict.fromkeys(rows, False))
        if refused and len(heads) == 1 and self.online.snapshot().epoch == snapshot.epoch:
            # A bot's row changes faster than its log can be read: it gets a tenth of the time at most.
            self._resting |= dict.fromkeys(refused, time.monotonic() + 9 * (time.thread_time() - start))
        return len(users) - len(refused) or self.rebuild(shard)

    def reencode(self) -> int:
        """Bring all stored vectors to the deployed models. Returns the number of users encoded."""
        self.models.refresh()
        if not self.models.predictors or self._all_encoded():
            return 0
        with lock(self._settings, "reencode"):
            self.models.refresh()
            if self._all_encoded():
                return 0
            deployment = repr(self.models.deployment)
            self.online.new_epoch(encoding=deployment, encoded="")
            count = self.encode(self.online.users(), keep=True)
            self.online.update_header(encoded=deployment)
        return count

    def encode(self, user_ids: Iterable[str], *, keep: bool) -> int:
        """Encode users' stored contexts again; with `keep`, only where the model is another."""
        count, work = 0, partial(self._encode_shard, keep=keep)
        for shards in batches(batches(user_ids, SHARD_USERS), SHARDS_AT_ONCE):
            count += sum(map_shards(self._settings, work, shards) if shards[1:] else map(work, shards))
        return count

    def _encode_shard(self, user_ids: list[str], *, keep: bool) -> int:
        count = 0
        for users in batches(user_ids):
            while users:
                snapshot = self._snapshot(users)
                model_for = self.models.deployment.model_for
                rows = {
                    user: row
                    for user in users
                    if (row := snapshot.row(user)).state.clicks
                    and not (keep and row.model_version == model_for(user))
                }
                users = self._store(snapshot, rows, {}, {})
                count += len(rows) - len(users)
        return count

    def _from_log(self, users: list[str], shard: Shard) -> Iterator[tuple[str, UserRow]]:
        unseen = set(users)
        for user, entries in self._log.histories(self._window, people=users, shard=shard):
            unseen.remove(user)
            kept = (entry for entry in entries if not self._tombstones.covers(entry.event))
            yield user, UserRow(final_state(kept, self._window))
        yield from ((user, UserRow()) for user in unseen)

    def _link(self, logins: list[Identify]) -> None:
        while logins:
            named = {name for login in logins for name in (login.anonymous_id, login.user_id) if name}
            snapshot = self._snapshot(list(named))
            rows = {user: snapshot.row(user) for user in named}
            before = {user: row.state.clicks.copy() for user, row in rows.items()}
            changed, dirty = link(rows, self._remembered(logins), self._window)
            self.online.mark_dirty(dirty - named)
            marked = dict.fromkeys(dirty, True)
            # Accounts first: until its own row is written, a device still has all that they are to get.
            accounts = {user: rows[user] for user in (changed | dirty) & named if rows[user].is_account}
            refused = set(self._store(snapshot, accounts, before, marked))
            refused |= {login.anonymous_id for login in logins if login.user_id in refused}
            devices = {user: rows[user] for user in changed - accounts.keys() - refused}
            refused.update(self._store(snapshot, devices, before, marked))
            # Again, since a worker that read a device in between gave its events to the account before.
            self.online.mark_dirty(dirty)
            logins = [login for login in logins if login.anonymous_id in refused]

    def _fold(self, events: dict[str, list[UserEvent]], joined: dict[str, list[ClickContext]]) -> None:
        """Adds to `joined` each row that was written, with its newly joined clicks."""
        users = list(events)
        while users:
            users = list(set().union(*(self._try_fold(some, events, joined) for some in batches(users))))

    def _try_fold(
        self, users: list[str], events: dict[str, list[UserEvent]], joined: dict[str, list[ClickContext]]
    ) -> set[str]:
        """Returns the users whose events are still to be folded."""
        heads, owned = self._by_owner(users, events)
        rows, before, dirty = {}, {}, {}
        for owner, new in owned.items():
            row = heads.row(owner)
            before[owner] = row.state.clicks.copy()
            if row.seal and row.seal.fold(row.state, new, self._window):
                rows[owner] = row
        if others := [owner for owner in owned if owner not in rows]:
            whole = self.online.snapshot(others)
            for owner in others:
                if whole.stored[owner].revision == heads.stored[owner].revision:
                    row = rows[owner] = whole.row(owner, packed=True)
                    before[owner] = row.state.clicks.copy()
                    if not row.state.fold(owned[owner], self._window):
                        dirty[owner] = True
        written = rows.keys() - self._store(heads, rows, before, dirty)
        for owner in written:
            joined[owner] += newly_joined(rows[owner].state.clicks, before[owner])
        return {event.user_id for owner in owned.keys() - written for event in owned[owner]}

    def _remembered[E: Event](self, events: Iterable[E]) -> Iterable[E]:
        return filterfalse(self._tombstones.covers, events) if self._tombstones.by_hash else events

    def _by_owner(
        self, users: list[str], events: dict[str, list[UserEvent]]
    ) -> tuple[Snapshot, dict[str, list[UserEvent]]]:
        """The users' events by whose they are, with the senders' and the owners' heads at one instant."""
        wanted = users
        while True:
            snapshot = self._snapshot(wanted, bodies=False)
            owned: dict[str, list[UserEvent]] = defaultdict(list)
            for user in users:
                logins = snapshot.logins(user)
                for event in self._remembered(events[user]):
                    account = in_force(logins, event.timestamp) if logins else ""
                    owned[account or user].append(event)
            if owned.keys() <= snapshot.stored.keys():
                return snapshot, owned
            wanted = list({*users, *owned})

    def _snapshot(self, users: list[str], bodies: bool = True) -> Snapshot:
        """Read rows, and catch up with whatever was published before the epoch that they came with."""
        snapshot = self.online.snapshot(users, bodies=bodies)
        if snapshot.epoch != self._epoch:
            with self._catching_up:
                self._tombstones.reload()
                try:
                    self.models.refresh()
                except SlatewiseError as error:
                    logger.warning("going on with the models in use: %s", error)
                self._epoch = snapshot.epoch
        return snapshot

    def _store(
        self,
        snapshot: Snapshot,
        rows: dict[str, UserRow],
        encoded: dict[str, list[ClickContext]],
        dirty: dict[str, bool],
    ) -> list[str]:
        deployment, predictors = self.models.current
        encode_rows(rows, encoded, deployment, predictors)
        if snapshot.header.get("encoding", "") not in ("", repr(deployment)):
            self.online.update_header(encoding="")  # the last pass no longer vouches for every row
        return self.online.write(snapshot, rows, dirty)

    def _all_encoded(self) -> bool:
        header = self.online.snapshot().header
        return header.get("encoding") == header.get("encoded") == repr(self.models.deployment)
