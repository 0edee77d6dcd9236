"""Compare-and-set on users' rows, so that any process may update any user.

A write is refused if the row changed after it was read, or if the store was fenced in between. Whoever
publishes something that writers must heed (a model, item versions, a tombstone) fences next, and then
repairs the rows: an earlier write is there to be repaired, and a later writer has seen the new fence.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from feature_repo.online.layout import Rows, Stored, UserRow, Write, from_cells, logins_in, to_cells
from slatewise.errors import check_format
from slatewise.logins import Login

FORMAT = 2  # 1 had no actions or logins
BATCH = 500  # users in one call: Redis runs nothing else meanwhile


@dataclass(frozen=True)
class Snapshot:
    marks: dict[str, str]
    stored: dict[str, Stored]

    @property
    def fence(self) -> str:
        return self.marks.get("fence", "")

    def row(self, user_id: str) -> UserRow:
        return from_cells(self.stored[user_id].cells)

    def logins(self, user_id: str) -> list[Login]:
        return logins_in(self.stored[user_id].cells)


class OnlineStore:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.users, self.dirty, self.scrub = rows.users, rows.queued, rows.scrub

    def read(self, user_ids: Sequence[str]) -> list[UserRow]:
        """One round trip. A stranger's row is empty."""
        snapshot = self.snapshot(user_ids)
        return [snapshot.row(user_id) for user_id in user_ids]

    def read_owner(self, user_id: str) -> UserRow:
        """The row of the account that is logged in on a device, or else the id's own in one round trip."""
        [row] = self.read([user_id])
        return self.read([row.account])[0] if row.account else row

    def dirty_count(self) -> int:
        """How many users wait to be rebuilt from the log."""
        return self._rows.queued_count()

    def snapshot(self, user_ids: Sequence[str] = ()) -> Snapshot:
        marks, stored = self._rows.read(user_ids)
        check_format("the online store", int(marks.get("format", FORMAT)), FORMAT)
        return Snapshot(marks, dict(zip(user_ids, stored, strict=True)))

    def write(self, snapshot: Snapshot, rows: dict[str, UserRow], queued: dict[str, bool]) -> list[str]:
        """Replace rows of the snapshot, and put users in or out of the queue. Returns the users refused."""
        stored = snapshot.stored
        return self._write(
            snapshot,
            [Write(user, stored[user], to_cells(row), queued.get(user)) for user, row in rows.items()],
        )

    def mark_dirty(self, user_ids: Iterable[str]) -> None:
        """Have users rebuilt. Their revisions change, so a rebuild that has already read the log fails."""
        for batch in batches(user_ids):
            while batch:
                snapshot = self.snapshot(batch)
                writes = [Write(user, stored, stored.cells, True) for user, stored in snapshot.stored.items()]
                batch = self._write(snapshot, writes)

    def mark(self, **marks: str) -> None:
        self.snapshot()  # refuses a later format, which must not be overwritten
        self._rows.mark({"format": str(FORMAT)} | marks)

    def new_epoch(self, **marks: str) -> None:
        """Refuse every write that is based on an earlier read."""
        self.mark(fence=os.urandom(8).hex(), **marks)

    def _write(self, snapshot: Snapshot, writes: list[Write]) -> list[str]:
        if snapshot.marks.get("format") != str(FORMAT):
            self.mark()
        return self._rows.write(snapshot.fence, writes) if writes else []


def batches(user_ids: Iterable[str]) -> Iterator[list[str]]:
    remaining = iter(user_ids)
    return iter(lambda: list(islice(remaining, BATCH)), [])
