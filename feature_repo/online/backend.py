"""What the online store asks of Redis and SQLite. Each method is atomic, and treats values as plain bytes."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from feature_repo.offline.buckets import bucket
from slatewise import clock
from slatewise.errors import SlatewiseError

REVISION_BYTES = 16

Header = dict[str, str]  # a few named values that belong to no user


class StoreUnavailable(SlatewiseError):
    """The online store failed, or did not answer in time."""


class Stored(NamedTuple):
    revision: bytes  # new at each write, and empty where there is no row
    head: bytes  # empty only if the body is too
    body: bytes | None  # None if it was not asked for

    @property
    def timestamp(self) -> int:
        return int.from_bytes(self.revision[:8], "big")


class Write(NamedTuple):
    user_id: str
    revision: bytes  # as it was read
    head: bytes
    body: bytes | None  # None leaves it as it is
    dirty: bool | None  # put the user in the dirty set, take them out, or leave that as it is

    @property
    def deletes(self) -> bool:
        return self.dirty is False and not self.head


class ViewRow(NamedTuple):
    """A row that Feast materialized."""

    key: bytes
    timestamp: int
    value: bytes


class Backend(Protocol):
    def read(self, user_ids: Sequence[str], bodies: bool) -> tuple[Header, list[Stored]]: ...

    def write(self, epoch: str, writes: Sequence[Write]) -> list[str]:
        """Write each row unless its revision or the epoch has changed. Returns the users refused."""

    def update_header(self, values: Header, only_if: Header) -> bool:
        """Returns whether the header had the values `only_if`, where a missing one is empty."""

    def mark_dirty(self, user_ids: Sequence[str]) -> None:
        """Add users to the dirty set, and give their rows a new revision."""

    def dirty(self, after: str, limit: int) -> list[str]:
        """The users whose `position` is after the given one, in that order."""

    def dirty_count(self) -> int: ...

    def users(self) -> Iterator[str]:
        """Everyone who has a row throughout the scan."""

    def read_view(self, view: str, keys: Sequence[bytes]) -> list[ViewRow | None]: ...

    def write_view(self, view: str, rows: Sequence[ViewRow]) -> None:
        """Write each row unless the stored one is later. One whose value changes gets a new sequence number.

        Those numbers rise, and start from the clock so that they still do after a loss of the store.
        """

    def view_changes(self, view: str, after: int, limit: int) -> tuple[list[bytes], int]:
        """The values next in sequence, and the last one's number."""

    def trim_view(self, view: str, until: int) -> None:
        """Delete the rows up to that number in the sequence."""

    def drop_view(self, view: str) -> None: ...

    def scrub(self) -> None:
        """Drop what the store's own files still hold of deleted rows."""


def position(user_id: str) -> str:
    """A user's entry in the dirty set. It sorts as the tables do, so that a rebuild reads few files."""
    return f"{bucket(user_id):04x}{user_id}"


def user_at(entry: str) -> str:
    return entry[4:]


def new_revision() -> bytes:
    return clock.now().to_bytes(8, "big") + os.urandom(REVISION_BYTES - 8)
