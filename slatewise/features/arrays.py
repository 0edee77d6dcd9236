"""What the feature kernel reads: lists, their users' histories and the items in either, as flat arrays.

An item is a row of `Items`. `starts` cut a flat array into one run for each list, and end with its length.
"""

from typing import Literal, NamedTuple

import numpy as np
from numba import njit

from slatewise.clock import SECOND
from slatewise.features.schema import Floats, Ints


class Factor(NamedTuple):
    """Something that moves a score, as an explanation or a report names it."""

    kind: Literal["field", "action", "context"]
    name: str


class Feature(NamedTuple):
    name: str
    factor: Factor


POPULARITY = Factor("context", "how others respond to the item")
CHOSEN = Feature("all.item_id.popularity", POPULARITY)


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
    """The item's id counts as field 0, so `tokens[row, 0]` is the same for all rows of one item."""

    tokens: Ints
    bounds: Ints  # field `f` has the slots from `bounds[f]` up to `bounds[f + 1]`
    token_count: int
    numbers: Floats
    number_slots: Ints  # the slot of each number's bucket, whose token is 0 where the number is missing


@njit(cache=True)
def touches(at: int, lists: Lists, history: History, items: Items, shown: Ints) -> tuple[Ints, Ints, Ints]:
    """The clicks and actions before list `at`, oldest first: their timestamps, rows and kinds.

    An action brings no fields, so its item has those of its newest display. `shown` is scratch space, with
    a zero for each token.
    """
    clicks, actions = history.earlier_clicks[at], history.earlier_actions[at]
    size = (clicks >= 0).sum() + (actions >= 0).sum()
    timestamps, rows, kinds = np.empty(size, np.int64), np.empty(size, np.int32), np.zeros(size, np.int32)
    count = 0
    for click in clicks[::-1]:
        if click >= 0:
            timestamps[count], rows[count] = history.click_timestamps[click], history.click_rows[click]
            count += 1
    if count < size:
        _note_displays(at, lists, history, items, shown, 1)
        for action in actions[::-1]:
            if action >= 0:
                row = history.action_rows[action]
                displayed = shown[items.tokens[row, 0]]
                timestamps[count], kinds[count] = (
                    history.action_timestamps[action],
                    history.action_kinds[action],
                )
                rows[count] = displayed - 1 if displayed else row
                count += 1
        _note_displays(at, lists, history, items, shown, 0)
    for end in range(1, size):  # a stable sort of a few sorted runs, which compiles far faster than numpy's
        place, timestamp, row, kind = end, timestamps[end], rows[end], kinds[end]
        while place and timestamps[place - 1] > timestamp:
            timestamps[place], rows[place], kinds[place] = (
                timestamps[place - 1],
                rows[place - 1],
                kinds[place - 1],
            )
            place -= 1
        timestamps[place], rows[place], kinds[place] = timestamp, row, kind
    return timestamps, rows, kinds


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
