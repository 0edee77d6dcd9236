"""All that a request reads from memory. It is built aside and swapped in whole, so no request sees a mix."""

import copy
import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from feature_repo.live import LiveModels
from feature_repo.sources import Manifest, Sources
from serving.catalog import Catalog, Records
from slatewise import clock
from slatewise.errors import SlatewiseError
from slatewise.registry import Deployment
from slatewise.settings import Settings

if TYPE_CHECKING:  # ranking by click rate does without torch
    from serving.retrieval import Retriever
    from slatewise.predictor import Predictor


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


@dataclass(frozen=True)
class Snapshot:
    manifest: Manifest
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
        _ = self.catalog.records.fields, self.catalog.least_shown
        _ = [model.retriever for model in self.models.values()]


class Replay:
    """Moves a snapshot forward in time. Its predictors already hold the later counts."""

    def __init__(self, snapshot: Snapshot, versions: pl.DataFrame, counts: pl.DataFrame) -> None:
        self.snapshot, self._versions, self._counts = snapshot, versions, counts
        self._minutes = counts["minute"].to_numpy() // clock.MINUTE

    def reaches(self, now: int) -> bool:
        return now >= max(self.snapshot.minute * clock.MINUTE, self.snapshot.catalog.records.since)

    def move_to(self, now: int) -> Snapshot:
        old, minute = self.snapshot, now // clock.MINUTE
        catalog, expired = old.catalog, now >= old.catalog.records.expires
        if expired or minute != old.minute:
            start, end = self._minutes.searchsorted([old.minute, minute], "right").tolist()
            if expired or start < end:
                records = Records(self._versions, now) if expired else catalog.records
                catalog = Catalog(records, [catalog.totals, self._counts[start:end]], now)
            models = {version: Model(model.predictor, catalog, now) for version, model in old.models.items()}
            self.snapshot = replace(old, catalog=catalog, models=models, minute=minute)
        return self.snapshot


class Snapshots:
    """Follows the registry and the materializations. With `warm`, a snapshot comes with its indexes built."""

    def __init__(self, settings: Settings, warm: bool) -> None:
        self._live = LiveModels(settings, lambda new: new.set_precision(settings.serving_precision))
        self._sources, self._warm = Sources(settings), warm
        try:
            self._live.refresh()
        except SlatewiseError as error:
            if not self._live.predictors:
                raise
            logging.getLogger(__name__).warning("every user gets the serving model: %s", error)
        self._loaded = self._live.current
        self._replay: Replay | None = None
        self.current, _ = self._take(clock.now(), None, self._sources.manifest())

    def refresh(self) -> None:
        """If the registry is down or a bundle is damaged this raises, and the models in use stay."""
        try:
            self._live.refresh()
        finally:
            old, now, loaded = self.current, clock.now(), self._live.current
            manifest, records = self._sources.manifest(), old.catalog.records
            same = manifest.catalog_revision == old.manifest.catalog_revision and now < records.expires
            if not (same and manifest.revision == old.manifest.revision and loaded is self._loaded):
                self.current, _ = self._take(now, records if same else None, manifest)
                self._loaded, self._replay = loaded, None

    def at(self, now: int) -> Snapshot:
        """The catalogue and the counts as they stood at another time. Going forward reads no table again."""
        manifest, replay = self._sources.manifest(), self._replay
        if not (replay and replay.snapshot.manifest == manifest and replay.reaches(now)):
            versions = self._sources.item_versions()
            snapshot, counts = self._take(now, Records(versions, now), manifest)
            replay = self._replay = Replay(snapshot, versions, pl.concat(counts))
        return replay.move_to(now)

    def _take(
        self, now: int, records: Records | None, manifest: Manifest
    ) -> tuple[Snapshot, list[pl.DataFrame]]:
        """Read `manifest` before calling, so that a change during the call is noticed later."""
        counts = list(self._sources.item_counts(now))
        catalog = Catalog(records or Records(self._sources.item_versions(), now), counts, now)
        deployment, predictors = self._live.current
        models = {}
        for version, live in predictors.items():
            predictor = copy.copy(live)
            predictor.count(counts, self._sources.action_counts(now))
            models[version] = Model(predictor, catalog, now)
        snapshot = Snapshot(manifest, catalog, deployment, models, now // clock.MINUTE)
        if self._warm:
            snapshot.warm()
        return snapshot, counts
