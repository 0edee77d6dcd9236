"""All that a request reads from memory. Each change is made aside and swapped in, so no request sees half."""

import copy
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from feature_repo.items import recent
from feature_repo.items.count_rows import CountRows
from feature_repo.items.counts import Counts, Span, bad_days
from feature_repo.items.item_rows import ItemRows
from feature_repo.items.versions import Version, Versions
from feature_repo.offline.sources import Sources
from feature_repo.online import UserRow, open_online
from feature_repo.users.live import LiveModels
from serving.catalog import Catalog, Records, Totals
from serving.filter import Mask
from serving.live_catalog import LiveCatalog
from serving.retrieval.near import Near
from serving.search import Matches, Meanings, WordIndex
from serving.visit import Visit
from slatewise import clock
from slatewise.errors import SlatewiseError
from slatewise.events import CLICK, Answer
from slatewise.features.schema import Ints
from slatewise.features.timeline import Period, Timeline
from slatewise.registry import Deployment
from slatewise.settings import Settings

if TYPE_CHECKING:  # ranking by click rate does without the kernels
    from serving.retrieval.retriever import Retriever
    from slatewise.model.predictor import Predictor


class Model:
    """A predictor with the counts of one materialization, and the items of a catalogue."""

    def __init__(self, predictor: Predictor, catalog: Catalog, now: int) -> None:
        self.predictor, self._catalog = predictor, catalog
        self._now = max(now - now % clock.MINUTE, catalog.records.since + 1)  # one index serves a minute

    @cached_property
    def retriever(self) -> Retriever:
        from serving.retrieval.retriever import Retriever

        return Retriever(self.predictor, self._catalog, self._now)

    @cached_property
    def meanings(self) -> Meanings | None:
        return (
            Meanings(self.predictor.catalog, self._catalog) if self.predictor.bundle.schema.encoder else None
        )

    def warm(self) -> None:
        """Builds the indexes and compiles the kernels. A model may come while requests are served."""
        _, answer = (self.retriever, self.meanings), Answer("", "", self._now, ["warm-up"])
        Visit(self.predictor, UserRow(), answer, {CLICK: 1}).score(answer.candidates)

    def shortlist(self, near: Near, visit: Visit, allowed: Mask, k: int) -> Ints:
        """`allowed` may be of a later catalogue."""
        return self.retriever.shortlist(near, visit, allowed[: len(self._catalog.ids)], k)

    def updated(self, predictor: Predictor, catalog: Catalog, now: int) -> Model:
        """Requests may be using the predictor's rates, if they are this model's too. Those must not move."""
        other = Model(predictor, catalog, now)
        if "retriever" in vars(self):
            other.retriever = self.retriever.updated(predictor, catalog, other._now)
        if "meanings" in vars(self):
            _ = other.meanings
        return other


class Revision(NamedTuple):
    catalog: tuple[str, int]  # in the tables, and in the online store
    counts: str
    bad_days: list[Span]


@dataclass(frozen=True)
class Snapshot:
    revision: Revision
    catalog: Catalog  # the words and the models may be a moment behind it
    words: WordIndex
    near: Near
    deployment: Deployment
    models: dict[str, Model]
    minute: int

    def model_for(self, user_id: str | None) -> Model | None:
        """The user's arm of an experiment. A request without a user takes no part in one."""
        version = self.deployment.serving if user_id is None else self.deployment.model_for(user_id)
        return None if version is None else self.models[version]

    def search(self, query: str, model: Model | None) -> Matches:
        learned = bool(model and model.predictor.bundle.schema.queries)
        return Matches(query, self.catalog, self.words, model.meanings if model else None, learned)


class Replay:
    """Moves a snapshot forward in time. Its predictors already hold the later counts."""

    def __init__(self, snapshot: Snapshot, versions: Versions, periods: list[Period]) -> None:
        self.snapshot, self._versions, self._periods = snapshot, versions, periods

    def reaches(self, now: int) -> bool:
        return now >= max(self.snapshot.minute * clock.MINUTE, self.snapshot.catalog.records.since)

    def move_to(self, now: int) -> Snapshot:
        old, minute = self.snapshot, now // clock.MINUTE
        expired = now >= old.catalog.records.expires
        if expired or minute != old.minute:
            counts, models = _counted(self._periods, now), {}
            if expired:
                catalog = Catalog(_records(self._versions, now), counts, now)
                words, near = old.words.anew(catalog), Near(catalog, old.near.ignored)
            else:
                catalog = old.catalog.recounted(Totals.of(counts), now)
                words, near = old.words.updated(catalog), old.near.updated(catalog)
            for version, model in old.models.items():
                model.predictor.rates.move_to(now)
                models[version] = (Model if expired else model.updated)(model.predictor, catalog, now)
            self.snapshot = replace(
                old, catalog=catalog, words=words, near=near, models=models, minute=minute
            )
        return self.snapshot


