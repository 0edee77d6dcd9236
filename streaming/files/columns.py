"""The columns that tables may have, and the names that they go by."""

import re
from collections.abc import Sequence

from streaming.files.rows import FileOptions

IDS = ("impression_id", "user_id", "item_id")
_OF_A_LIST = ("items", "position", "rank", "clicked", "clicked_at", "surface", "model_version", "ordered")
# For each kind of table: the columns it needs, and those it may have.
PARTS = {
    "impressions": ((*IDS, "timestamp"), (*_OF_A_LIST, "revenue", "action", "event_id")),
    "clicks": (("user_id", "item_id", "timestamp"), ("impression_id", "revenue")),
    "actions": (("user_id", "item_id", "timestamp", "action"), ("impression_id", "revenue", "event_id")),
    "logins": (("user_id", "anonymous_id", "timestamp"), ()),
    "items": (("item_id",), ("timestamp", "available")),
    "users": (("user_id",), ("timestamp",)),
}
ROLES = tuple(dict.fromkeys(role for needed, optional in PARTS.values() for role in needed + optional))
ACTION_COLUMNS = ("action", "feedbacktype", "event", "eventtype", "eventname", "type")  # the likeliest first
_ALSO_CALLED = {
    "items": ("itemids",),
    "clicked_at": ("clicktimestamp", "clicktime"),
    "action": ACTION_COLUMNS,
}

# The last three of each are GA4's, Snowplow's and Segment's.
CLICKS = frozenset(("click", "clicks", "select_item", "list_click", "product clicked"))
DISPLAYS = frozenset(
    ("impression", "impressions", "display", "displays", "view_item_list", "list_view", "product list viewed")
)
VIEWS = frozenset(("view", "views"))  # displays in one table, and actions in another

# For each preset, sets of keys or columns that only its events have.
TRACKERS: dict[str, list[tuple[str, ...]]] = {
    "ga4": [("event_name", "event_timestamp", one) for one in ("user_pseudo_id", "event_params")],
    "segment": [
        *(("event", "properties", one) for one in ("anonymousId", "userId")),
        *(("type", one, user) for one in ("messageId", "traits") for user in ("anonymousId", "userId")),
        *(("batch", one) for one in ("sentAt", "writeKey")),
        ("event_text", "anonymous_id"),
    ],
    "snowplow": [
        ("derived_tstamp", "ecommerce_action_type"),
        ("derived_tstamp", "event_name"),
        ("collector_tstamp", "event"),
    ],
    "ubi": [
        ("action_name", "event_attributes"),
        ("query_id", "query_response_hit_ids"),
        ("_index", "_source"),
        ("took", "hits"),
    ],
    "personalize": [
        *(("ITEM_ID", "IMPRESSION", one) for one in ("EVENT_TYPE", "RECOMMENDATION_ID")),
        ("eventList",),
    ],
    "gorse": [("FeedbackType", "ItemId"), ("ItemId", "IsHidden"), ("UserId", "Labels")],
}


def key(name: str) -> str:
    """`Item ID`, `itemId` and `item_id` are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


# Each with its role. Of two for one role, the later holds.
_USUAL_NAMES = [(name, role) for role in ROLES for name in (*_ALSO_CALLED.get(role, ()), key(role))]


def mapped_roles(header: Sequence[str], options: FileOptions) -> dict[str, int]:
    """A mapped column that this table lacks is no error: the mapping may be meant for another file."""
    keys = [key(name) for name in header]
    return {
        "action" if ours == "event" else ours: keys.index(key(theirs))
        for ours, theirs in options.columns.items()
        if key(theirs) in keys
    }


def find_roles(header: Sequence[str], options: FileOptions) -> dict[str, int]:
    """The place of each column that is mapped to one of ours, or has its name."""
    mapped = mapped_roles(header, options)
    free = {key(name): at for at, name in enumerate(header) if at not in mapped.values()}
    usual = {role: free[name] for name, role in _USUAL_NAMES if name in free}
    roles = usual | mapped
    chosen = [at for name, at in free.items() if re.fullmatch("clicked(item)?(id)?s?", name)]
    if chosen and "items" in roles and "item_id" not in roles:
        roles.setdefault("clicked", chosen[0])
    return roles
