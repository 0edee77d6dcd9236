"""Limit: at most so many items for each value of a field. An item without the field is under no limit."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, compress

import numpy as np

from serving.field_index import ItemFields
from serving.filter import Condition
from slatewise.names import normal_name

SEARCH_SECONDS = 0.25

Value = tuple[str, int]  # a field, and the key of a value


class Limits:
    """`pinned` items count against the limits, but are in none of the lists given here."""

    def __init__(
        self, limits: Mapping[str, int], fields_of: Callable[[list[str]], ItemFields], pinned: list[str]
    ) -> None:
        self._limits = {normal_name(name): most for name, most in limits.items()}
        self._fields_of, self._pinned = fields_of, pinned
        self._values: dict[str, set[Value]] = {}

    def take(self, ranked: list[str], k: int, beside: Sequence[str] = ()) -> list[str]:
        """The first `k` that fit, one after the other."""
        used, taken = self._used(beside), list[str]()
        full = self._full(used)
        for item, values in zip(ranked, self._of(ranked), strict=True):
            if len(taken) == k:
                break
            if full.isdisjoint(values):
                taken.append(item)
                for value in values:
                    used[value] += 1
                    if used[value] >= self._limits[value[0]]:
                        full.add(value)
        return taken

    def best(self, ranked: list[str], k: int) -> list[str]:
        """As `take`, unless that falls short only because an early item uses up two values at once."""
        taken = self.take(ranked, k)
        return taken if len(taken) == k else self._search(ranked, k) or taken

    def fitting(self, ids: list[str], beside: Sequence[str]) -> list[bool]:
        """Whether each could be added alone."""
        return list(map(self._full(self._used(beside)).isdisjoint, self._of(ids)))

    def room(self, beside: Sequence[str]) -> list[Condition]:
        """The same, as conditions on the catalogue."""
        full = self._full(self._used(beside))
        keys = {field: frozenset(key for name, key in full if name == field) for field in self._limits}
        return [Condition(field, some, negated=True) for field, some in keys.items() if some]

    def reasons(self, ranked: list[str], chosen: list[str]) -> dict[str, str]:
        """For each chosen item that a better one had to make way for, the limits that saw to it."""
        full, kept = self._full(self._used(chosen)), set(chosen)
        reasons, passed = {}, set[str]()
        for item, values in zip(ranked, self._of(ranked), strict=True):
            if item not in kept:
                passed.update(field for field, _ in values & full)
            elif passed:
                limits = ", ".join(f"{self._limits[field]} per {field}" for field in sorted(passed))
                reasons[item] = f"moved up past items over the limit of {limits}"
        return reasons

    def _search(self, ranked: list[str], k: int) -> list[str]:
        """`k` items that fit together, as early in the order as can be, or none."""
        values, used = self._of(ranked), self._used(())
        counts = Counter(chain.from_iterable(values))
        room = {value: max(self._limits[value[0]] - used[value], 0) for value in counts}
        for field in self._limits:
            unlimited = sum(all(name != field for name, _ in own) for own in values)
            if unlimited + sum(min(room[one], counts[one]) for one in counts if one[0] == field) < k:
                return []
        if len(ranked) <= k:
            return []
        from scipy.optimize import Bounds, LinearConstraint, milp  # slow to import, and seldom needed
        from scipy.sparse import coo_array

        numbers = {value: at for at, value in enumerate(room)}
        cells = np.array([(numbers[value], at) for at, own in enumerate(values) for value in own]).T
        has = coo_array((np.ones(cells.shape[1]), tuple(cells)), (len(room), len(ranked)))
        every = np.ones(len(ranked))
        found = milp(
            -1 / every.cumsum(),
            integrality=every,
            bounds=Bounds(0, 1),
            constraints=[LinearConstraint(has, ub=list(room.values())), LinearConstraint(every, k, k)],
            options={"time_limit": SEARCH_SECONDS},
        )
        return [] if found.x is None else list(compress(ranked, found.x > 0.5))

    def _used(self, ids: Sequence[str]) -> Counter[Value]:
        return Counter(chain.from_iterable(self._of([*self._pinned, *ids])))

    def _full(self, used: Counter[Value]) -> set[Value]:
        return {value for value, count in used.items() if count >= self._limits[value[0]]}

    def _of(self, ids: list[str]) -> list[set[Value]]:
        if new := [item for item in ids if item not in self._values]:
            fields, values = self._fields_of(new), [set[Value]() for _ in new]
            for field in self._limits:
                places, keys = fields.column(field, "keys")
                for at, key in zip(places.tolist(), keys.tolist(), strict=True):
                    values[at].add((field, key))
            self._values.update(zip(new, values, strict=True))
        return list(map(self._values.__getitem__, ids))
