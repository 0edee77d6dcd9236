"""Source: the items of the catalogue that match a query, by its words and, with an encoder, its meaning."""

from collections.abc import Collection
from functools import cached_property
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from serving.catalog import CHUNK, Catalog
from serving.filter import Mask
from serving.selector import best_rows
from serving.source import SPARE
from slatewise.features.catalog import Catalog as EncodedCatalog
from slatewise.features.encoder import SENTENCE
from slatewise.features.schema import Floats, Ints
from slatewise.features.text import weighted_words, word_hash, words

MAX_QUERY_WORDS = 64
SATURATION = 0.3  # the weight at which a word counts half as much as it can: once in a field of 11 words
RECENT_SHARE = 0.1
NEAR = 0.3  # the cosine from which an item matches by meaning alone
# The power of the match by which a score is multiplied. A model that has learned queries weighs the match
# itself, but only within the range that the lists of its log had.
POWER, LEARNED_POWER = 4, 1


class _Postings(NamedTuple):
    """Each word of each item, in order of the word's hash."""

    keys: NDArray[np.uint32]
    rows: Ints
    weights: Floats

    @classmethod
    def read(cls, catalog: Catalog, rows: Ints, ignored: Collection[str]) -> _Postings:
        parts = []
        for some in np.array_split(rows, 1 + 20 * len(rows) // CHUNK):
            found = [weighted_words(fields, ignored) for fields in catalog.fields(some)]
            keys = np.fromiter(map(word_hash, chain.from_iterable(found)), np.uint32)
            weights = np.fromiter(chain.from_iterable(own.values() for own in found), np.float32)
            own_rows = some.astype(np.int32).repeat(list(map(len, found)))
            parts.append(cls(keys, own_rows, weights / (weights + SATURATION)))
        return cls.merged(*parts)

    @classmethod
    def merged(cls, *parts: _Postings) -> _Postings:
        whole = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return whole.taken(np.argsort(whole.keys, kind="stable"))

    def taken(self, places: Ints | Mask | slice) -> _Postings:
        return _Postings(self.keys[places], self.rows[places], self.weights[places])

    def of(self, word: str) -> _Postings:
        key = np.uint32(word_hash(word))
        return self.taken(slice(self.keys.searchsorted(key), self.keys.searchsorted(key, "right")))


class _Index(NamedTuple):
    base: _Postings
    recent: _Postings
    changed: Mask  # the rows whose words are the recent ones


class WordIndex:
    """BM25 over every field that holds words. It is built when first needed, and then follows the changes."""

    def __init__(self, catalog: Catalog, ignored: Collection[str]) -> None:
        self._catalog, self._ignored = catalog, ignored

    @cached_property
    def built(self) -> _Index:
        size = len(self._catalog.ids)
        base = _Postings.read(self._catalog, np.arange(size), self._ignored)
        return _Index(base, base.taken(slice(0)), np.zeros(size, bool))

    def anew(self, catalog: Catalog) -> WordIndex:
        return WordIndex(catalog, self._ignored)

    def updated(self, catalog: Catalog) -> WordIndex:
        """For a later catalogue, whose items have kept their rows."""
        other = self.anew(catalog)
        if "built" in vars(self):
            other.built = self.built
        if "built" in vars(self) and len(rows := catalog.changed_since(self._catalog)):
            base, recent, changed = self.built
            fresh = np.zeros(len(catalog.ids), bool)
            fresh[rows] = True
            changed = np.pad(changed, (0, len(fresh) - len(changed))) | fresh
            new = _Postings.read(catalog, rows, self._ignored)
            other.built = _Index(
                base, recent := _Postings.merged(recent.taken(~fresh[recent.rows]), new), changed
            )
            if changed.mean() > RECENT_SHARE:
                base = _Postings.merged(base.taken(~changed[base.rows]), recent)
                other.built = _Index(base, base.taken(slice(0)), np.zeros_like(changed))
        return other

    def match(self, query: str, size: int) -> Floats:
        """For `size` rows, the share of the query's words that each has, by their rarity and weight."""
        (base, recent, changed), match, total = self.built, np.zeros(size, np.float32), 0.0
        for word in list(dict.fromkeys(words(query)))[:MAX_QUERY_WORDS]:
            old, new = base.of(word), recent.of(word)
            found = old.taken(~changed[old.rows]), new
            if count := sum(len(part.rows) for part in found):
                total += (rarity := float(np.log1p((len(changed) - count + 0.5) / (count + 0.5))))
                for part in found:
                    match[part.rows] += rarity * part.weights
        return match / (total or 1)


class Meanings:
    """The cosine of a query with each item, by the encoder of a model."""

    def __init__(self, items: EncodedCatalog, catalog: Catalog) -> None:
        self._items = items
        self._numbers = np.fromiter(map(items.index.get, catalog.ids, repeat(2**30)), np.int64)
        self.match("warm")  # loads the encoder

    def match(self, query: str) -> Floats:
        """0 for the rows that are not near."""
        schema = self._items.schema
        assert schema.encoder
        [asked] = schema.item.vectors[-1].encode(schema.encoder.of_queries([query]))
        vectors = self._items.versions.newest_numbers[:, schema.item.spans[SENTENCE]]
        cosines: Floats = (vectors @ asked).take(self._numbers, mode="clip")
        return cosines * (cosines > NEAR)


class Matches:
    """One query's match with each row of the catalogue."""

    def __init__(
        self, query: str, catalog: Catalog, index: WordIndex, meanings: Meanings | None, learned: bool
    ) -> None:
        self._catalog, self._power = catalog, LEARNED_POWER if learned else POWER
        self._match = index.match(query, len(catalog.ids))
        if meanings:
            cosines = meanings.match(query)
            self._match[: len(cosines)] += cosines
        self.found: Mask = self._match > 0

    def shortlist(self, allowed: Mask, k: int) -> Ints:
        return best_rows(self._match, allowed, SPARE + k)

    def relevance(self, item_ids: list[str]) -> NDArray[np.float64]:
        return np.power(self._match[self._catalog.rows(item_ids)], self._power, dtype=np.float64)
