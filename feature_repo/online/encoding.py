"""A user's row, and the two values that hold it: MessagePack arrays with no field names, compressed.

An event changes one list and a click or two, so the others can stay packed from the read to the write. Each
is packed on its own, as bytes, since MessagePack cannot pass over an array without reading every element.
A struct's fields are stored in their order, so a change to `Slate`, `ClickContext` or `UserState` is a change
of the store's format.
"""

from collections import UserDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from types import GenericAlias
from typing import TYPE_CHECKING, Any, cast

from cramjam import lz4
from msgspec import Struct, json, msgpack
from msgspec.structs import astuple, fields, replace

from feature_repo.online.seal import Seal, seal
from slatewise import state as limits
from slatewise.events import Fields
from slatewise.logins import Login
from slatewise.slate import ClickContext, Slate
from slatewise.state import UserState
from slatewise.trail import Trail, Trails

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(slots=True)
class UserRow:
    state: UserState = field(default_factory=UserState)
    vectors: NDArray[np.float32] | None = None  # one for each of `state.clicks`
    model_version: str | None = None
    logins: list[Login] = field(default_factory=list)  # of a device, oldest first
    is_account: bool = False
    seal: Seal | None = None  # given if this is only the head of a row

    @property
    def account(self) -> str:
        """Who is logged in on this device, if anyone."""
        return self.logins[-1][1] if self.logins else ""


class _Value(Struct, array_like=True, gc=False):
    """A head or a body. The state is packed apart, so that the logins can be read without it."""

    logins: list[Login]
    is_account: bool
    seal: Seal | None
    model_version: str | None
    vectors: memoryview  # little-endian float32
    state: memoryview  # an LZ4 block


class _Logins(Struct, array_like=True, gc=False):
    """Reads the first field of a `_Value`, and skips the others."""

    logins: list[Login]


class _PackedList(Struct, array_like=True, frozen=True, eq=False, gc=False):
    """Stands for a Slate, most of whose cost is in making its items' ids."""

    impression_id: str
    timestamp: int
    rest: bytes

    def unpacked(self) -> Slate:
        return Slate(self.impression_id, self.timestamp, *_unpack_rest(self.rest))


class _First(Struct, array_like=True, gc=False):
    """Reads the first of a list of fields, and skips the others."""

    fields: dict[str, Any] | None = None


class _PackedClick(Struct, array_like=True, frozen=True, eq=False, gc=False):
    """Stands for a ClickContext. Only encoding and explaining read its neighbours."""

    timestamp: int
    impression_id: str
    item_id: str
    position: int
    shown_at: int
    neighbours: bytes  # their ids, and their positions
    fields: bytes | None

    @property
    def context(self) -> list[str]:
        return _unpack(self.neighbours)[0]  # type: ignore[no-any-return]

    @property
    def context_positions(self) -> list[int]:
        return _unpack(self.neighbours)[1]  # type: ignore[no-any-return]

    @property
    def item_fields(self) -> list[Fields] | None:
        return _unpack(self.fields) if self.fields else None

    @property
    def clicked_fields(self) -> Fields | None:
        return _unpack_first(self.fields).fields if self.fields else None

    def unpacked(self) -> ClickContext:
        values: list[Any] = [*astuple(self)[:-2], *_unpack(self.neighbours), self.item_fields]
        return ClickContext(*values)


class _Lazy(UserDict[str, Trail]):
    def __init__(self, make: Callable[[], Trails]) -> None:
        self._make = make

    @cached_property
    def data(self) -> Trails:  # type: ignore[override]
        return self._make()


def _array_of(struct: type[Struct], part: slice = slice(None), **other_types: Any) -> Any:
    return GenericAlias(tuple, tuple(other_types.get(one.name, one.type) for one in fields(struct)[part]))


_REST = slice(2, -2)  # of a Slate's fields: a state has no use for the last two
_STATE = _array_of(UserState, lists=list[_PackedList], clicks=list[_PackedClick], waiting=list[_PackedList])
_pack, _unpack = msgpack.Encoder().encode, msgpack.Decoder().decode
_unpack_value, _unpack_state = msgpack.Decoder(_Value).decode, msgpack.Decoder(_STATE).decode
_unpack_rest = msgpack.Decoder(_array_of(Slate, _REST)).decode
_unpack_first, _unpack_logins = msgpack.Decoder(_First).decode, msgpack.Decoder(_Logins).decode


