"""A user's row, and the one value that holds it: MessagePack arrays, with no field names.

A struct's fields are stored in their order, so a change to `Slate`, `ClickContext` or `UserState` is a change
of the store's format.
"""

from dataclasses import dataclass, field
from itertools import starmap
from types import GenericAlias
from typing import TYPE_CHECKING, Any

from msgspec import Struct, json, msgpack
from msgspec.structs import astuple, fields

from slatewise.logins import Login
from slatewise.slate import ClickContext, Slate
from slatewise.state import UserState

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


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


class _Value(Struct, array_like=True, gc=False):
    """The state is packed apart, so that the logins can be read without it."""

    logins: list[Login]
    is_account: bool
    model_version: str | None
    vectors: memoryview  # little-endian float32
    state: memoryview


def _array_of(struct: type[Struct], **other_types: Any) -> Any:
    return GenericAlias(tuple, tuple(other_types.get(one.name, one.type) for one in fields(struct)))


_SLATES, _CLICKS = (GenericAlias(list, _array_of(struct)) for struct in (Slate, ClickContext))
_STATE = _array_of(UserState, lists=_SLATES, clicks=_CLICKS, waiting=_SLATES)
_pack = msgpack.Encoder().encode
_unpack_value, _unpack_state = msgpack.Decoder(_Value).decode, msgpack.Decoder(_STATE).decode


def encode(row: UserRow) -> bytes:
    """Empty for a row that holds nothing."""
    if row.state == UserState() and not (row.logins or row.is_account):
        return b""
    lists, clicks, waiting, *rest = astuple(row.state)
    arrays = *(list(map(astuple, structs)) for structs in (lists, clicks, waiting)), *rest
    try:
        state = _pack(arrays)
    except OverflowError:  # a field holds an integer of more than 64 bits
        state = json.encode(arrays)
    vectors = b"" if row.vectors is None else row.vectors.astype("<f4", copy=False).tobytes()
    return _pack(
        _Value(row.logins, row.is_account, row.model_version, memoryview(vectors), memoryview(state))
    )


def decode(value: bytes) -> UserRow:
    if not value:
        return UserRow()
    parts = _unpack_value(value)
    is_json = parts.state[0] == ord("[")
    lists, clicks, waiting, *rest = (
        json.decode(parts.state, type=_STATE) if is_json else _unpack_state(parts.state)
    )
    state = UserState(
        list(starmap(Slate, lists)), list(starmap(ClickContext, clicks)), list(starmap(Slate, waiting)), *rest
    )
    row = UserRow(state, None, parts.model_version, parts.logins, parts.is_account)
    if parts.vectors:
        from numpy import frombuffer  # `status` needs no vectors, and has no time to spare

        row.vectors = frombuffer(bytearray(parts.vectors), "<f4").reshape(len(clicks), -1)
    return row


def logins_in(value: bytes) -> list[Login]:
    return _unpack_value(value).logins if value else []
