"""Keeps each stored click context beside its interest vector, encoding as few as it can."""

from collections import defaultdict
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
    predictors: dict[str, "Predictor"],
) -> None:
    """Give each row the vectors of its user's model.

    `encoded` has the contexts that a row's present vectors stand for. Those vectors are kept if the model
    is the same.
    """
    missing: dict[str, list[tuple[ClickContext, list[object], int]]] = defaultdict(list)
    vectors: dict[str, list[object]] = {}
    for user_id, row in rows.items():
        clicks, version = row.state.clicks, deployment.model_for(user_id)
        if not clicks or version is None:
            row.vectors = row.model_version = None
            continue
        old = encoded.get(user_id, []) if row.model_version == version else []
        if old == clicks:
            continue
        places = {(click.impression_id, click.item_id): place for place, click in enumerate(old)}
        row.model_version, own = version, vectors.setdefault(user_id, [])
        for click in clicks:
            place = places.get((click.impression_id, click.item_id))
            if place is not None and row.vectors is not None and old[place] == click:
                own.append(row.vectors[place])
            else:
                missing[version].append((click, own, len(own)))
                own.append(None)
    for version, wanted in missing.items():
        new = predictors[version].encode([click for click, _, _ in wanted])
        for (_, own, place), vector in zip(wanted, new, strict=True):
            own[place] = vector
    for user_id, own in vectors.items():
        rows[user_id].vectors = np.array(own, np.float32)
