"""Compare-and-set on users' rows, so that any process may update any user.

A write is refused if the row changed after it was read, or if a new epoch began in between. Whoever publishes
something that writers must heed (a model, item versions, a tombstone) begins an epoch next, and then repairs
the rows: an earlier write is there to be repaired, and a later writer has seen the new epoch.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING

from msgspec import Struct, msgpack

from feature_repo.online.backend import Backend, Header, Stored, StoreUnavailable, Write
from feature_repo.online.encoding import UserRow, decode, decode_for_request, decode_head, encode, logins_in
from slatewise.errors import check_format
from slatewise.logins import Login
from slatewise.settings import Settings
from slatewise.storage import Storage

if TYPE_CHECKING:
    import polars as pl


FORMAT = 2  # 1 kept users' rows in the layout of Feast's own stores
BATCH = 500  # rows in one call: Redis runs nothing else meanwhile
# A file beside the tables. It names the one store that has all their events, as that store's header does.
GENERATION = "tables/_online-generation"
CHECKPOINT = "tables/_online-checkpoint"  # a count, which the store's header is never behind


class Snapshot(Struct, frozen=True):
    """Some rows and the header, at one instant."""

    header: Header
    stored: dict[str, Stored]
    window: int

    @property
    def epoch(self) -> str:
        return self.header.get("epoch", "")

    def row(self, user_id: str, *, packed: bool = False) -> UserRow:
        """Only its head, and that packed, if the snapshot has no bodies."""
        _, head, body = self.stored[user_id]
        return decode_head(head) if body is None else decode(head, body, self.window, packed=packed)

    def logins(self, user_id: str) -> list[Login]:
        return logins_in(self.stored[user_id].head)


class OnlineStore:
    def __init__(self, backend: Backend, settings: Settings) -> None:
        self._backend, self._storage, self._generation = backend, Storage(settings), ""
        self._window = settings.window
        self.users, self.scrub = backend.users, backend.scrub
        self.dirty, self.dirty_count = backend.dirty, backend.dirty_count
        self.view_changes, self.trim_view = backend.view_changes, backend.trim_view
        self.read_view, self.write_view, self.drop_view = (
            backend.read_view,
            backend.write_view,
            backend.drop_view,
        )

    def read(self, user_ids: Sequence[str]) -> list[UserRow]:
        """One round trip. A stranger's row is empty."""
        snapshot = self.snapshot(user_ids)
        return [snapshot.row(user_id) for user_id in user_ids]

    def read_owner(self, user_id: str) -> UserRow:
        """The row of the account that is logged in on a device, or else the id's own."""
        owner, snapshot = self._owner(user_id)
        return snapshot.row(owner)

    def read_for_request(self, user_id: str) -> tuple[UserRow, bool]:
        """As `read_owner` with the clicks packed, and whether the store is lost, as `lost` last learned."""
        owner, snapshot = self._owner(user_id)
        _, head, body = snapshot.stored[owner]
        return decode_for_request(head, body or b"", self._window), self._is_lost(snapshot.header)

    def _owner(self, user_id: str) -> tuple[str, Snapshot]:
        """One round trip, or two for a device that someone is logged in on."""
        snapshot = self.snapshot([user_id])
        if (logins := snapshot.logins(user_id)) and logins[-1][1]:
            snapshot = self.snapshot([user_id := logins[-1][1]])
        return user_id, snapshot

    def changes(self, view: str, schema: pl.Schema, cursor: int = 0) -> tuple[pl.DataFrame, int]:
        """The rows of a view that Feast has changed since the cursor, and the cursor for the next call."""
        import polars as pl
        import pyarrow as pa  # it makes list columns ten times as fast

        tables = [schema.to_frame().to_arrow()]
        while True:
            values, cursor = self._backend.view_changes(view, cursor, 4 * BATCH)
            if not values:
                return pl.DataFrame(pa.concat_tables(tables)), cursor
            tables.append(pa.Table.from_pylist(list(map(msgpack.decode, values)), tables[0].schema))

    def snapshot(self, user_ids: Sequence[str] = (), *, bodies: bool = True) -> Snapshot:
        header, stored = self._backend.read(user_ids, bodies)
        check_format("the online store", int(header.get("format", FORMAT)), FORMAT)
        return Snapshot(header, dict(zip(user_ids, stored, strict=True)), self._window)

    def write(self, snapshot: Snapshot, rows: dict[str, UserRow], dirty: dict[str, bool]) -> list[str]:
        """Replace rows of the snapshot, and mark users as dirty or clean. Returns the users refused."""
        if "format" not in snapshot.header:
            self.update_header()
        stored = snapshot.stored
        writes = [
            Write(user, stored[user].revision, *encode(row), dirty.get(user)) for user, row in rows.items()
        ]
        return self._backend.write(snapshot.epoch, writes) if writes else []

    def mark_dirty(self, user_ids: Iterable[str]) -> None:
        """Have users rebuilt. Their revisions change, so a rebuild that has already read the log fails."""
        for batch in batches(user_ids):
            self.update_header()
            self._backend.mark_dirty(batch)

    def update_header(self, **values: str) -> None:
        header = self.snapshot().header  # refuses a later format, which must not be overwritten
        if "format" not in header:
            self._first_write()
        if values or "format" not in header:
            self._backend.update_header({"format": str(FORMAT)} | values, {})

    def new_epoch(self, **values: str) -> None:
        """Refuse every write that is based on an earlier read."""
        self.update_header(epoch=_token(), **values)

    def materialized_at(self) -> int:
        """The timestamp of the item rows that our last materialization had Feast write."""
        return int(self.snapshot().header.get("materialized_at", 0))

    def lost(self) -> bool:
        """Whether the store lacks events that the tables have: it was emptied, or another has been in use."""
        self._generation = (self._storage.get(GENERATION) or b"").decode()
        return self._is_lost(self.snapshot().header)

    def checkpoint(self) -> None:
        """Abandon a store that has gone back to before the last call, as Redis does from an old snapshot."""
        self.update_header()
        last, found = int(self._storage.get(CHECKPOINT) or 0), self.snapshot().header.get("checkpoint", "")
        if int(found or 0) < last:
            self.abandon()
        if self._backend.update_header({"checkpoint": str(last + 1)}, {"checkpoint": found}):
            self._storage.put(CHECKPOINT, b"%d" % (last + 1))

    def abandon(self) -> None:
        """Have whichever store is in use count as lost."""
        self._storage.put(GENERATION, _token().encode())

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """The caller writes every row again. The store is then whole, unless it was emptied meanwhile."""
        self.new_epoch(recovery=(generation := _token()), encoded="")
        yield
        if not self._backend.update_header({"generation": generation}, {"recovery": generation}):
            raise StoreUnavailable("the online store was emptied while it was being rebuilt")
        self._storage.put(GENERATION, generation.encode())

    def _first_write(self) -> None:
        self._backend.update_header({"home": self._storage.root}, {})  # for whoever looks at a shared Redis
        if self._storage.get(GENERATION) is None:  # a new home: this store has missed nothing
            self._backend.update_header({"generation": _token()}, {"generation": ""})
            self._storage.put(GENERATION, self.snapshot().header.get("generation", "emptied").encode())
        elif self.lost():
            self.abandon()  # the store that was in use misses this write

    def _is_lost(self, header: Header) -> bool:
        return self._generation not in ("", header.get("generation"))


def batches[T](values: Iterable[T], size: int = BATCH) -> Iterator[list[T]]:
    remaining = iter(values)
    return iter(lambda: list(islice(remaining, size)), [])


def _token() -> str:
    return os.urandom(8).hex()
