"""Boost: the factor by which an item's score counts in the order."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from serving.field_index import FieldIndex, ItemFields
from serving.filter import Mask, conditions
from slatewise.api import Boost

MAX_GROUPS = 8
LEAST, GREATEST = 1e-30, 1e30


class Boosts:
    def __init__(self, boosts: Sequence[Boost], now: int) -> None:
        self._boosts = [(conditions(boost.filter, now), boost.by) for boost in boosts]

    def factors(self, fields: ItemFields) -> NDArray[np.float64]:
        """An item that several boosts match gets their product."""
        each = [np.where(fields.matching(wanted), by, 1.0) for wanted, by in self._boosts]
        factors: NDArray[np.float64] = np.clip(np.prod(each, axis=0), LEAST, GREATEST)
        return factors

    def groups(self, index: FieldIndex, allowed: Mask) -> list[Mask]:
        """The allowed rows by factor. A boost changes no order within a group, so each gets a shortlist."""
        groups = {1.0: allowed}
        for wanted, by in self._boosts:
            met, parts = index.matching(wanted)[:-1], defaultdict[float, Mask](lambda: np.zeros_like(allowed))
            for factor, rows in groups.items():
                parts[factor * by] |= rows & met
                parts[factor] |= rows & ~met
            groups = {factor: parts[factor] for factor in sorted(parts) if parts[factor].any()}
            while len(groups) > MAX_GROUPS:
                factors = list(groups)
                closest = int(np.diff(np.log(np.clip(factors, LEAST, GREATEST))).argmin())
                groups[factors[closest + 1]] |= groups.pop(factors[closest])
        return list(groups.values())
