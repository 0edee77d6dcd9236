"""Events after validation: ids are text, times are microseconds, positions count from 1."""

from msgspec import Struct

Value = str | bool | int | float | list[str | int | float] | None
Fields = dict[str, Value]

MAX_ITEMS = 1000
MAX_CANDIDATES = 5000
CLICK = "click"
QUERY = "query"  # the request's field that holds what the user searched for
DISPLAY = ""  # stands among the names of actions where displays are counted too
UNNAMED_CLICK = "click naming no list"  # and this for those clicks; no action's own name has a space


class _Event(Struct, frozen=True, omit_defaults=True, tag_field="type", gc=False):
    pass


class Impression(_Event, frozen=True, tag="impression"):
    """One message about a displayed list. `items` are distinct and in display order."""

    user_id: str
    impression_id: str
    timestamp: int
    items: list[str]
    positions: list[int]
    item_fields: list[Fields] | None = None
    fields: Fields = {}
    surface: str = ""
    model_version: str | None = None
    ranks: list[int] | None = None  # each item's place in the order that reached the ranker; 0 if not given
    ordered: bool = True


class Click(_Event, frozen=True, tag="click"):
    user_id: str
    impression_id: str
    timestamp: int
    item_id: str
    revenue: float = 0.0


class Action(_Event, frozen=True, tag="action"):
    """Anything else that a user does with an item. A click that names no list is the action `click`."""

    user_id: str
    action: str
    timestamp: int
    item_id: str
    impression_id: str = ""
    revenue: float = 0.0
    event_id: str = ""


class Identify(_Event, frozen=True, tag="identify"):
    """A login: the device `anonymous_id` is used by the account `user_id`."""

    user_id: str
    anonymous_id: str
    timestamp: int


class Answer(_Event, frozen=True, tag="answer"):
    """The server's record of one request and of what it randomised.

    `candidates` are in their incoming order. If the items were `retrieved` from the catalogue, they are the
    sample of it that each item was compared with.
    """

    user_id: str
    impression_id: str
    timestamp: int
    candidates: list[str]
    candidate_fields: list[Fields] | None = None
    fields: Fields = {}
    surface: str = ""
    model_version: str | None = None
    ordered: bool = True
    retrieved: bool = False
    top: list[str] = []  # the first items, as returned
    swap_chance: float = 0.0  # the probability that this answer would have a swap
    swapped: tuple[int, int] | None = None  # the two slots whose items changed places, counted from 1
    explored: dict[str, float] = {}  # the little-shown items that got a slot, each with its probability
    pinned: list[str] = []  # the returned items whose slot was fixed
    boosted: dict[str, float] = {}  # the other returned items that were boosted, each with its factor


class Record(_Event, frozen=True, kw_only=True):
    """New values for some attributes; None deletes one.

    A record that came without a time carries its arrival as `timestamp`, and its place in the file or
    partition as `sequence`, which orders those that arrived together.
    """

    timestamp: int
    fields: Fields = {}
    sequence: int | None = None


class ItemRecord(Record, frozen=True, tag="item"):
    item_id: str
    available: bool | None = None


class UserRecord(Record, frozen=True, tag="user"):
    user_id: str


Activity = Impression | Click
UserEvent = Impression | Click | Action | Identify | Answer | UserRecord
Event = UserEvent | ItemRecord
