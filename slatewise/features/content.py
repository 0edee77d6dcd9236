"""One vector for all that an item's record says, with no model. Near vectors are similar items."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from slatewise.events import Fields
from slatewise.features.schema import Floats
from slatewise.features.text import rarities, weighted_words, word_hash
from slatewise.features.vectors import find_vector, unit

WORD_WIDTH = 128
MAX_VECTORS = 2


class Content:
    """The words, weighted by their rarity in a `sample` of the records, and beside them the vector fields."""

    def __init__(self, sample: Sequence[Fields]) -> None:
        documents = list(map(_words, sample))
        self._rarity, self._word_width = rarities(documents), WORD_WIDTH * any(documents)
        listed = sorted({name for row in sample for name, value in row.items() if isinstance(value, list)})
        found = (find_vector(name, [row[name] for row in sample if name in row]) for name in listed)
        self._vectors = list(filter(None, found))[:MAX_VECTORS]
        self.width = self._word_width + sum(vector.width for vector in self._vectors)

    def encode(self, rows: Sequence[Fields]) -> Floats:
        """[N, width], of length 1, or 0 where a record says nothing."""
        vectors = [vector.encode([row.get(vector.name) for row in rows]) for vector in self._vectors]
        return unit(np.hstack([self._sketch(rows)[:, : self._word_width], *vectors]))

    def _sketch(self, rows: Sequence[Fields]) -> Floats:
        """Each byte of a word's hash picks a column and a sign, which keeps products about as they were."""
        documents, rarity = list(map(_words, rows)), self._rarity.get
        hashes = np.fromiter(map(word_hash, chain.from_iterable(documents)), np.uint32)
        # A word that no other item has makes it near to none, unless that other item is new too.
        weights = [own * rarity(word, 0.5) for document in documents for word, own in document.items()]
        picks = hashes.view(np.uint8).reshape(-1, 4)
        cells = np.arange(len(rows)).repeat(list(map(len, documents)))[:, None] * WORD_WIDTH + picks // 2
        signed = np.array(weights)[:, None] * (picks % 2 * 2.0 - 1)
        sums = np.bincount(cells.ravel(), signed.ravel(), len(rows) * WORD_WIDTH)
        return unit(sums.reshape(-1, WORD_WIDTH).astype(np.float32))


def _words(fields: Fields) -> dict[str, float]:
    """A code, such as a category's id, counts as a word."""
    codes = (
        f"{name} {value}" for name, value in fields.items() if type(value) is int and name.endswith("id")
    )
    return weighted_words(fields) | dict.fromkeys(codes, 1.0)
