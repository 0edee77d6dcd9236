"""What came of displayed items: the labels that training fits and that backtests are judged on."""

from collections.abc import Sequence
from itertools import chain, starmap
from typing import NamedTuple

import mmh3
import numpy as np

from slatewise.events import CLICK
from slatewise.features.examples import clicked
from slatewise.features.schema import Floats, Ints, Schema
from slatewise.objective import REVENUE
from slatewise.slate import Sampled, Slate
from training.cap import Cap


class Outcomes(NamedTuple):
    # A row per display:
    clicked: Ints
    reached: Ints  # a column for each of the schema's goals
    revenue: Floats
    weight: Ints  # in the loss: 0 past the user's daily cap on the item
    boost: Floats  # the factor that the answer's rules gave the score; 0 if they fixed the item's slot
    offset: Floats  # is added to the click's logit; 0 in a displayed list
    # A row per list:
    matured: Floats  # for each goal, the share of the list's outcomes that have had time to come
    users: Ints  # a hash of the id
    recorded: Ints  # 1 if the server recorded its answer
    sampled: Ints  # 1 if it stands for an action


def goals_reached(slate: Slate) -> dict[tuple[str, str], int]:
    """When each goal but the click was first reached on each item."""
    reached: dict[tuple[str, str], int] = {}
    earned = slate.revenue()
    for action in slate.actions:
        goals = [action.action] * (action.action not in (CLICK, REVENUE))
        for goal in goals + [REVENUE] * (action.revenue > 0 and earned[action.item_id] > 0):
            key = goal, action.item_id
            reached[key] = min(action.timestamp, reached.get(key, action.timestamp))
    return reached


def outcomes_of(
    schema: Schema, lists: Sequence[tuple[str, Slate]], starts: Ints, window: int, end: int, cap: Cap
) -> Outcomes:
    """`end` is the time up to which the log is known."""
    slates = [slate for _, slate in lists]
    columns = {goal.name: at for at, goal in enumerate(schema.goals)}
    reached, revenue = np.zeros((starts[-1], len(columns)), np.int8), np.zeros(starts[-1], np.float32)
    boost = np.ones(starts[-1], np.float32)
    for slate, start in zip(slates, starts.tolist(), strict=False):
        if slate.answer and (steered := slate.answer.boosted | dict.fromkeys(slate.answer.pinned, 0.0)):
            boost[start : start + len(slate.items)] = [steered.get(item, 1.0) for item in slate.items]
        if slate.actions:
            for goal, item in goals_reached(slate):
                if goal in columns:
                    reached[start + slate.items.index(item), columns[goal]] = 1
            for item, amount in slate.revenue().items():
                revenue[start + slate.items.index(item)] = amount
    ages, matured = (
        end - np.array([slate.timestamp for slate in slates]),
        np.empty((len(slates), len(columns)), "f4"),
    )
    for at, one in enumerate(schema.goals):
        matured[:, at] = one.matured(ages)
    users = np.array([mmh3.hash(user_id) for user_id, _ in lists], np.int32)
    recorded = np.array([slate.answer is not None for slate in slates], np.int8)
    weight = np.fromiter(chain.from_iterable(starmap(cap.weights, lists)), np.int8)
    sampled, offset = np.zeros(len(slates), np.int8), np.zeros(starts[-1], np.float32)
    for at, slate in enumerate(slates):
        if type(slate) is Sampled:
            # Beside displayed lists, it teaches nothing of what follows a click.
            sampled[at], offset[starts[at] : starts[at + 1]] = 1, slate.offsets
            matured[at] = not schema.calibrated
    labels = clicked(slates, starts, window)
    return Outcomes(labels, reached, revenue, weight, boost, offset, matured, users, recorded, sampled)
