"""The position curve of each surface: from random swaps once there are enough, and from a prior before.

A log in a fixed order shows only how fast clicks fall down the list. That is the chance of being seen times
the order's merit, and so is as steep as the curve can be.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import partial

import numpy as np

from slatewise.features.schema import Curve
from slatewise.slate import Slate

PRIOR = 0.3, 1.0  # the exponents that are taken as plausible until swaps measure one
CAUTIOUS = 0.5  # low in that range: too flat a curve defers to the incoming order, too steep a one upsets it
WIDEST_MEASURED = 0.6  # swaps take over once their 95% interval is no wider
MAX_SURFACES = 1000

_EXPONENTS = np.linspace(0, 4, 401)


class _Clicks:
    """Displays and clicks by position, of items that are alike but for their position."""

    def __init__(self) -> None:
        self.shown, self.clicked = Counter[int](), Counter[int]()

    def merge(self, other: _Clicks) -> None:
        self.shown.update(other.shown)
        self.clicked.update(other.clicked)

    def likelihood(self) -> np.ndarray:
        """Of the clicks' positions, given their number, for each of the exponents."""
        positions = np.log(list(self.shown))
        shown, clicked = (
            np.array([counts[at] for at in self.shown]) for counts in (self.shown, self.clicked)
        )
        expected = np.exp(-np.outer(_EXPONENTS, positions)) @ shown
        return np.asarray(-_EXPONENTS * (clicked @ positions) - clicked.sum() * np.log(expected))


class CurveTally:
    def __init__(self, window: int) -> None:
        self._window = window
        self._all: defaultdict[str, _Clicks] = defaultdict(_Clicks)
        self._randomised: defaultdict[str, defaultdict[Hashable, _Clicks]] = defaultdict(
            partial(defaultdict, _Clicks)
        )
        self._swaps = Counter[str]()

    def add(self, slate: Slate) -> None:
        surface = self._kept(slate.surface)
        clicked, answer = slate.joined(self._window) if slate.clicks else {}, slate.answer
        (tally := self._all[surface]).shown.update(slate.positions)
        for item in clicked:
            tally.clicked[slate.positions[slate.items.index(item)]] += 1
        if not (answer and answer.swap_chance) or answer.explored:
            return
        # Items that were meant for the same slot are alike, whether or not chance then moved them.
        one, other = answer.swapped or (0, 0)
        self._swaps[surface] += bool(one)
        positions = dict(zip(slate.items, slate.positions, strict=True))
        pinned = tuple(slot for slot, item in enumerate(answer.top, 1) if item in answer.pinned)
        kind = round(answer.swap_chance, 3), len(answer.top), pinned
        for slot, item in enumerate(answer.top, 1):
            if positions.get(item) == slot:
                meant = {one: other, other: one}.get(slot, slot)
                alike = self._randomised[surface][kind, meant]
                alike.shown[slot] += 1
                alike.clicked[slot] += item in clicked

    def merge(self, other: CurveTally) -> None:
        for name, clicks in other._all.items():
            self._all[surface := self._kept(name)].merge(clicks)
            self._swaps[surface] += other._swaps[name]
            for key, alike in other._randomised.get(name, {}).items():
                self._randomised[surface][key].merge(alike)

    def curves(self, surfaces: Sequence[str]) -> dict[str, Curve]:
        """The surface "" also takes all that are not named."""
        others = [name for name in self._all if name not in surfaces] + [""]
        return {name: self._curve([name] if name else others) for name in surfaces}

    def _kept(self, surface: str) -> str:
        return surface if surface in self._all or len(self._all) < MAX_SURFACES else ""

    def _curve(self, names: list[str]) -> Curve:
        decline, _, steepest = _fit(self._all[name] for name in names if name in self._all)
        exponent, low, high = _fit(one for name in names for one in self._randomised.get(name, {}).values())
        if high - low <= WIDEST_MEASURED:
            return Curve(exponent, low, high, decline, sum(self._swaps[name] for name in names))
        if steepest == _EXPONENTS[-1]:  # one position alone, or next to no clicks
            decline = CAUTIOUS
        return Curve(min(CAUTIOUS, decline), min(PRIOR[0], decline), min(PRIOR[1], steepest), decline)


def _fit(groups: Iterable[_Clicks]) -> tuple[float, float, float]:
    """The likeliest exponent, and the ends of its 95% interval."""
    likelihood = sum((group.likelihood() for group in groups if group.shown), np.zeros(len(_EXPONENTS)))
    plausible = _EXPONENTS[likelihood >= likelihood.max() - 1.92]
    return float(_EXPONENTS[likelihood.argmax()]), float(plausible[0]), float(plausible[-1])
