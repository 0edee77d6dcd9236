"""The ranking API: its request and its response. The server and the client share them."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from slatewise import clock
from slatewise.errors import InvalidEvent, UsageError
from slatewise.events import MAX_CANDIDATES, Fields
from slatewise.messages import Id, Slot, encode, name_field, to_ids
from slatewise.objective import Objective

MODEL_NAME = "slatewise"
RANK_PATH = f"/predictions/{MODEL_NAME}"
PROBE_HEADER = "x-slatewise-probe"  # marks a health check, which is neither counted nor recorded
MAX_EXCLUDED = 50_000
MAX_FILTERS = 50
MAX_QUERY = 2000
MAX_RULES = 20  # of each kind but pins
MAX_PINS = 100
MAX_REQUEST_BYTES = 5_000_000
MAX_SEEDS = 100
DEFAULT_K = 10

Scalar = str | bool | int | float
Values = Scalar | Annotated[list[Scalar], Meta(max_length=MAX_CANDIDATES)]
Share = Annotated[float, Meta(ge=0, le=0.5)]
Period = Annotated[str, Meta(extra_json_schema={"pattern": clock.PERIOD})]


class InvalidRequest(UsageError):
    """A request is refused. The message is the reason, and names the field."""


class Candidate(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """An item to rank, with the fields it would be shown with and what a click on it is worth."""

    item_id: Id
    fields: Fields | None = None
    bid: Annotated[float, Meta(ge=0, le=1e30)] | None = None


Candidates = Iterable[str | int | Candidate | Mapping[str, Any]]


class Range(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The numbers or dates from `min` to `max`, both included, and none of the values in `not`."""

    min: float | str | None = None
    max: float | str | None = None
    not_: Values | None = field(default=None, name="not")

    def __post_init__(self) -> None:
        if isinstance(self.min, str) or isinstance(self.max, str):
            for end in self.min, self.max:
                clock.parse_span("now" if end is None else end, 0)


Filter = dict[str, Values | Range]
Hide = dict[str, Period]
LimitPer = dict[str, Slot]
Pin = dict[str, Slot]


class Boost(Struct, forbid_unknown_fields=True):
    """The score of the items that meet `filter` counts `by` times in the order."""

    filter: Annotated[Filter, Meta(max_length=MAX_FILTERS)]
    by: Annotated[float, Meta(ge=0, le=1e9)]


# A misspelt `filter` or `items` would otherwise get a plausible answer to another question.
class RankKeys(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The keys of a request that its surface may give defaults for."""

    fields: Fields | None = None
    query: Annotated[str, Meta(max_length=MAX_QUERY)] | None = None
    k: Slot | None = None
    filter: Annotated[Filter, Meta(max_length=MAX_FILTERS)] | None = None
    exclude: Annotated[list[str | int], Meta(max_length=MAX_EXCLUDED)] | None = None
    explain: bool | None = None
    explore: Share | None = None
    ordered: bool | None = None
    objective: Objective | None = None
    hide: Annotated[Hide, Meta(max_length=MAX_RULES)] | None = None
    limit_per: Annotated[LimitPer, Meta(max_length=MAX_RULES)] | None = None
    pin: Annotated[Pin, Meta(max_length=MAX_PINS)] | None = None
    boost: Annotated[list[Boost], Meta(max_length=MAX_RULES)] | None = None
    similar_to: Annotated[list[str | int], Meta(max_length=MAX_SEEDS)] | str | int | None = None

    def __post_init__(self) -> None:
        for name, period in self.hide.items() if self.hide else ():
            try:
                clock.parse_period(period)
            except ValueError as error:
                raise ValueError(f"hide.{name[:100]}: {error}") from None
        if self.pin and len(set(self.pin.values())) < len(self.pin):
            raise ValueError("pin: two items have the same slot")


class RankRequest(RankKeys, frozen=True):
    """Rank `items` for a user or, without them, find `k` in the catalogue."""

    user_id: Id | None = None
    items: Annotated[list[str | int | Candidate], Meta(max_length=MAX_CANDIDATES)] | None = None
    surface: str | None = None


class Reason(Struct):
    """A past click, its share of IMM's attention, and the neighbours that it was chosen over."""

    item_id: str
    impression_id: str
    timestamp: str
    position: int
    weight: float
    chosen_over: list[str]


class Factor(Struct):
    """A field, a kind of action or the clicks' contexts, and the signed change that it made to a score."""

    kind: str
    name: str
    effect: float


class AppliedRule(Struct):
    """What `pin`, `boost`, `limit_per` or a search's `query` did to an item's place."""

    rule: str
    reason: str


class RankedItem(Struct, omit_defaults=True, gc=False):
    """`score` is the objective's value, from each goal's probability and the expected `revenue` in slot 1."""

    item_id: str
    score: float
    explored: bool = False
    explanation: list[Reason] | None = None
    goals: dict[str, float] = {}
    revenue: float | None = None
    factors: list[Factor] | None = None
    rules: list[AppliedRule] | None = None


class RankResponse(Struct, omit_defaults=True):
    """Items best first. Log what is displayed under this `impression_id` and `model_version`."""

    impression_id: str
    model_version: str | None
    items: list[RankedItem]
    degraded: bool = False
    calibrated: bool = True  # False if the model learned from actions, so that `goals` are no probabilities


class Refusal(Struct):
    """The body of an error, in the shape of TorchServe's own."""

    code: int
    type: str
    message: str


_decode = msgspec.json.Decoder(RankRequest).decode


def encode_request(user_id: Id | None, items: Candidates | None, keys: Mapping[str, Any]) -> bytes:
    """A request's JSON, from a Python caller's arguments. Whoever parses it finds what is wrong."""
    request = {"user_id": user_id, "items": None if items is None else listed(items, "items"), **keys}
    return encode({key: value for key, value in request.items() if value is not None})


def listed(items: Iterable[Any], name: str) -> list[Any]:
    if isinstance(items, str):
        raise InvalidRequest(f"{name}: a list of ids, not one string")
    return list(items)


def parse_request(raw: bytes | bytearray) -> RankRequest:
    """Validate a request's JSON, or raise InvalidRequest with the reason."""
    if len(raw) > MAX_REQUEST_BYTES:
        raise InvalidRequest(f"request: larger than {MAX_REQUEST_BYTES:,} bytes")
    try:
        return _decode(raw or b"{}")
    except msgspec.ValidationError as error:
        maps = {"fields": Fields, "filter": Filter, "hide": Hide, "limit_per": LimitPer, "pin": Pin}
        raise InvalidRequest(name_field(error, "request", raw, **maps)[:300]) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidRequest(f"request: not JSON ({error})") from None


def request_ids(values: list[str | int], field: str) -> list[str]:
    """Ids in a request, under the rules for ids in events."""
    try:
        return to_ids(values, field)
    except InvalidEvent as error:
        raise InvalidRequest(str(error)) from None
