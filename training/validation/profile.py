"""What validation needs to know of the log, counted by UTC day in one pass."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice

import msgspec
import polars as pl

from feature_repo.offline.log import Log
from slatewise import records
from slatewise.clock import DAY, HOUR
from slatewise.events import Fields, UserRecord
from slatewise.slate import Slate
from training.privacy import widely_held

FEW_CLICKS = 20
MAX_FIELDS = 500
SAMPLED_ITEMS = 10_000
SAMPLED_VISITS = 10_000
_TYPES = {bool: "boolean", int: "number", float: "number", str: "text", list: "list"}

Field = tuple[str, str]  # its scope (request, display, user or item) and name


@dataclass
class Day:
    start: int
    lists: int = 0
    shown: int = 0
    clicks: int = 0  # those that joined their list
    unjoined: int = 0
    items: int = 0  # sampled from the catalogue as it stood at the day's end
    users: int = 0  # sampled from those who were shown a list
    types: defaultdict[Field, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def holders(self, field: Field) -> int:
        """How many values of the field there could be."""
        return {"item": self.items, "user": self.users}.get(field[0], self.lists)


class Profile:
    """Its size follows the number of days, not of lists. `ignore` names fields that are not checked."""

    def __init__(self, window: int, ignore: Collection[str] = ()) -> None:
        self.days: dict[int, Day] = {}
        self.lists_by_hour = [0] * 24
        self.last = 0
        self._window = window
        self._ignore = ignore
        self._fields: set[Field] = set()
        self._delays: Counter[int] = Counter()

    def add(self, slate: Slate) -> None:
        """Count one merged list. Order makes no difference."""
        start = slate.timestamp // DAY * DAY
        day = self.days.get(start) or self.days.setdefault(start, Day(start))
        if slate.clicks:
            joined = slate.joined(self._window)
            day.clicks += len(joined)
            day.unjoined += len(slate.clicks) - len(joined)
            for timestamp in joined.values():
                self._delays[_round_up(timestamp - slate.timestamp)] += 1
        if slate.items or day.unjoined > FEW_CLICKS:  # a few stray clicks do not lengthen the log
            self.last = max(self.last, slate.timestamp)
        if not slate.items:
            return
        day.lists += 1
        day.shown += len(slate.items)
        self.lists_by_hour[slate.timestamp % DAY // HOUR] += 1
        if slate.fields:
            self._count(day, self._types("request", slate.fields))
        if slate.item_fields:  # one item stands for the list
            self._count(day, self._types("display", slate.item_fields[0]))

    def merge(self, other: Profile) -> None:
        """Take in the lists that another profile has counted."""
        for start, theirs in other.days.items():
            day = self.days.setdefault(start, Day(start))
            day.lists += theirs.lists
            day.shown += theirs.shown
            day.clicks += theirs.clicks
            day.unjoined += theirs.unjoined
            for key, kinds in theirs.types.items():
                for kind, times in kinds.items():
                    self._count(day, [(key, kind)], times)
        self.lists_by_hour = [a + b for a, b in zip(self.lists_by_hour, other.lists_by_hour, strict=True)]
        self.last = max(self.last, other.last)
        self._delays.update(other._delays)

    def add_users(self, log: Log, sample: Iterable[tuple[str, Slate]], accounts: Mapping[str, str]) -> None:
        """Count the attributes of the users of some lists, drawn at random from those that were added.

        Results name fields, so those that too few of these users have are dropped.
        """
        held: list[tuple[str, Fields]] = []
        visits: defaultdict[str, set[int]] = defaultdict(set)
        for user_id, slate in islice(sample, SAMPLED_VISITS):
            visits[user_id].add(slate.timestamp // DAY * DAY)
            held += [(user_id, fields) for fields in (slate.fields, *(slate.item_fields or ())[:1])]
        for start in chain.from_iterable(visits.values()):
            self.days[start].users += 1
        # Records are returned whatever their time, so this reads no lists or clicks.
        for user_id, events in log.by_user(until=0, users=visits):
            history = records.in_effect_order(event for event in events if isinstance(event, UserRecord))
            held += [(user_id, record.fields) for record in history]
            for start in visits[user_id]:
                stamps: dict[str, records.Stamp] = {}
                for record in history:
                    if record.timestamp < start + DAY:
                        records.apply(stamps, record)
                self._count(self.days[start], self._types("user", records.attributes(stamps)))
        names = widely_held((accounts.get(user_id, user_id), fields) for user_id, fields in held)
        for day in self.days.values():
            for key in [key for key in day.types if key[1] not in names]:
                del day.types[key]

    def add_catalogue(self, sample: pl.DataFrame) -> None:
        """Count a sample of the available items as they stood at the end of each day. Call it once, last."""
        shape_of = lru_cache(2 * SAMPLED_ITEMS)(
            lambda text: frozenset(self._types("item", msgspec.json.decode(text)))
        )
        for day in self.days.values():
            state = sample.filter(pl.col("valid_from") < day.start + DAY).unique("item_id", keep="last")
            texts = state.filter("available")["fields"]
            day.items = len(texts)
            for shape, items in Counter(map(shape_of, texts)).items():
                self._count(day, sorted(shape), items)

    @property
    def click_delay(self) -> int:
        """The time within which 99% of the clicks follow their list, rounded up by a 32nd at most."""
        missing = 0.99 * self._delays.total()
        for delay, clicks in sorted(self._delays.items()):
            if (missing := missing - clicks) <= 0:
                return min(delay, self._window)
        return 0

    def _types(self, scope: str, fields: Fields) -> list[tuple[Field, str]]:
        return [((scope, name), _TYPES[type(value)]) for name, value in fields.items() if value not in _EMPTY]

    def _count(self, day: Day, types: Collection[tuple[Field, str]], times: int = 1) -> None:
        for key, kind in types:
            if key not in self._fields:
                if len(self._fields) == MAX_FIELDS or key[1] in self._ignore:
                    continue
                self._fields.add(key)
            day.types[key][kind] += times


_EMPTY: tuple[object, ...] = None, "", []


def _round_up(delay: int) -> int:
    """Keep six binary digits, so that a few hundred counters cover all delays."""
    dropped = max(0, delay.bit_length() - 6)
    return -(-delay >> dropped) << dropped
