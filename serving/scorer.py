"""A request's way to its answer: source and filter the candidates, score them, select, record."""

import os
from collections.abc import Callable
from functools import partial

import numpy as np

from feature_repo.online import UserRow
from serving.answer_record import completed
from serving.field_counts import count_fields
from serving.filter import conditions
from serving.options import resolve
from serving.ranking import Ranking, Shortlist
from serving.rules import spelling
from serving.rules.hide import hidden
from serving.similar import Similar, seeds_of
from serving.snapshot import Model, Snapshot, Snapshots
from serving.source import Candidates, Source, most_clicked, sample
from serving.user_row import RowReader
from serving.visit import Scored, Visit, click_rates
from slatewise import clock
from slatewise.api import RankRequest, RankResponse, request_ids
from slatewise.events import QUERY, Answer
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
        self._settings, self._rows, self._record = settings, RowReader(settings), record
        self._snapshots, self._random = Snapshots(settings, warm), np.random.default_rng(seed)

    def refresh(self) -> None:
        self._rows.refresh()
        self._snapshots.refresh()

    def follow_stream(self) -> None:
        """The quick part of `refresh`, by which sold-out items go. It may have a thread of its own."""
        self._snapshots.follow_stream()

    def rank(self, request: RankRequest, now: int | None = None, *, record: bool = True) -> RankResponse:
        """With `now`, item attributes and click rates are those of that time."""
        snapshot = self._snapshots.current if now is None else self._snapshots.at(now)
        user_id = None if request.user_id is None else request_ids([request.user_id], "user_id")[0]
        catalog, deployment, model = snapshot.catalog, snapshot.deployment, snapshot.model_for(user_id)
        options = resolve(request, self._settings, model.predictor.goals if model else None)
        keys, now = options.keys, clock.now() if now is None else now
        incoming_arm = user_id is not None and deployment.version_for(user_id) == INCOMING
        share = 0 if incoming_arm else options.explore
        calibrated = model is None or model.predictor.bundle.schema.calibrated

        row, degraded = self._rows.read(user_id) if user_id and (model or keys.hide) else (UserRow(), False)
        if keys.filter or keys.hide or keys.limit_per or keys.boost:
            spelling.check(request, keys, catalog, row.state.actions)
        left_out, forgotten = hidden(row.state, keys.hide or {}, now)
        if forgotten and request.hide:  # a surface's default is not refused
            raise forgotten
        left_out.update(request_ids(keys.exclude, "exclude") if keys.exclude else ())
        left_out.update(seeds := [] if keys.similar_to is None else seeds_of(keys.similar_to))
        source = Source(catalog, conditions(keys.filter, now), left_out)

        query, matches = keys.query if keys.query and keys.query.strip() else None, None
        if keys.items is None:
            allowed = source.allowed()
            if query:
                matches = snapshot.search(query, model)
                allowed &= matches.found
            candidates, as_given = Candidates(ids := sample(catalog, allowed), catalog.rows(ids)), False
        else:
            candidates = source.given(keys.items)
            # Neither click rates nor a model of actions alone has met a query.
            unfit = deployment.refused or (query is not None and not (model and calibrated))
            untried = unfit and options.ordered and candidates.bids is None and not seeds
            as_given = incoming_arm or untried
        version = None if model is None else INCOMING if as_given else model.predictor.version
        answer = Answer(
            user_id or "",
            os.urandom(16).hex(),
            now,
            candidates.ids,
            candidates.fields,
            normal_fields({**(keys.fields or {}), QUERY: query} if query else keys.fields),
            normal_name(keys.surface or ""),
            version,
            ordered=options.ordered and keys.items is not None,
            retrieved=keys.items is None,
        )
        if model and record:
            count_fields(model.predictor.bundle.schema, model.predictor.version, answer)

        visit = Visit(model.predictor, row, answer, options.weights) if model else None
        score, shortlist = _ranker(snapshot, model, visit, seeds)
        ranking = Ranking(source, keys, answer, score, self._random, matches.relevance if matches else None)
        if answer.retrieved:
            selection = ranking.retrieved(allowed, matches.shortlist if matches else shortlist, share)
        else:
            selection = (
                ranking.incoming(candidates.ids, share) if as_given else ranking.given(candidates, share)
            )

        items = ranking.items(selection)
        for rank, item in enumerate(items if as_given else (), 1):
            item.score = 1 / rank  # so that sorting by score keeps the order
        if keys.explain:
            ranking.explain(items, selection)
            for item in items:
                item.explanation, item.factors = [], []
            if items and visit and not as_given:
                visit.explain(items)
        if record and self._record and user_id:
            self._record(completed(answer, selection))
        return RankResponse(
            answer.impression_id, version, items, degraded or forgotten is not None, calibrated
        )


def _ranker(
    snapshot: Snapshot, model: Model | None, visit: Visit | None, seeds: list[str]
) -> tuple[Callable[[list[str]], Scored], Shortlist]:
    """How items are scored, and how the catalogue is searched for those that would score best."""
    catalog, near = snapshot.catalog, snapshot.near
    score = visit.score if visit else partial(click_rates, catalog)
    if seeds:
        similar = Similar(seeds, catalog, near.index, model.retriever.related if model else None, score)
        return similar.score, similar.shortlist
    return score, partial(model.shortlist, near, visit) if model and visit else partial(most_clicked, catalog)
