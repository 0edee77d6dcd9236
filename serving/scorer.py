"""A request's way to its answer: source and filter the candidates, score them, select, record."""

import uuid
from collections.abc import Callable

import numpy as np

from feature_repo.online import UserRow
from serving import source
from serving.exploration import Selection
from serving.field_counts import count_fields
from serving.options import resolve
from serving.ranking import Ranking
from serving.record import completed
from serving.scoring import Visit
from serving.snapshot import Snapshots
from serving.user_row import History
from slatewise import clock
from slatewise.api import DEFAULT_K, RankRequest, RankResponse, request_ids
from slatewise.events import Answer
from slatewise.names import normal_fields, normal_name
from slatewise.registry import INCOMING
from slatewise.settings import Settings


class Scorer:
    """Answers one request at a time, from memory and one read of the online store.

    `refresh` takes in new models and materializations, and may run on another thread meanwhile. A server
    passes `warm`, so that no request waits for an index. `record` is given the record of each answer to a
    user. `seed` makes exploration repeatable.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        warm: bool = False,
        record: Callable[[Answer], object] | None = None,
        seed: int | None = None,
    ) -> None:
        self._settings, self._history, self._record = settings, History(settings), record
        self._snapshots, self._random = Snapshots(settings, warm), np.random.default_rng(seed)

    def refresh(self) -> None:
        self._history.refresh()
        self._snapshots.refresh()

    def rank(self, request: RankRequest, now: int | None = None, *, record: bool = True) -> RankResponse:
        """With `now`, item attributes and click rates are those of that time."""
        snapshot = self._snapshots.current if now is None else self._snapshots.at(now)
        user_id = None if request.user_id is None else request_ids([request.user_id], "user_id")[0]
        catalog, deployment, model = snapshot.catalog, snapshot.deployment, snapshot.model_for(user_id)
        options = resolve(request, self._settings, model.predictor.goals if model else None)
        incoming_arm = user_id is not None and deployment.version_for(user_id) == INCOMING
        share = 0 if incoming_arm else options.explore

        allowed = source.qualifying(request, catalog) if request.items is None else None
        if allowed is None:
            candidates = source.given(request, catalog)
            as_given = incoming_arm or (deployment.refused and options.ordered and candidates.bids is None)
        else:
            candidates, as_given = source.Candidates(source.sample(catalog, allowed)), False
        version = None if model is None else INCOMING if as_given else model.predictor.version

        row, degraded = self._history.read(user_id) if model and user_id else (UserRow(), False)
        answer = Answer(
            user_id or "",
            uuid.uuid4().hex,
            clock.now() if now is None else now,
            candidates.ids,
            candidates.fields,
            normal_fields(request.fields),
            normal_name(request.surface or ""),
            version,
            ordered=options.ordered and allowed is None,
            retrieved=allowed is not None,
        )
        if model and record:
            count_fields(model.predictor.bundle.schema, model.predictor.version, answer)
        visit = Visit(model.predictor, row, answer, options.weights) if model else None
        k = request.k or (DEFAULT_K if answer.retrieved else len(candidates.ids))
        ranking = Ranking(catalog, model, visit, k, self._random)
        if not candidates.ids:
            selection = Selection([])
        elif allowed is not None:
            selection = ranking.retrieved(allowed, share)
        else:
            selection = (
                ranking.incoming(candidates.ids, share) if as_given else ranking.given(candidates, share)
            )

        items = ranking.items(selection) if selection.ids else []
        if request.explain and items and visit and not as_given:
            visit.explain(items)
        elif request.explain:
            for item in items:
                item.explanation, item.factors = [], []
        if record and self._record and user_id:
            self._record(completed(answer, selection))
        return RankResponse(answer.impression_id, version, items, degraded=degraded)
