"""What is kept of forgotten users, so that their events are dropped if they come again."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec
from msgspec.structs import replace

from feature_repo.offline.folders import open_offline
from slatewise import clock
from slatewise.events import Event, Identify, ItemRecord, UserEvent, UserRecord
from slatewise.locks import lock
from slatewise.logins import in_force
from slatewise.settings import Settings
from slatewise.slate import canonical

NEVER = -1
ANY_VALUE = "*"  # among the digests of a user whose values are not known


class Tombstone(msgspec.Struct, frozen=True):
    written: int = 0
    until: int = NEVER  # events stamped up to this time are dropped
    records: frozenset[str] = frozenset()  # digests of their attributes' values, which may come again undated
    # Of a device that a forgotten account used: the time of each login, and the `until` of its account.
    logins: tuple[tuple[int, int], ...] = ()

    def covers(self, timestamp: int) -> bool:
        return timestamp <= self.until or bool(self.logins and timestamp <= in_force(self.logins, timestamp))

    def spans(self) -> Iterator[tuple[int, int]]:
        """The first and last time of each period that `logins` covers."""
        for at, (since, until) in enumerate(self.logins):
            following = self.logins[at + 1][0] - 1 if at + 1 < len(self.logins) else until
            yield since if at else 0, min(until, following)


_NONE = Tombstone()


class Tombstones:
    """By the SHA-256 of the user id."""

    def __init__(self, settings: Settings) -> None:
        self._offline = open_offline(settings)
        self.by_hash: dict[str, Tombstone] = {}
        self.reload()

    def reload(self) -> None:
        self.by_hash = self._offline.read("forgotten.json", dict[str, Tombstone], self.by_hash)

    def of(self, user_id: str) -> Tombstone:
        return self.by_hash.get(_hash(user_id.encode(errors="replace")), _NONE)

    def covers(self, event: Event) -> bool:
        """A forgotten account's login is not covered until its device's tombstone has it."""
        if not self.by_hash or isinstance(event, ItemRecord):
            return False
        if isinstance(event, Identify):
            return self.erases(event) and not self.lacks(event)
        tombstone = self.of(event.user_id)
        if tombstone is _NONE:
            return False
        if isinstance(event, UserRecord) and event.sequence is not None:
            values = _digests(event)
            if tombstone.records & {ANY_VALUE, *values} or (not values and tombstone.until != NEVER):
                return True
        return tombstone.covers(event.timestamp)

    def erases(self, login: Identify) -> bool:
        return login.timestamp <= max(self.of(login.user_id).until, self.of(login.anonymous_id).until)

    def lacks(self, login: Identify) -> bool:
        """Whether a login may change what is to be erased on its device."""
        device, account = self.of(login.anonymous_id), self.of(login.user_id)
        if login.timestamp <= device.until or login.timestamp in dict(device.logins):
            return False
        if not device.logins:
            return account.until != NEVER
        return login.timestamp <= max(account.until, *(until for _, until in device.logins))

    def add(self, user_id: str, logged: Iterable[UserEvent]) -> None:
        """Cover everything up to now, and the logged events, which may be stamped a little ahead."""
        until, records = clock.now(), []
        for event in logged:
            until = max(until, event.timestamp)
            if isinstance(event, UserRecord):
                records.append(event)
        with self.changing():
            old = self.of(user_id)
            self.put(user_id, replace(old, until=max(until, old.until)), records)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """What is `put` in here is durable on leaving."""
        with lock(self._offline.settings, "forget"):
            self.reload()
            before = self.by_hash
            try:
                yield
                if self.by_hash is not before:
                    self._offline.write("forgotten.json", self.by_hash)
            except BaseException:
                self.by_hash = before
                raise

    def put(self, user_id: str, tombstone: Tombstone, records: Iterable[UserEvent]) -> None:
        digests = tombstone.records.union(*map(_digests, records))
        tombstone = replace(tombstone, written=max(clock.now(), self.last_written() + 1), records=digests)
        self.by_hash = self.by_hash | {_hash(user_id.encode()): tombstone}

    def last_written(self) -> int:
        return max((tombstone.written for tombstone in self.by_hash.values()), default=0)


def _digests(event: UserEvent) -> set[str]:
    """One for each value of a user's record, whatever its field is called and whether a file quotes it."""
    values = event.fields.values() if isinstance(event, UserRecord) else ()
    texts = {str(value).removesuffix(".0").lower() for value in values if value is not None}
    return {_hash(canonical([event.user_id, text])) for text in texts}


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
