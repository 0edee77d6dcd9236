"""What the feature kernel reads: lists, their users' histories and the items in either, as flat arrays.

An item is a row of `Items`. `starts` cut a flat array into one run for each list, and close the last.
Indices in inner loops are unsigned, which spares the test for a negative one.
"""

from typing import Literal, NamedTuple

import numpy as np
from numba import njit

from slatewise.clock import SECOND
from slatewise.features.schema import Columns, Floats, Ints


class Factor(NamedTuple):
    """Something that moves a score, as an explanation or a report names it."""

    kind: Literal["field", "action", "context"]
    name: str


class Feature(NamedTuple):
    name: str
    factor: Factor


POPULARITY = Factor("context", "how others respond to the item")
CHOSEN = Feature("all.item_id.popularity", POPULARITY)
_LOGS = np.log(np.arange(512).clip(1))


class Lists(NamedTuple):
    """The lists to score, and the candidates that each was chosen from. A rank of 0 is unknown."""

    timestamps: Ints
    surfaces: Ints
    rates: Floats  # everyone's clicks, then their actions of each kind, per displayed item
    starts: Ints
    rows: Ints
    ranks: Ints
    candidate_starts: Ints
    candidate_rows: Ints
    candidate_ranks: Ints


class History(NamedTuple):
    """`earlier_*` have a line for each list, which points into the arrays below it and is padded with -1."""

    earlier_lists: Ints  # newest first
    list_timestamps: Ints
    list_surfaces: Ints
    list_starts: Ints
    list_rows: Ints
    list_clicked: Ints
    earlier_clicks: Ints  # newest first
    click_timestamps: Ints
    click_rows: Ints
    earlier_actions: Ints
    action_timestamps: Ints
    action_rows: Ints
    action_kinds: (
        Ints  # 0 is a click, 1 the schema's first; of those that it lacks, -2 a dislike and -1 others
    )


class Items(NamedTuple):
    """The item's id counts as field 0, so `tokens[row, 0]` is the same for all rows of one item.

    Tokens are numbered anew, so that scratch space for each is as small as the request. Blocks keep zeros
    for token 0, and so add up a field's slots without a branch for the empty ones.
    """

    tokens: Ints
    bounds: Ints  # field `f` has the slots from `bounds[f]` up to `bounds[f + 1]`
    token_count: int
    numbers: Floats
    number_slots: Ints  # the slot of each number's bucket, whose token is 0 where the number is missing

    @classmethod
    def of(cls, columns: Columns, item: Ints, tokens: Ints, numbers: Floats) -> Items:
        """From rows that are sorted by item."""
        bounds, number_slots = columns.after_id
        tokens, count = _renumbered(item, tokens, np.zeros(columns.token_count, np.int32))
        return cls(tokens, bounds, count, np.ascontiguousarray(numbers[:, : len(number_slots)]), number_slots)


@njit(cache=True)
def _renumbered(item: Ints, tokens: Ints, new: Ints) -> tuple[Ints, int]:
    out, count = np.empty((len(item), 1 + tokens.shape[1]), np.uint32), 0
    for row in range(len(item)):
        if row and item[row] == item[row - 1]:
            out[row, 0] = out[row - 1, 0]
        else:
            out[row, 0] = count = count + 1
        for slot in range(tokens.shape[1]):
            token = np.uint32(tokens[row, slot])
            unseen = (token > 0) & (new[token] == 0)
            count += unseen
            out[row, 1 + slot] = new[token] = new[token] + unseen * count
    return out, count + 1


@njit(cache=True)
def touches(at: int, lists: Lists, history: History, items: Items, shown: Ints) -> tuple[Ints, Ints, Ints]:
    """The clicks and actions before list `at`, oldest first: their timestamps, rows and kinds.

    An action brings no fields, so its item has those of its newest display. `shown` is scratch space, with
    a zero for each token.
    """
    clicks, actions = history.earlier_clicks[at], history.earlier_actions[at]
    count, end = _length(clicks), _length(actions)
    size = count + end
    timestamps, rows, kinds = np.empty(size, np.int64), np.empty(size, np.int32), np.zeros(size, np.int32)
    for place in range(count):
        click = clicks[count - 1 - place]
        timestamps[place], rows[place] = history.click_timestamps[click], history.click_rows[click]
    if count < size:
        _note_displays(at, lists, history, items, shown, 1)
        times = history.action_timestamps
        while end:  # each name's actions are in order of time: merge in one such run, from its newest
            start = end - 1
            while start and times[actions[start - 1]] >= times[actions[start]]:
                start -= 1
            old, place = count - 1, count + end - start - 1
            for action in actions[start:end]:
                while old >= 0 and timestamps[old] > times[action]:
                    timestamps[place], rows[place], kinds[place] = timestamps[old], rows[old], kinds[old]
                    old, place = old - 1, place - 1
                row = history.action_rows[action]
                displayed = shown[items.tokens[row, 0]]
                timestamps[place], kinds[place] = times[action], history.action_kinds[action]
                rows[place], place = displayed - 1 if displayed else row, place - 1
            count, end = count + end - start, start
        _note_displays(at, lists, history, items, shown, 0)
    return timestamps, rows, kinds


@njit(cache=True)
def _length(line: Ints) -> int:
    """Without its padding."""
    length = len(line)
    while length and line[length - 1] < 0:
        length -= 1
    return length


@njit(cache=True)
def _note_displays(at: int, lists: Lists, history: History, items: Items, shown: Ints, on: int) -> None:
    for earlier in history.earlier_lists[at, ::-1]:
        if earlier >= 0:
            for row in history.list_rows[history.list_starts[earlier] : history.list_starts[earlier + 1]]:
                shown[items.tokens[row, 0]] = on * (row + 1)
    for row in lists.candidate_rows[lists.candidate_starts[at] : lists.candidate_starts[at + 1]]:
        shown[items.tokens[row, 0]] = on * (row + 1)


@njit(cache=True)
def recency(elapsed: int) -> float:
    """1 for just now, falling with the logarithm of the time to 0 at about a year, as for never."""
    return float(max(0.0, 1 - np.log1p(max(elapsed, 0) / SECOND) / 17))


@njit(cache=True)
def log1p_mean(total: float, count: int) -> float:
    """`log1p(total / count)` for whole numbers, mostly from a table."""
    whole = int(total) + count
    return float(_LOGS[whole] - _LOGS[count] if whole < len(_LOGS) else np.log1p(total / count))
