"""Text as words, in any script and with no dictionary."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from unicodedata import normalize
from zlib import crc32

import regex

from slatewise.events import Fields, Value

MAX_CHARACTERS = 2000  # that are read of a value
MAX_WORDS = 50_000
_CACHED_CHARACTERS = 30

# Scripts that put no spaces between words, and Korean, which puts none before its particles.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUNS = regex.compile(rf"([{_UNSPACED}]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+)", regex.V1)
_LETTERS, _HAN = regex.compile(r"\X"), regex.compile(r"\p{Han}")
# What people leave out when they type: accents, Hebrew's and Arabic's vowels, soft hyphens, apostrophes.
_OPTIONAL = regex.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u00ad'’]")
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_PLURAL = regex.compile(r"(?<=[a-z](ss|x|ch|sh))es?$|(?<=[a-z]{2}[^su])s$")
_FINAL_Y = regex.compile(r"(?<=[a-z]{2})ie$")  # `movies` and `movie`, `batteries` and `battery`
_ADDRESS = regex.compile(r"(https?:/|data:\w+)?/\S*$")


def words(value: Value) -> list[str]:
    """Of a text or a list of them. Case, accents and English plurals make no difference."""
    if isinstance(value, list):
        value = "" if is_numbers(value) else " ".join(map(str, value))
    if not isinstance(value, str) or _ADDRESS.match(value):
        return []
    return [
        word
        for part in value[:MAX_CHARACTERS].split()
        for word in (_cached_split if len(part) < _CACHED_CHARACTERS else _split)(part)
    ]


def is_numbers(values: Sequence[str | float]) -> bool:
    """Those of a table's cell are text."""
    try:
        return all(map(math.isfinite, map(float, values[:3])))
    except ValueError, OverflowError:
        return False


def weighted_words(fields: Fields, ignored: Collection[str] = ()) -> dict[str, float]:
    """All of an item's words. Those of a short field, such as the title, weigh most."""
    weights: dict[str, float] = {}
    for name, value in fields.items():
        if name not in ignored and (own := words(value)):
            weight = len(own) ** -0.5
            for word in own:
                weights[word] = weights.get(word, 0) + weight
    return weights


def rarities(documents: Sequence[Iterable[str]]) -> dict[str, float]:
    """The inverse document frequency of the words that recur, where that of any other word is 1."""
    counts, size = Counter(chain.from_iterable(map(dict.fromkeys, documents))), len(documents) + 1
    return {
        word: round(math.log(size / count) / math.log(size), 3)
        for word, count in counts.most_common(MAX_WORDS)
        if count > 1
    }


def word_hash(word: str) -> int:
    return crc32(word.encode())


def _split(part: str) -> list[str]:
    plain = normalize("NFC", _OPTIONAL.sub("", normalize("NFKD", part).casefold())).translate(_STROKED)
    found = []
    for unspaced, word in _RUNS.findall(plain):
        if word:
            found.append(_FINAL_Y.sub("y", _PLURAL.sub("", word)))
        else:  # each pair of letters stands for a word, and a Chinese character is one by itself
            letters = _LETTERS.findall(unspaced)
            found += map(str.__add__, letters, letters[1:], strict=False)
            found += letters if len(letters) == 1 else _HAN.findall(unspaced)
    return found


_cached_split = lru_cache(100_000)(_split)
