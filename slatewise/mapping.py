"""The setting `mappings`: where another tool's events keep what ours need."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Paths = str | list[str]  # JMESPath expressions, of which the first with a value holds
Topic = Annotated[str, Meta(pattern=r"^[a-zA-Z0-9._-]{1,249}$")]


class Mapping(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """`docs/mappings.md` explains each key."""

    topics: list[Topic] = []
    each: Paths = []
    event: Paths = []
    events: dict[str, str] = {}

    user_id: Paths = []
    anonymous_id: Paths = []
    timestamp: Paths = []
    impression_id: Paths = []
    event_id: Paths = []
    surface: Paths = []
    model_version: Paths = []
    available: Paths = []
    fields: dict[str, Paths] = {}
    items: Paths = []

    item_id: Paths = []
    position: Paths = []
    rank: Paths = []
    revenue: Paths = []
    quantity: Paths = []
    item_fields: dict[str, Paths] = {}

    revenue_events: list[str] | None = None
    first_position: Literal[0, 1] | None = None
