"""The simulator's dials."""

import math
from dataclasses import dataclass, field, fields

from slatewise import clock
from slatewise.errors import UsageError
from slatewise.events import MAX_CANDIDATES, MAX_ITEMS

CATEGORIES = 20


def _dial[T](default: T, meaning: str, low: float = 0, high: float = math.inf) -> T:
    return field(default=default, metadata={"meaning": meaning, "range": (low, high)})


def _two_hours_ago() -> int:
    return (clock.now() // clock.HOUR - 2) * clock.HOUR


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """Who is shown what, how they choose, and how the events are delivered."""

    seed: int = _dial(0, "draws the users, the items and the traffic")
    episode: int = _dial(0, "draws other traffic for the same users and items")
    lists: int = _dial(5000, "lists displayed")
    list_size: int = _dial(12, "items in a list", 1, MAX_ITEMS)
    users: int = _dial(500, "users who may visit", 1)
    items: int = _dial(1000, "items in the catalogue", 1)
    days: float = _dial(6.0, "length of the history", 1e-6)
    end: int = field(default_factory=_two_hours_ago)
    user_skew: float = _dial(0.5, "Zipf exponent of visits; 0 spreads them evenly", 0, 5)
    item_skew: float = _dial(0.5, "Zipf exponent of displays; 0 spreads them evenly", 0, 5)
    categories: int = _dial(CATEGORIES, "kinds of item, if each can fill a list", 1, CATEGORIES)
    search_share: float = _dial(0.3, "share of lists that are searches, which show one category", 0, 1)
    catalog: bool = _dial(True, "emit item records")
    profiles: bool = _dial(True, "emit a user record before each user's first list")

    click_rate: float = _dial(0.1, "clicks per displayed item", 0, 1)
    one_click: bool = _dial(False, "exactly one click in each list, whatever the click rate")
    taste: float = _dial(1.2, "weight of a user's own liking for an item", 0, 10)
    category_taste: float = _dial(0.0, "weight of a user's own liking for a whole category", 0, 10)
    quality: float = _dial(0.7, "weight of an item's appeal to everyone", 0, 10)
    price_effect: float = _dial(0.4, "weight of a low price", 0, 10)
    device_effect: float = _dial(0.3, "weight of the device's fit with the category", 0, 10)
    match: float = _dial(0.0, "weight of an item's match with the request, which is not logged", 0, 10)
    context_effect: float = _dial(0.7, "how far an item is judged against its neighbours", 0, 1)
    position_bias: float = _dial(0.4, "a slot is looked at with probability position^-bias", 0, 10)
    accidental: float = _dial(0.05, "share of clicks that ignore what the item is", 0, 1)

    engine: bool = _dial(False, "an engine orders each list by match, quality and price")
    engine_noise: float = _dial(0.5, "standard deviation of the engine's error", 0, 100)
    candidates: int = _dial(0, "items that a list is the top of, if more than it shows", 0, MAX_CANDIDATES)
    selected_lists: int = _dial(0, "an older ranker fills the first N lists mostly with one category")

    views: float = _dial(0.0, "items viewed outside lists in the minutes before each list", 0, 1000)
    view_effect: float = _dial(1.0, "weight of having just viewed the item", 0, 10)
    purchase_rate: float = _dial(0.0, "purchases per click on an ordinary item at the median price", 0, 1)
    bait: float = _dial(0.0, "share of items that draw clicks and put buyers off", 0, 1)
    logins: float = _dial(0.0, "share of users who start under a device's id and log in later", 0, 1)

    late: float = _dial(0.01, "share of events that arrive up to six hours late", 0, 1)
    repeated: float = _dial(0.01, "share of events that arrive twice", 0, 1)
    reordered: float = _dial(0.02, "share of lists that arrive after their clicks", 0, 1)

    def __post_init__(self) -> None:
        for dial in fields(self):
            low, high = dial.metadata.get("range", (0, math.inf))
            if not low <= getattr(self, dial.name) <= high:
                raise UsageError(f"{dial.name} must be from {low:g} to {high:g}")
        if self.items < self.pool:
            raise UsageError(f"{self.pool} candidates a list need that many items, and items is {self.items}")
        if self.days * clock.DAY > self.end - 2000 * clock.DAY:  # earlier milliseconds read as seconds
            raise UsageError("days and end put the start of the history before 1976")

    @property
    def pool(self) -> int:
        """The number of candidates for each list."""
        return max(self.candidates, self.list_size)

    def time_of(self, index: int) -> int:
        """The time that parts the first `index` lists from the rest."""
        span = round(self.days * clock.DAY)
        return (self.end - span + span * index // max(self.lists, 1)) // 1000 * 1000
