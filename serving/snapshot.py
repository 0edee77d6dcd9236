"""All that a request reads from memory. It is built aside and swapped in whole, so no request sees a mix."""

import copy
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from feature_repo.items.count_rows import CountRows
from feature_repo.items.counts import Counts, Span, bad_days
from feature_repo.items.item_rows import ItemRows
from feature_repo.items.versions import Versions
from feature_repo.offline.sources import Sources
from feature_repo.users.live import LiveModels
from serving.catalog import Catalog, Records
from serving.filter import Mask
from serving.scoring import Visit
from slatewise import clock
from slatewise.errors import SlatewiseError
from slatewise.features.rates import Period, Timeline
from slatewise.features.schema import Ints
from slatewise.registry import Deployment
from slatewise.settings import Settings

if TYPE_CHECKING:  # ranking by click rate does without torch
    from serving.retrieval import Retriever
    from slatewise.model.predictor import Predictor


class Model:
    """A predictor with the counts of one materialization."""

    def __init__(self, predictor: "Predictor", catalog: Catalog, now: int) -> None:
        self.predictor, self._catalog = predictor, catalog
        self._now = max(now - now % clock.MINUTE, catalog.records.since + 1)  # one index serves a minute
        predictor.rates.move_to(now)

    @cached_property
    def retriever(self) -> "Retriever":
        from serving.retrieval import Retriever

        return Retriever(self.predictor, self._catalog, self._now)

    def shortlist(self, visit: Visit, allowed: Mask, k: int) -> Ints:
        return self.retriever.shortlist(visit, allowed[: len(self._catalog.ids)], k)


class Revision(NamedTuple):
    catalog: tuple[str, int]  # in the tables, and in the online store
    counts: str
    bad_days: list[Span]


@dataclass(frozen=True)
class Snapshot:
    revision: Revision
    catalog: Catalog
    deployment: Deployment
    models: dict[str, Model]
    minute: int

    def model_for(self, user_id: str | None) -> Model | None:
        """The user's arm of an experiment. A request without a user takes no part in one."""
        version = self.deployment.serving if user_id is None else self.deployment.model_for(user_id)
        return None if version is None else self.models[version]

    def warm(self) -> None:
        """Build the indexes now, which the first request to need each would otherwise wait for."""
        _ = self.catalog.index, self.catalog.least_shown
        _ = [model.retriever for model in self.models.values()]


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
            records = _records(self._versions, now) if expired else old.catalog.records
            catalog = Catalog(records, _counted(self._periods, now), now)
            models = {version: Model(model.predictor, catalog, now) for version, model in old.models.items()}
            self.snapshot = replace(old, catalog=catalog, models=models, minute=minute)
        return self.snapshot


class Snapshots:
    """Follows the registry and the materializations. With `warm`, a snapshot comes with its indexes built."""

    def __init__(self, settings: Settings, warm: bool) -> None:
        self._rows, self._counts = ItemRows(settings), CountRows(settings)
        self._live = LiveModels(
            settings, lambda new: new.set_precision(settings.serving_precision), self._rows
        )
        self._settings, self._warm = settings, warm
        try:
            self._live.refresh()
        except SlatewiseError as error:
            if not self._live.predictors:
                raise
            logging.getLogger(__name__).warning("every user gets the serving model: %s", error)
        self._loaded = self._live.current
        self._replay: Replay | None = None
        now, revision = clock.now(), self._revision(self._counts.refresh())
        self.current, _ = self._take(now, None, revision, self._counts.periods(now))

    def refresh(self) -> None:
        """With the registry or the storage down, or a bundle damaged, this raises. What is in use stays."""
        try:
            self._live.refresh()
        finally:
            old, now, loaded = self.current, clock.now(), self._live.current
            revision, records = self._revision(self._counts.refresh()), old.catalog.records
            same = revision.catalog == old.revision.catalog and now < records.expires
            if not (same and revision == old.revision and loaded is self._loaded):
                self.current, _ = self._take(
                    now, records if same else None, revision, self._counts.periods(now)
                )
                self._loaded, self._replay = loaded, None

    def at(self, now: int) -> Snapshot:
        """The catalogue and the counts as they stood at another time. Going forward reads no counts again."""
        revision, replay = self._revision(), self._replay
        if not (replay and replay.snapshot.revision == revision and replay.reaches(now)):
            versions = Versions(self._settings)
            snapshot, periods = self._take(
                now, _records(versions, now), revision, Counts(self._settings).periods(now)
            )
            replay = self._replay = Replay(snapshot, versions, periods)
        return replay.move_to(now)

    def _revision(self, counts: str = "") -> Revision:
        manifest = Sources(self._settings).manifest()
        return Revision(
            (manifest.catalog_revision, self._rows.cursor),
            counts or manifest.revision,
            bad_days(self._settings),
        )

    def _take(
        self, now: int, records: Records | None, revision: Revision, counts: Iterable[Period]
    ) -> tuple[Snapshot, list[Period]]:
        """Read `revision` before calling, so that a change during the call is noticed later."""
        periods = [one._replace(steps=list(one.steps)) for one in counts]
        records = records or Records(*self._rows.at(now))
        catalog = Catalog(records, _counted(periods, now), now)
        deployment, predictors = self._live.current
        models = {}
        for version, live in predictors.items():
            predictor = copy.copy(live)
            predictor.count(Timeline(now, lambda _: periods))  # no request reads the storage
            models[version] = Model(predictor, catalog, now)
        snapshot = Snapshot(revision, catalog, deployment, models, now // clock.MINUTE)
        if self._warm:
            snapshot.warm()
        return snapshot, periods


def _records(versions: Versions, now: int) -> Records:
    return Records(versions.at(now), versions.next_change(now))


def _counted(periods: list[Period], now: int) -> pl.DataFrame:
    """Without a model there is no backtest to agree with, so the minute under way counts too."""
    *_, (_, opening, steps) = (period for period in periods if period.start <= now + clock.MINUTE)
    return pl.concat([opening, *(frame.filter(pl.col("minute") <= now).drop("minute") for frame in steps)])
