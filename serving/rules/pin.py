"""Pin: items with a slot of their own. Everything else, chance too, happens in the other slots."""

from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter

from serving.exploration import FIRST_SLOTS, Selection


class Pins:
    """Of a list of `k`. An item whose slot is `beyond` it comes only if nothing else can fill the list."""

    def __init__(self, slots: Mapping[str, int], k: int) -> None:
        in_order = sorted(slots.items(), key=itemgetter(1))
        self.slots = {item: slot for item, slot in in_order if slot <= k}
        self.beyond = [item for item, slot in in_order if slot > k]

    def first_slots(self, others: list[str]) -> int:
        """How many of the other items will stand in the first slots."""
        return sum(item not in self.slots for item in self._among(others)[:FIRST_SLOTS])

    def place(self, others: Selection) -> Selection:
        """In a list that is too short for its slot, a pinned item comes last."""
        ids, swapped = self._among(others.ids), None
        if others.swapped:
            one, other = (ids.index(others.ids[slot - 1]) + 1 for slot in others.swapped)
            swapped = one, other
        return replace(others, ids=ids, swapped=swapped, pinned=list(self.slots))

    def _among(self, others: list[str]) -> list[str]:
        ids = others.copy()
        for item, slot in self.slots.items():
            ids.insert(slot - 1, item)
        return ids
