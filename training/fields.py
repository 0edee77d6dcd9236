"""Which fields a model reads and how, decided from the data alone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

import numpy as np

from slatewise.events import Fields, Value
from slatewise.features.schema import Columns, Field, as_labels, as_number
from slatewise.features.terms import Texts
from slatewise.features.vectors import Vector, find_vector
from training.privacy import MIN_USERS, Holders
from training.texts import choose_texts, is_prose, word_field

MAX_FIELDS = 40
MAX_VALUES = 50_000
MAX_SLOTS = 10
MAX_CODES = 2000
KNOTS = 32
MAX_VECTORS = 4

_LEAK = "it gives the click away"


def choose_columns(
    rows: Iterable[Fields],
    holders: Holders,
    ignored: Collection[str],
    leaks: Collection[str],
    more: Iterable[tuple[str, Value]] = (),
    *,
    texts: bool = True,
    searched: bool = False,
) -> tuple[Columns, dict[str, str]]:
    """The columns for the fields of `rows`, and the reason for each field that is left out.

    `more` has further values of those fields. `texts` keeps the words of prose for matching, and where
    the rows are `searched`, those of labels too.
    """
    rows, more = list(rows), list(more)
    varying = {name for name, _ in more}
    values: defaultdict[str, list[Value]] = defaultdict(list)
    for name, value in chain(chain.from_iterable(row.items() for row in rows), more):
        if value not in (None, "", []):
            values[name].append(value)
    fields, vectors, prose = list[Field](), list[Vector](), list[str]()
    named = list(filter(holders.allows, values))
    left_out = {"(not named)": f"fewer than {MIN_USERS} users have them"} if len(named) < len(values) else {}
    for name in sorted(named, key=lambda name: (-len(values[name]), name)):
        own = values[name]
        if name in ignored:
            left_out[name] = "it is in ignore_fields"
        elif name in leaks:
            left_out[name] = _LEAK
        elif len(own) == len(rows) and name not in varying and all(value == own[0] for value in own):
            left_out[name] = "it never varies"
        elif (vector := find_vector(name, own)) and holders.allows_vector(name, vector.length):
            vectors.append(vector)
            left_out[name] = f"only the {MAX_VECTORS} most often filled vectors are used"
        elif len(fields) >= MAX_FIELDS:
            left_out[name] = f"only the {MAX_FIELDS} most often filled fields are used"
        else:
            found = _describe(name, own, holders)
            if is_prose(name, own, recurs=bool(found)):
                prose.append(name)
                found += word_field(name, own, holders)
            fields += found
            left_out[name] = "its values hardly ever recur among items or users, as with an id"
    labels = [field.name for field in fields if field.values and searched]
    columns = Columns(
        fields, vectors[:MAX_VECTORS], choose_texts(rows, prose, labels, holders) if texts else Texts()
    )
    return columns, {name: reason for name, reason in left_out.items() if name not in columns.names}


def find_leaks(
    rows: Sequence[Fields], clicked: Sequence[bool], share: float, purity: float = 0.98
) -> set[str]:
    """The fields whose values pick out at least `share` of the clicked rows, with that `purity`.

    Nothing known before a click does that. A dwell time, filled or above zero only where clicked, does.
    """
    labels = np.array(clicked, bool)
    if not 0 < labels.sum() < (1 - 4 * (1 - purity)) * len(labels):  # else chance alone comes close
        return set()
    names = Counter(chain.from_iterable(rows)).most_common(10 * MAX_FIELDS)
    enough = max(10, share * labels.sum())
    return {
        name for name, _ in names if _give_aways([row.get(name) for row in rows], labels, purity) >= enough
    }


def _give_aways(values: list[Value], labels: np.ndarray, purity: float) -> int:
    if values.count(values[0]) == len(values):
        return 0
    numbers = np.array([as_number(value) for value in values])
    numeric = ~np.isnan(numbers)
    groups = [
        None if value is None else is_number or str(value)
        for value, is_number in zip(values, numeric, strict=True)
    ]
    shown, clicks = Counter(groups), Counter(group for group, hit in zip(groups, labels, strict=True) if hit)
    found = [sum(n for group, n in clicks.items() if n >= max(10, purity * shown[group]))]
    filled = np.array([value is not None for value in values])
    subsets = [filled]
    if len(unclicked := numbers[numeric & ~labels]):
        subsets += [numbers > unclicked.max(), numbers < unclicked.min(), numbers > unclicked.min()]
    return max(found + [int(labels[s].sum()) for s in subsets if s.any() and labels[s].mean() >= purity])


def _describe(name: str, values: list[Value], holders: Holders) -> list[Field]:
    """As a number, as labels, as both or as neither."""
    numbers = np.array([as_number(value) for value in values])
    numbers = numbers[~np.isnan(numbers)]
    if 2 * len(numbers) > len(values):
        quantiles = np.quantile(numbers, np.linspace(0, 1, KNOTS + 1), method="nearest").tolist()
        knots = np.unique(holders.blurred(name, quantiles))
        numbers.sort()
        ranks = (numbers.searchsorted(knots) + numbers.searchsorted(knots, "right")) / (2 * len(numbers))
        fields = [Field(name, knots=knots.tolist(), ranks=ranks.tolist())]
        # Whole numbers that recur may be codes, such as a category's id, whose order means nothing.
        if (numbers % 1 == 0).all() and 2 < len(np.unique(numbers)) <= min(MAX_CODES, len(numbers) / 5):
            fields.append(_category(name, values, holders))
        return [field for field in fields if field.knots or field.values]
    field = _category(name, values, holders)
    known = set(field.values)
    return [field] * (sum(not known.isdisjoint(as_labels(value)) for value in values) >= 0.1 * len(values))


def _category(name: str, values: list[Value], holders: Holders) -> Field:
    labels = [as_labels(value) for value in values]
    counts = Counter(filter(holders.labels(name).__contains__, chain.from_iterable(labels)))
    recurring = [label for label, count in counts.most_common(MAX_VALUES) if count > 1]
    return Field(name, recurring, min(MAX_SLOTS, max(map(len, labels))))
