"""A user's row, and its bytes as Feast 0.69 stores them: a protobuf `Value` for each feature."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import msgspec

from slatewise import records
from slatewise.errors import SlatewiseError
from slatewise.logins import Login
from slatewise.slate import ClickContext, Slate
from slatewise.state import PastAction, UserState

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

PROJECT = "slatewise"
_BYTES, _STRING, _JSON = b"\x0a", b"\x12", b"\x82\x02"  # the protobuf tags of three kinds of `Value`

# The view and name of each cell of a row.
FEATURES = (
    ("recent_lists", "lists"),
    ("recent_lists", "waiting"),
    ("display_contexts", "clicks"),
    ("interest_vectors", "vectors"),
    ("interest_vectors", "model_version"),
    ("user_attributes", "attributes"),
    ("user_attributes", "stamps"),
    ("recent_actions", "actions"),
    ("user_logins", "logins"),
    ("user_logins", "is_account"),
)
_TRUE = b"\x38\x01"  # the `Value` of a boolean
VIEWS = tuple(dict.fromkeys(view for view, _ in FEATURES))
KEY_PREFIX = struct.pack("<III7sI", 1, 2, 7, b"user_id", 2)  # one join key, its name, the type of its value

Cells = Sequence[bytes | None]
NO_CELLS: Cells = (None,) * len(FEATURES)

_encode = msgspec.json.Encoder().encode
_slates = msgspec.json.Decoder(list[Slate]).decode
_clicks = msgspec.json.Decoder(list[ClickContext]).decode
_stamps = msgspec.json.Decoder(dict[str, records.Stamp]).decode
_actions = msgspec.json.Decoder(dict[str, list[PastAction]]).decode
_logins = msgspec.json.Decoder(list[Login]).decode


class StoreUnavailable(SlatewiseError):
    """The online store failed, or did not answer in time."""


@dataclass(slots=True)
class UserRow:
    state: UserState = field(default_factory=UserState)
    vectors: "NDArray[np.float32] | None" = None  # one for each of `state.clicks`
    model_version: str | None = None
    logins: list[Login] = field(default_factory=list)  # of a device, oldest first
    is_account: bool = False

    @property
    def account(self) -> str:
        """Who is logged in on this device, if anyone."""
        return self.logins[-1][1] if self.logins else ""


class Stored(NamedTuple):
    revision: bytes  # random at each write, and empty where there is no row
    cells: Cells


class Write(NamedTuple):
    user_id: str
    before: Stored
    cells: Cells
    queued: bool | None  # put the user in the rebuild queue, take them out, or leave that as it is

    @property
    def deletes(self) -> bool:
        return self.queued is False and not any(self.cells)


class Rows(Protocol):
    """What Redis and SQLite provide. Marks are a few named values that belong to no user."""

    def read(self, user_ids: Sequence[str]) -> tuple[dict[str, str], list[Stored]]:
        """The marks and the rows at one instant."""

    def write(self, fence: str, writes: Sequence[Write]) -> list[str]:
        """Write each row whole unless it or the mark `fence` has changed. Returns the users refused."""

    def mark(self, marks: dict[str, str]) -> None: ...

    def queued(self, after: str, limit: int) -> list[str]:
        """Users in the rebuild queue, in order of id."""

    def queued_count(self) -> int: ...

    def users(self) -> Iterator[str]:
        """Everyone who has a row throughout the scan."""

    def scrub(self) -> None:
        """Drop what the store's own files still hold of deleted rows."""


def entity_key(user_id: str) -> bytes:
    encoded = user_id.encode()
    return KEY_PREFIX + len(encoded).to_bytes(4, "little") + encoded


def to_cells(row: UserRow) -> Cells:
    state = row.state
    return (
        _wrap(_JSON, _encode(state.lists)) if state.lists else None,
        _wrap(_JSON, _encode(state.waiting)) if state.waiting else None,
        _wrap(_JSON, _encode(state.clicks)) if state.clicks else None,
        _wrap(_BYTES, row.vectors.astype("<f4", copy=False).tobytes()) if row.vectors is not None else None,
        _wrap(_STRING, row.model_version.encode()) if row.model_version else None,
        _wrap(_JSON, _encode(records.attributes(state.stamps))) if state.stamps else None,
        _wrap(_JSON, _encode(state.stamps)) if state.stamps else None,
        _wrap(_JSON, _encode(dict(sorted(state.actions.items())))) if state.actions else None,
        _wrap(_JSON, _encode(row.logins)) if row.logins else None,
        _TRUE if row.is_account else None,
    )


def from_cells(cells: Cells) -> UserRow:
    lists, waiting, clicks, vectors, version, _, stamps, actions, _, is_account = cells
    state = UserState(
        _slates(_unwrap(_JSON, lists)) if lists else [],
        _clicks(_unwrap(_JSON, clicks)) if clicks else [],
        _slates(_unwrap(_JSON, waiting)) if waiting else [],
        _stamps(_unwrap(_JSON, stamps)) if stamps else {},
        _actions(_unwrap(_JSON, actions)) if actions else {},
    )
    row = UserRow(state, logins=logins_in(cells), is_account=bool(is_account))
    if vectors and version:
        from numpy import frombuffer  # `status` needs no vectors, and has no time to spare

        row.vectors = frombuffer(bytearray(_unwrap(_BYTES, vectors)), "<f4").reshape(len(state.clicks), -1)
        row.model_version = str(_unwrap(_STRING, version), "utf-8")
    return row


def logins_in(cells: Cells) -> list[Login]:
    *_, logins, _ = cells
    return _logins(_unwrap(_JSON, logins)) if logins else []


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def _wrap(tag: bytes, content: bytes) -> bytes:
    return tag + varint(len(content)) + content


def _unwrap(tag: bytes, cell: bytes) -> memoryview:
    end_of_length = len(tag)
    while cell[end_of_length] > 127:
        end_of_length += 1
    return memoryview(cell)[end_of_length + 1 :]