class Snapshots:
    """Follows the registry, the tables and the stream. With `warm`, no request waits for an index."""

    def __init__(self, settings: Settings, warm: bool) -> None:
        self._rows, self._counts = ItemRows(settings), CountRows(settings)
        self._live = LiveModels(settings, self._rows, scores=True)
        self._settings, self._warm, self._online = settings, warm, open_online(settings)
        try:
            self._live.refresh()
        except SlatewiseError as error:
            if not self._live.predictors:
                raise
            logging.getLogger(__name__).warning("every user gets the serving model: %s", error)
        self._loaded = self._live.current
        self._replay: Replay | None = None
        now, revision = clock.now(), self._revision(self._counts.refresh())
        periods = _listed(self._counts.periods(now))
        catalog = Catalog(Records.of_tables(*self._rows.at(now)), _counted(periods, now), now)
        self._catalog = LiveCatalog(catalog, self._online, warm)
        self._snapshot = self._take(now, self._catalog.current, revision, periods, None)
        self.follow_stream = self._catalog.follow_stream

    @property
    def current(self) -> Snapshot:
        snapshot, catalog = self._snapshot, self._catalog.current
        return snapshot if snapshot.catalog is catalog else replace(snapshot, catalog=catalog)

    def refresh(self) -> None:
        """With the registry or the storage down, or a bundle damaged, this raises. What is in use stays."""
        taken_in = recent.taken_in(self._online)
        try:
            self._live.refresh()
        finally:
            self._follow(taken_in)

    def at(self, now: int) -> Snapshot:
        """The catalogue and the counts as they stood at another time. Going forward reads no counts again."""
        revision, replay = self._revision(), self._replay
        if not (replay and replay.snapshot.revision == revision and replay.reaches(now)):
            versions, periods = Versions(self._settings), _listed(Counts(self._settings).periods(now))
            catalog = Catalog(_records(versions, now), _counted(periods, now), now)
            replay = self._replay = Replay(
                self._take(now, catalog, revision, periods, None), versions, periods
            )
        return replay.move_to(now)

    def _follow(self, taken_in: int) -> None:
        self.follow_stream()
        old, now, loaded = self._snapshot, clock.now(), self._live.current
        revision = self._revision(self._counts.refresh())
        same = revision.catalog == old.revision.catalog and now < old.catalog.records.expires
        self._catalog.follow_tables(None if same else Records.of_tables(*self._rows.at(now)), taken_in)
        if not (same and revision == old.revision and loaded is self._loaded):
            periods = _listed(self._counts.periods(now))
            self._catalog.recount(_counted(periods, now), now)
            self._snapshot = self._take(now, self._catalog.current, revision, periods, old)
            self._loaded, self._replay = loaded, None
        elif (catalog := self._catalog.current) is not old.catalog:
            models = old.models
            if models and (changed := catalog.names(catalog.changed_since(old.catalog))):
                models = {
                    version: model.updated(_edited(model.predictor, catalog.records, changed), catalog, now)
                    for version, model in models.items()
                }
            words, near = old.words.updated(catalog), old.near.updated(catalog)
            self._snapshot = replace(old, catalog=catalog, words=words, near=near, models=models)

    def _revision(self, counts: str = "") -> Revision:
        manifest = Sources(self._settings).manifest()
        return Revision(
            (manifest.catalog_revision, self._rows.cursor),
            counts or manifest.revision,
            bad_days(self._settings),
        )

    def _take(
        self, now: int, catalog: Catalog, revision: Revision, periods: list[Period], old: Snapshot | None
    ) -> Snapshot:
        """Read `revision` before the others, so that a change in between is noticed later."""
        deployment, predictors = self._live.current
        models, earlier = {}, old.models if old else {}
        for version, live in predictors.items():
            predictor = _edited(live, catalog.records, catalog.records.edits)
            predictor.count(Timeline(now, lambda _: periods))  # no request reads the storage
            predictor.rates.move_to(now)
            models[version] = (earlier[version].updated if version in earlier else Model)(
                predictor, catalog, now
            )
            if self._warm:
                models[version].warm()
        words = old.words.updated(catalog) if old else WordIndex(catalog, self._settings.ignore_fields)
        near = old.near.updated(catalog) if old else Near(catalog, self._settings.ignore_fields)
        if self._warm:
            _ = words.built, near.index
        return Snapshot(revision, catalog, words, near, deployment, models, now // clock.MINUTE)


def _edited(predictor: Predictor, records: Records, item_ids: Iterable[str]) -> Predictor:
    """A copy that also has the versions that the stream has brought of these items."""
    predictor = copy.copy(predictor)
    if rows := [(item, *version) for item in item_ids for version in records.edits.get(item, ())]:
        versions = pl.DataFrame(rows, ["item_id", *Version._fields], orient="row")
        predictor.catalog = predictor.catalog.updated([versions])
    return predictor


def _listed(periods: Iterable[Period]) -> list[Period]:
    return [one._replace(steps=list(one.steps)) for one in periods]


def _records(versions: Versions, now: int) -> Records:
    return Records.of_tables(versions.at(now), versions.next_change(now))


def _counted(periods: list[Period], now: int) -> pl.DataFrame:
    """Without a model there is no backtest to agree with, so the minute under way counts too."""
    *_, (_, opening, steps) = (period for period in periods if period.start <= now + clock.MINUTE)
    return pl.concat([opening, *(frame.filter(pl.col("minute") <= now).drop("minute") for frame in steps)])
