"""A request's way to its answer: source and filter the candidates, score them, select."""

import uuid

from feature_repo.online import UserRow
from serving import source
from serving.catalog import Catalog
from serving.explain import explain
from serving.filter import Mask
from serving.history import History
from serving.selector import best_rows, exploration_slots, select
from serving.snapshot import Snapshots
from serving.visit import Visit
from slatewise import clock
from slatewise.api import DEFAULT_K, RankedItem, RankRequest, RankResponse, request_ids
from slatewise.features.schema import Ints
from slatewise.settings import Settings
from slatewise.slate import Slate


class Scorer:
    """Answers one request at a time, from memory and one read of the online store.

    `refresh` takes in new models and materializations, and may run on another thread meanwhile. A server
    passes `warm`, so that no request waits for an index.
    """

    def __init__(self, settings: Settings, *, warm: bool = False) -> None:
        self._settings, self._history = settings, History(settings)
        self._snapshots = Snapshots(settings, warm)
        self.refresh = self._snapshots.refresh

    def rank(self, request: RankRequest, now: int | None = None) -> RankResponse:
        """With `now`, item attributes and click rates are those of that time."""
        snapshot = self._snapshots.current if now is None else self._snapshots.at(now)
        user_id = None if request.user_id is None else request_ids([request.user_id], "user_id")[0]
        catalog, model = snapshot.catalog, snapshot.model_for(user_id)
        k = request.k or (DEFAULT_K if request.items is None else len(request.items))
        share = self._settings.explore_share if request.explore is None else request.explore
        explore = exploration_slots(k, share)
        given = None if request.items is None else source.given(request, catalog)

        moment = clock.now() if now is None else now
        slate = Slate(uuid.uuid4().hex, moment, fields=request.fields or {}, surface=request.surface or "")
        row = self._history.read(user_id) if model and user_id else UserRow()
        visit = Visit(model.predictor, row or UserRow(), slate) if model else None

        def shortlist(allowed: Mask) -> Ints:
            if model and visit:
                return model.retriever.shortlist(visit, allowed, k)
            return best_rows(catalog.click_rate, allowed, k)

        candidates = given or source.retrieved(request, catalog, shortlist, explore)
        items = _ranked(candidates, catalog, visit, k, explore, request.explain) if candidates.ids else []
        version = model.predictor.version if model else None
        return RankResponse(slate.impression_id, version, items, degraded=row is None)


def _ranked(
    candidates: source.Candidates, catalog: Catalog, visit: Visit | None, k: int, explore: int, reasons: bool
) -> list[RankedItem]:
    ids = candidates.ids
    if visit:
        expected, attention = visit.score(ids, candidates.fields)
        scores = expected["click"]
    else:
        scores = catalog.click_rate[catalog.rows(ids)]
    worth = scores if candidates.bids is None else scores * candidates.bids
    chosen, explored = select(worth, k, explore, catalog.shown[catalog.rows(ids)] if explore else None)
    score = scores.tolist()
    items = [RankedItem(ids[at], score[at], at in explored) for at in chosen]
    if reasons:
        for item, at in zip(items, chosen, strict=True):
            item.explanation = explain(visit.state.clicks, attention[at]) if visit else []
    return items
