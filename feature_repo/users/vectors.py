"""Keeps each stored click context beside its interest vector, encoding as few as it can."""

from collections import defaultdict
from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from feature_repo.online import UserRow
from slatewise.registry import Deployment
from slatewise.slate import ClickContext

if TYPE_CHECKING:
    from slatewise.model.predictor import Predictor

_KEY = attrgetter("impression_id", "item_id")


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
    waiting: dict[str, list[tuple[UserRow, list[int] | None, list[ClickContext]]]] = defaultdict(list)
    for user_id, row in rows.items():
        clicks, version = row.state.clicks, deployment.model_for(user_id)
        if not clicks or version is None:
            row.vectors = row.model_version = None
        elif (old := encoded.get(user_id, []) if row.model_version == version else []) != clicks:
            row.vectors = row.vectors if old else None
            waiting[version].append((row, *_places(clicks, old)))
    for version, own in waiting.items():
        new, end = predictors[version].encode([click for *_, lacking in own for click in lacking]), 0
        for row, places, lacking in own:
            vectors = new[end : (end := end + len(lacking))]
            if row.vectors is not None:
                vectors = np.concatenate([row.vectors, vectors])
                vectors = vectors if places is None else vectors.take(places, 0)
            row.vectors, row.model_version = vectors, version


def newly_joined(clicks: list[ClickContext], old: list[ClickContext]) -> list[ClickContext]:
    if clicks[: len(old)] == old:
        return clicks[len(old) :]
    kept, others = _compare(clicks, old)
    return [click for click in clicks[len(kept) :] if _KEY(click) not in others]


def _places(
    clicks: list[ClickContext], old: list[ClickContext]
) -> tuple[list[int] | None, list[ClickContext]]:
    """Each click's place among the old clicks followed by those that lack a vector, and the latter.

    There are no places if that is already the order of the clicks, as it usually is in a head.
    """
    if clicks[: len(old)] == old:
        return None, clicks[len(old) :]
    kept, others = _compare(clicks, old)
    places, lacking = list(kept), list[ClickContext]()
    for click in clicks[len(kept) :]:
        at = others.get(_KEY(click))
        if at is None or (old[at] is not click and old[at].unpacked() != click):
            at = len(old) + len(lacking)
            lacking.append(click)
        places.append(at)
    return places, lacking


def _compare(clicks: list[ClickContext], old: list[ClickContext]) -> tuple[range, dict[object, int]]:
    """The places of the last old clicks, if `clicks` begins with them as usual, and the others' by key."""
    start = old.index(clicks[0]) if clicks and clicks[0] in old else len(old)
    if clicks[: len(old) - start] != old[start:]:
        start = len(old)
    return range(start, len(old)), dict(zip(map(_KEY, old[:start]), count()))
