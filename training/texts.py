"""Which fields are text, and what a model keeps of their words."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from slatewise.events import QUERY, Fields, Value
from slatewise.features.schema import Field
from slatewise.features.terms import Text, Texts
from slatewise.features.text import rarities, words
from training.privacy import Holders

MAX_TEXTS = 8
MAX_TERMS = 48
MAX_WORD_SLOTS = 20
MAX_WORD_TOKENS = 20_000
SAMPLED = 20_000
SENTENCE_WORDS = 3  # values with fewer are labels if they recur, as names are
MANY_VALUES = 100  # so many distinct sentences are no labels, even if each product comes in a dozen sizes
COMMON = 0.3  # a word in more of the values than this is not counted

_TITLE = re.compile(r"title|description|^((product|item)_?)?name$")


def is_prose(name: str, values: Sequence[Value], recurs: bool) -> bool:
    """A title or a description, and not an id, a date or a brand. If it `recurs`, it would do as a label."""
    sample = values[:: 1 + len(values) // 2000]
    texts = [value for value in sample if isinstance(value, str)]
    found = list(chain.from_iterable(map(words, texts)))
    if 2 * len(texts) <= len(sample) or not found:
        return False
    lettered = sum(not any(map(str.isdigit, word)) for word in found) / len(found)
    spaced = np.mean([" " in text for text in texts])
    varied = len(set(texts)) > min(len(texts) / 5, MANY_VALUES) and len(found) >= SENTENCE_WORDS * len(texts)
    return bool(lettered > (0.2 if spaced > 0.5 else 0.5) and (varied or not recurs or _TITLE.search(name)))


def word_field(name: str, values: Sequence[Value], holders: Holders) -> list[Field]:
    """The recurring words of a short text, to be embedded and counted as tags are."""
    documents, allowed = list(map(words, values[:: 1 + len(values) // SAMPLED])), holders.labels(name, words)
    counts = Counter(filter(allowed.__contains__, chain.from_iterable(map(dict.fromkeys, documents))))
    kept = [word for word, n in counts.most_common(MAX_WORD_TOKENS) if 2 < n <= COMMON * len(documents)]
    known = set(kept)
    lengths = [len(known.intersection(document)) for document in documents]
    if not kept or np.mean(lengths) > MAX_WORD_SLOTS:
        return []
    return [Field(name, kept, _slots(lengths, MAX_WORD_SLOTS), words=True)]


def choose_texts(
    rows: Sequence[Fields], prose: Sequence[str], labels: Sequence[str], holders: Holders
) -> Texts:
    """`labels` are further fields that a query may match. The query itself may be on a table's rows."""
    rows = rows[:: 1 + len(rows) // SAMPLED]
    columns = {
        name: [words(row.get(name)) for row in rows]
        for name in dict.fromkeys([*prose, *labels])
        if name != QUERY
    }
    fields = [
        Text(name, _slots([len(set(own)) for own in column if own], MAX_TERMS), name in prose)
        for name, column in columns.items()
        if any(column)
    ][:MAX_TEXTS]
    documents = [chain.from_iterable(own) for own in zip(*(columns[one.name] for one in fields), strict=True)]
    allowed = set[str]().union(*(holders.labels(field.name, words) for field in fields))
    return Texts(fields, {word: rarity for word, rarity in rarities(documents).items() if word in allowed})


def _slots(lengths: Sequence[int], most: int) -> int:
    return int(np.clip(np.ceil(np.quantile(lengths, 0.99)), 1, most))
