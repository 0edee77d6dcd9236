"""A text as a sparse vector of length 1, so that words which training never met still match.

A term is 23 bits of a word's hash, then 8 of its weight. Terms are heaviest first, and 0 is padding.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, count
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from slatewise.events import Fields, Value
from slatewise.features.text import word_hash, words

WEIGHT_BITS, FULL_WEIGHT = 8, 255

Terms = NDArray[np.integer[Any]]


class Text(Struct, frozen=True):
    """A field that a query may match. `prose` is compared with the user's history too, unlike a brand."""

    name: str
    slots: int
    prose: bool


class Texts(Struct, frozen=True, dict=True):
    """Fields laid side by side, and the rarity of the words that recur in them.

    `worth` is what a word of a query adds to a click's logit: in any case, if the item has the word, and if
    each of the fields has it.
    """

    fields: list[Text] = []
    rarity: dict[str, float] = {}
    worth: dict[str, list[float]] = {}

    @cached_property
    def bounds(self) -> list[int]:
        return [0, *accumulate(field.slots for field in self.fields)]

    @cached_property
    def worth_table(self) -> tuple[Terms, NDArray[np.float32]]:
        """The words as terms of no weight, in order, and their `worth`."""
        rows = sorted((_term(word, 0), own) for word, own in self.worth.items())
        table = np.array([own for _, own in rows], np.float32).reshape(-1, 2 + len(self.fields))
        return np.array([term for term, _ in rows], np.int32), table

    def encode(self, rows: Sequence[Fields]) -> Terms:
        terms = np.zeros((len(rows), self.bounds[-1]), np.int32)
        self.overwrite(terms, np.arange(len(rows)), rows)
        return terms

    def overwrite(self, terms: Terms, at: NDArray[Any], rows: Sequence[Fields]) -> None:
        """Encode each of `rows` into its place `at`, leaving alone the fields that it does not name."""
        for field, start in zip(self.fields, self.bounds, strict=False):
            if named := [i for i, row in enumerate(rows) if field.name in row]:
                values = [rows[i][field.name] for i in named]
                terms[at[named], start : start + field.slots] = self.terms(values, field.slots)

    def terms(self, values: Sequence[Value], slots: int) -> Terms:
        values, place_of = distinct(values)
        return np.array([self._terms(value, slots) for value in values], np.int32)[place_of]

    def _terms(self, value: Value, slots: int) -> list[int]:
        rarity, counts = self.rarity.get, Counter(words(value))
        kept = sorted([(rarity(word, 1) * n**0.5, word) for word, n in counts.items()], reverse=True)[:slots]
        size = math.hypot(*[weight for weight, _ in kept]) or 1
        terms = [_term(word, round(FULL_WEIGHT * weight / size) or 1) for weight, word in kept]
        return terms + [0] * (slots - len(kept))


def distinct(values: Sequence[Value]) -> tuple[list[Value], list[int]]:
    """The values without their repeats, and the place of each among those."""
    keys = list(map(repr, values))
    found = dict(zip(keys, values, strict=True))
    return list(found.values()), list(map(dict(zip(found, count(), strict=False)).__getitem__, keys))


def _term(word: str, weight: int) -> int:
    return word_hash(word) >> 9 << WEIGHT_BITS | weight
