"""Items that are near in their attributes, text and vectors. This needs no model."""

import copy
from collections.abc import Collection
from functools import cached_property

import numpy as np

from serving.catalog import CHUNK, Catalog
from serving.filter import Mask
from serving.retrieval.scan import Vectors
from slatewise.events import Fields
from slatewise.features.content import Content
from slatewise.features.schema import Floats, Ints

SAMPLED = 10_000  # records tell which words are rare and which fields are vectors
RENEWAL = 0.25  # once this share of the rows has changed, they are sampled again


class Near:
    """Builds the index when it is first needed. It does not read the `ignored` fields."""

    def __init__(self, catalog: Catalog, ignored: Collection[str]) -> None:
        self._catalog, self.ignored = catalog, ignored

    @cached_property
    def index(self) -> NearIndex:
        return NearIndex(self._catalog, self.ignored)

    def updated(self, catalog: Catalog) -> Near:
        other = Near(catalog, self.ignored)
        if "index" in vars(self):
            other.index = self.index.updated(catalog)
        return other


class NearIndex:
    def __init__(self, catalog: Catalog, ignored: Collection[str]) -> None:
        rows, self._ignored = np.arange(len(catalog.ids)), ignored
        self._content = Content(self._fields(catalog, rows[:: 1 + len(rows) // SAMPLED]))
        self._vectors, self._room = Vectors(self._content.width, len(rows)), RENEWAL * len(rows)
        self._encode(catalog, rows)
        self.nearest(
            np.ones(self._content.width, np.float32), rows < 2, 1
        )  # no request waits for the compiler

    def updated(self, catalog: Catalog) -> NearIndex:
        if len(rows := catalog.changed_since(self._catalog)) > self._room:
            return NearIndex(catalog, self._ignored)
        other = copy.copy(self)
        other._room -= len(rows)
        other._encode(catalog, rows)
        return other

    def vectors(self, rows: Ints) -> Floats:
        """Of length 1, or 0 for a row that has no record or that the index has yet to meet."""
        found, known = (
            np.zeros((len(rows), self._content.width), np.float32),
            (rows >= 0) & (rows < self._size),
        )
        found[known] = self._vectors[rows[known]]
        return found

    def nearest(self, vector: Floats, allowed: Mask, count: int) -> Ints:
        return self._vectors.best(vector, allowed[: self._size], count) if vector.any() else np.zeros(0, int)

    def _fields(self, catalog: Catalog, rows: Ints) -> list[Fields]:
        return [
            {name: own[name] for name in own if name not in self._ignored} for own in catalog.fields(rows)
        ]

    def _encode(self, catalog: Catalog, rows: Ints) -> None:
        for start in range(0, len(rows), CHUNK):
            some = rows[start : start + CHUNK]
            self._vectors[some] = self._content.encode(self._fields(catalog, some))
        self._catalog, self._size = catalog, len(catalog.ids)
