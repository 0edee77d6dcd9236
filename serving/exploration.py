"""What is left to chance: swaps measure how often each slot is seen, and slots try out little-shown items."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slatewise.features.schema import Floats

CHANCE = 0.02  # that an answer explores, unless a share is given
FIRST_SLOTS = 10
FEW_DISPLAYS = 20

Pool = tuple[list[str], NDArray[np.floating[Any]], Floats]  # items, their scores and their displays
Take = Callable[[list[str], int, Sequence[str]], list[str]]  # the first so many that may stand beside others


@dataclass
class Selection:
    """The items to return, and what chance and the rules did to them, in the terms of an `Answer`."""

    ids: list[str]
    swap_chance: float = 0.0
    swapped: tuple[int, int] | None = None
    explored: dict[str, float] = field(default_factory=dict)
    pinned: list[str] = field(default_factory=list)
    boosted: dict[str, float] = field(default_factory=dict)

    def marked(self) -> set[str]:
        return {*self.explored, *(self.ids[slot - 1] for slot in self.swapped or ())}


def explore_rarely(
    best: list[str],
    little_shown: Callable[[], Pool] | None,
    random: np.random.Generator,
    slots: int = FIRST_SLOTS,
) -> Selection:
    """Now and then one swap with the top, or the last of the first `slots` for one of `little_shown`.

    Swapped answers are compared with those that could have been, so `swap_chance` depends on no draw.
    """
    slots, chance = min(len(best), slots), CHANCE / 2 if little_shown else CHANCE
    selection, draw = Selection(best, chance if slots > 1 else 0.0), random.random()
    if draw < selection.swap_chance:
        other = int(random.integers(1, slots))
        best[0], best[other] = best[other], best[0]
        selection.swapped = 1, other + 1
    elif little_shown and slots and chance <= draw < CHANCE and (pool := little_shown())[0]:
        ids, scores, shown = pool
        # A score's rank, since an objective may have any scale and sign.
        weights = 1 / (1 + np.searchsorted(np.sort(-scores), -scores)) / (1 + shown)
        weights /= weights.sum()
        at = int(random.choice(len(ids), p=weights))
        rest = [item for item in best if item != ids[at]]
        selection.ids = [*rest[: slots - 1], ids[at], *rest[slots - 1 :]][: len(best)]
        selection.explored = {ids[at]: chance * float(weights[at])}
    return selection


def share_of_slots(k: int, share: float, random: np.random.Generator) -> int:
    """Rounded at random, so that short lists too give the share on average."""
    return int(k * share + random.random())


def explore_slots(
    ranked: list[str],
    k: int,
    slots: int,
    shown: Floats,
    random: np.random.Generator,
    take: Take | None = None,
) -> Selection:
    """Draw the last `slots` of `k` from the items that missed the cut, in proportion to 1 / (1 + shown)².

    The probabilities are given these items and slots. For several slots they are approximate.
    """
    slots, take = min(slots, len(ranked) - k), take or (lambda items, count, _: items[:count])
    if slots <= 0:
        return Selection(ranked[:k])
    weights, rest, kept = (1.0 + shown[k:]) ** -2, ranked[k:], ranked[: k - slots]
    drawn = take([rest[at] for at in np.argsort(random.exponential(1 / weights)).tolist()], slots, kept)
    kept += take(ranked[k - slots : k], slots - len(drawn), kept + drawn)
    if len(kept) + len(drawn) < k:
        return Selection(ranked[:k])
    chances, chosen = 1 - (1 - weights / weights.sum()) ** slots, set(drawn)
    explored = {item: chance for item, chance in zip(rest, chances.tolist(), strict=True) if item in chosen}
    return Selection([*kept, *explored], explored=explored)