def encode(row: UserRow) -> tuple[bytes, bytes | None]:
    """The head, and the body unless that stays as it is. Each is empty if it would hold nothing."""
    if row.seal:
        return _encode(row), None
    head = UserRow(logins=row.logins, is_account=row.is_account)
    if row.state == head.state:
        return _encode(head) if row.logins or row.is_account else b"", b""
    head.seal = seal(row.state)
    return _encode(head), _encode(UserRow(row.state, row.vectors, row.model_version))


def decode(head: bytes, body: bytes, window: int, *, packed: bool = False) -> UserRow:
    """With `packed`, lists and clicks are stand-ins, which equal only themselves. Only clicks read alike."""
    row = _joined(head, body)
    row.state.trim(window)
    if not packed:
        _unpacked(row.state)
    return row


def decode_for_request(head: bytes, body: bytes, window: int) -> UserRow:
    """The clicks stay packed. What the head pushes out is put into the trails only if those are read."""
    state = (row := _joined(head, body)).state
    state.lists = [slate.unpacked() for slate in state.lists[-limits.MAX_LISTS :]]
    state.waiting = [slate.unpacked() for slate in state.waiting]
    del state.clicks[: -limits.MAX_CLICKS]
    state.trails = cast(Trails, _Lazy(lambda: decode(head, body, window, packed=True).state.trails))
    return row


def decode_head(head: bytes) -> UserRow:
    """Packed."""
    row = _decode(head)
    row.seal = row.seal or Seal()
    return row


def _joined(head: bytes, body: bytes) -> UserRow:
    row, later = _decode(body), _decode(head)
    if later.state.clicks and not row.state.clicks:
        row.vectors, row.model_version = later.vectors, later.model_version
    elif later.state.clicks:
        if row.vectors is None or later.vectors is None or row.model_version != later.model_version:
            row.vectors = row.model_version = None
        else:
            from numpy import concatenate

            row.vectors = concatenate([row.vectors, later.vectors])[-limits.MAX_CLICKS :]
    row.state.extend(later.state)
    row.logins, row.is_account = later.logins, later.is_account
    return row


def _encode(row: UserRow) -> bytes:
    lists, clicks, waiting, *rest = astuple(row.state)
    try:
        state = _pack((_packed_lists(lists), _packed_clicks(clicks), _packed_lists(waiting), *rest))
    except OverflowError:  # a field holds an integer of more than 64 bits
        state = json.encode(_unpacked(replace(row.state)))
    vectors = b"" if row.vectors is None else row.vectors.astype("<f4", copy=False).tobytes()
    block = memoryview(lz4.compress_block(state))
    return _pack(_Value(row.logins, row.is_account, row.seal, row.model_version, memoryview(vectors), block))


def _decode(value: bytes) -> UserRow:
    if not value:
        return UserRow()
    parts = _unpack_value(value)
    content = memoryview(lz4.decompress_block(parts.state))
    if content[0] == ord("{"):
        state = json.decode(content, type=UserState)
    else:
        state = UserState(*_unpack_state(content))
    row = UserRow(state, None, parts.model_version, parts.logins, parts.is_account, parts.seal)
    if parts.vectors:
        from numpy import frombuffer  # `status` needs no vectors, and has no time to spare

        row.vectors = frombuffer(bytearray(parts.vectors), "<f4").reshape(len(state.clicks), -1)
    return row


def _packed_lists(slates: list[Slate]) -> list[object]:
    return [
        (one.impression_id, one.timestamp, _pack(astuple(one)[_REST])) if type(one) is Slate else one
        for one in slates
    ]


def _packed_clicks(clicks: list[ClickContext]) -> list[object]:
    return [_packed_click(*astuple(one)) if type(one) is ClickContext else one for one in clicks]


def _packed_click(*values: Any) -> tuple[object, ...]:
    *plain, context, positions, item_fields = values
    return *plain, _pack((context, positions)), _pack(item_fields) if item_fields else None


def _unpacked(state: UserState) -> UserState:
    state.lists, state.waiting = ([one.unpacked() for one in some] for some in (state.lists, state.waiting))
    state.clicks = [click.unpacked() for click in state.clicks]
    return state


def logins_in(head: bytes) -> list[Login]:
    return _unpack_logins(head).logins if head else []
