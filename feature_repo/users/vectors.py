"""Keeps each stored click context beside its interest vector, encoding as few as it can."""

from collections import defaultdict
from itertools import count, repeat
from typing import TYPE_CHECKING

import numpy as np

from feature_repo.online import UserRow
from slatewise.registry import Deployment
from slatewise.slate import ClickContext

if TYPE_CHECKING:
    from slatewise.model.predictor import Predictor


def encode_rows(
    rows: dict[str, UserRow],
    encoded: dict[str, list[ClickContext]],
    deployment: Deployment,
    predictors: dict[str, Predictor],
) -> None:
    """Give each row the vectors of its user's model.

    `encoded` has the contexts that a row's present vectors stand for. Those vectors are kept if the model
    is the same.
    """
    waiting: dict[str, list[tuple[UserRow, list[int]]]] = defaultdict(list)  # each click's old place, or -1
    for user_id, row in rows.items():
        clicks, version = row.state.clicks, deployment.model_for(user_id)
        if not clicks or version is None:
            row.vectors = row.model_version = None
        elif (old := encoded.get(user_id, []) if row.model_version == version else []) != clicks:
            waiting[version].append((row, _places(clicks, old)))
    for version, own in waiting.items():
        wanted = [row.state.clicks[at] for row, places in own for at, old in enumerate(places) if old < 0]
        new, start = predictors[version].encode(wanted), 0
        for row, places in own:
            missing = np.array(places) < 0
            vectors = np.empty((len(places), new.shape[1]), np.float32)
            if row.vectors is not None and max(places) >= 0:
                row.vectors.take(places, 0, out=vectors, mode="clip")
            vectors[missing] = new[start : (start := start + places.count(-1))]
            row.vectors, row.model_version = vectors, version


def _places(clicks: list[ClickContext], old: list[ClickContext]) -> list[int]:
    """Most are the very same objects, and need no comparing."""
    by_object = dict(zip(map(id, old), count()))
    places = list(map(by_object.get, map(id, clicks), repeat(-1)))
    for left in set(range(len(old))).difference(places):
        if (click := old[left].unpacked()) in clicks:
            places[clicks.index(click)] = left
    return places
