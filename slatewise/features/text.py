"""Text as words, in any script and with no dictionary."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from unicodedata import normalize
from zlib import crc32

import regex

from slatewise.events import Fields, Value

MAX_CHARACTERS = 2000  # that are read of a value
MAX_WORDS = 50_000
_CACHED_PARTS, _CACHED_CHARACTERS = 100_000, 30
_CHECKED_NUMBERS = 32

# Scripts that put no spaces between words, and Korean, which puts none before its particles.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUNS = regex.compile(rf"([{_UNSPACED}]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+)", regex.V1)
_LETTERS, _HAN = regex.compile(r"\X"), regex.compile(r"\p{Han}")
# What people leave out when they type: accents, Hebrew's and Arabic's vowels and Arabic's stretching stroke.
_OPTIONAL = regex.compile(r"[\p{M}&&[\u0300-\u036f\p{Block=Hebrew}\p{Block=Arabic}]]|\u0640", regex.V1)
_SILENT = str.maketrans("™℠", "  ", "'’ʼ´`\u00ad")  # before NFKD, which would make `Nike™` one word, `NikeTM`
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_HYPHENATED = regex.compile(r"\b([a-z]+)-([a-z]+)")  # `T-shirt` is also `tshirt`
_PLURAL = regex.compile(r"(?<=[a-z](ss|us|x|ch|sh|[a-z]o))es?$|(?<=[a-z]{2}[^su])s$")
_FINAL_Y = regex.compile(r"(?<=[a-z]{2})ie$")  # `movies` and `movie`, `batteries` and `battery`
_WORDLESS = regex.compile(r"((\w+:/|data:\w+)?/|www\.|\d{4}-\d\d-\d\d( \d\d:)?)\S*$")  # an address or a date


def words(value: Value) -> list[str]:
    """Of a text or a list of them. Case, accents and English plurals make no difference."""
    if isinstance(value, list):
        value = "" if is_numbers(value) else " ".join(map(str, value))
    if not isinstance(value, str) or _WORDLESS.match(value):
        return []
    return list(chain.from_iterable(map(_known.__getitem__, value[:MAX_CHARACTERS].split())))


def is_numbers(values: Sequence[str | float]) -> bool:
    """Those of a table's cell are text. A vector is told by its start, which is far quicker."""
    try:
        return all(map(math.isfinite, map(float, values[:_CHECKED_NUMBERS])))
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
    if part.isascii() and part.isalnum():  # nothing below would change it
        return [_singular(part.lower())]
    folded = normalize("NFKD", part.translate(_SILENT)).casefold()
    plain = normalize("NFC", _OPTIONAL.sub("", folded)).translate(_STROKED)
    found = []
    for unspaced, word in _RUNS.findall(" ".join([plain, *map("".join, _HYPHENATED.findall(plain))])):
        if word:
            found.append(_singular(word))
        else:  # each pair of letters stands for a word, and a Chinese character is one by itself
            letters = _LETTERS.findall(unspaced)
            found += map(str.__add__, letters, letters[1:], strict=False)
            found += letters if len(letters) == 1 else _HAN.findall(unspaced)
    return found


def _singular(word: str) -> str:
    return _FINAL_Y.sub("y", _PLURAL.sub("", word)) if word.endswith(("e", "s")) else word


class _Known(dict[str, list[str]]):
    """The words of the parts met lately. Looking one up takes a fraction of what `lru_cache` does."""

    def __missing__(self, part: str) -> list[str]:
        found = _split(part)
        if len(part) < _CACHED_CHARACTERS:
            if len(self) >= _CACHED_PARTS:
                self.clear()
            self[part] = found
        return found


_known = _Known()
