"""Which fields a model reads and how, decided from the data alone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

import numpy as np

from slatewise.events import Fields, Value
from slatewise.features.schema import Columns, Field, as_labels, as_number
from training.privacy import MIN_USERS, Holders

MAX_FIELDS = 40
MAX_VALUES = 50_000
MAX_SLOTS = 10
MAX_CODES = 2000
KNOTS = 32
FREE_TEXT_WORDS = 6

_LEAK = "it gives the click away"
_RARE = f"fewer than {MIN_USERS} users have"


def choose_columns(
    rows: Iterable[Fields],
    holders: Holders,
    ignored: Collection[str],
    leaks: Collection[str],
    more: Iterable[tuple[str, Value]] = (),
) -> tuple[Columns, dict[str, str]]:
    """The columns for the fields of `rows`, and the reason for each field that is left out.

    `more` has further values of those fields.
    """
    rows, more = list(rows), list(more)
    varying = {name for name, _ in more}
    values: defaultdict[str, list[Value]] = defaultdict(list)
    for name, value in chain(chain.from_iterable(row.items() for row in rows), more):
        if value not in (None, "", []):
            values[name].append(value)
    fields: list[Field] = []
    named = list(filter(holders.allows, values))
    left_out = {"(not named)": f"{_RARE} them"} if len(named) < len(values) else {}
    for name in sorted(named, key=lambda name: (-len(values[name]), name)):
        found: list[Field] | str
        if name in ignored:
            found = "it is in ignore_fields"
        elif name in leaks:
            found = _LEAK
        elif len(fields) >= MAX_FIELDS:
            found = f"only the {MAX_FIELDS} most often filled fields are used"
        else:
            always_filled = len(values[name]) == len(rows) and name not in varying
            found = _describe(name, values[name], always_filled, holders)
        if isinstance(found, str):
            left_out[name] = found
        else:
            fields += found
    return Columns(fields), left_out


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


def _describe(name: str, values: list[Value], always_filled: bool, holders: Holders) -> list[Field] | str:
    if always_filled and all(value == values[0] for value in values):
        return "it never varies"
    numbers = np.array([as_number(value) for value in values])
    numbers = numbers[~np.isnan(numbers)]
    if 2 * len(numbers) > len(values):
        quantiles = np.quantile(numbers, np.linspace(0, 1, KNOTS + 1), method="nearest").tolist()
        if not len(knots := np.unique(holders.blurred(name, quantiles))):
            return f"{_RARE} a number in it"
        numbers.sort()
        ranks = (numbers.searchsorted(knots) + numbers.searchsorted(knots, "right")) / (2 * len(numbers))
        fields = [Field(name, knots=knots.tolist(), ranks=ranks.tolist())]
        # Whole numbers that recur may be codes, such as a category's id, whose order means nothing.
        if (numbers % 1 == 0).all() and 2 < len(np.unique(numbers)) <= min(MAX_CODES, len(numbers) / 5):
            fields.append(_category(name, values, holders))
        return [field for field in fields if field.knots or field.values]
    texts = [value for value in values[:5000] if isinstance(value, str)]
    if 2 * len(texts) > len(values[:5000]) and np.mean([len(t.split()) for t in texts]) > FREE_TEXT_WORDS:
        return "it is free text"
    field = _category(name, values, holders)
    known = set(field.values)
    if sum(not known.isdisjoint(as_labels(value)) for value in values) < 0.1 * len(values):
        return "its values hardly ever recur among items or users, as with an id"
    return [field]


def _category(name: str, values: list[Value], holders: Holders) -> Field:
    labels = [as_labels(value) for value in values]
    counts = Counter(filter(holders.labels(name).__contains__, chain.from_iterable(labels)))
    recurring = [label for label, count in counts.most_common(MAX_VALUES) if count > 1]
    return Field(name, recurring, min(MAX_SLOTS, max(map(len, labels))))
