"""What the network reads of one list.

Shapes: N items to score, H clicks in the user's history, at least 1.
"""

from collections.abc import Iterator
from typing import NamedTuple

from slatewise.features.schema import Floats, Ints


class Inputs(NamedTuple):
    """The columns of Examples, with a row for each item to score or one for the list."""

    item: Ints  # [N]
    tokens: Ints
    numbers: Floats
    ranks: Ints
    features: Floats
    surfaces: Ints  # [1]
    request_tokens: Ints
    request_numbers: Floats
    history: Ints  # [1, H]: only its first cell is read. At -1 the model gets none of the user's clicks

    def in_parts(self, size: int) -> Iterator[Inputs]:
        """Each with so many of the items. Their features already tell of the others."""
        of_list = self._fields.index("surfaces")
        for start in range(0, len(self.item), size):
            yield Inputs._make(
                [*(column[start : start + size] for column in self[:of_list]), *self[of_list:]]
            )
