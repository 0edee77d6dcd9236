"""The deployed models, kept in step with the registry and the catalogue."""

import copy
import threading
from typing import TYPE_CHECKING

import polars as pl

from feature_repo.items.versions import Versions
from feature_repo.offline.sources import Sources
from slatewise.errors import SlatewiseError
from slatewise.registry import Deployment, Registry
from slatewise.settings import Settings

if TYPE_CHECKING:
    from feature_repo.items.item_rows import ItemRows
    from slatewise.model.bundle import Bundle
    from slatewise.model.predictor import Predictor


class LiveModels:
    """They only encode, unless `scores` is set. Each is then ready to score before anyone can see it.

    With `rows`, items have the attributes that Feast materialized, and the tables give their earlier ones.
    """

    def __init__(self, settings: Settings, rows: ItemRows | None = None, *, scores: bool = False) -> None:
        self._registry, self._sources = Registry(settings), Sources(settings)
        self._rows, self._scores = rows, scores
        self._refreshing = threading.Lock()
        self._bundles: dict[str, Bundle] = {}
        self._settings, self._catalog, self._written = settings, "", 0
        self.current: tuple[Deployment, dict[str, Predictor]] = Deployment(), {}

    @property
    def deployment(self) -> Deployment:
        return self.current[0]

    @property
    def predictors(self) -> dict[str, Predictor]:
        return self.current[1]

    def refresh(self) -> bool:
        """Load what changed, then swap it in. Returns whether anything had.

        If the registry is down or a bundle is damaged this raises, and the models in use stay. With none in
        use yet, the serving model starts without a damaged challenger.
        """
        with self._refreshing:
            fallback = self.deployment
            try:
                wanted = self._registry.deployment()
                if wanted.experiment and not self.predictors:
                    fallback = Deployment(wanted.serving)
                return self._follow(wanted)
            except SlatewiseError:
                self._follow(fallback)  # those in use still follow the catalogue
                raise

    def _follow(self, deployment: Deployment) -> bool:
        catalog = self._sources.catalog_revision()
        fresh = self._rows.refresh() if self._rows else pl.DataFrame()
        if deployment == self.deployment and catalog == self._catalog and fresh.is_empty():
            return False
        versions = deployment.models
        bundles = {version: self._bundles.get(version) or self._load(version) for version in versions}
        predictors = {version: self.predictors[version] for version in versions if version in self.predictors}
        if versions:
            items = Versions(self._settings)
            count, written = items.extent()
            if written != self._written or fresh.height:
                predictors = {
                    version: self._updated(old, items, fresh) for version, old in predictors.items()
                }
            for version in versions:
                # The count tells of versions that were taken back, as by `imports undo`.
                if version not in predictors or len(predictors[version].catalog.versions) != count:
                    predictors[version] = self._start(version, bundles[version], items)
            self._written = written
        self._bundles, self._catalog, self.current = bundles, catalog, (deployment, predictors)
        return True

    def _load(self, version: str) -> Bundle:
        from slatewise.model.bundle import Bundle  # numba is slow to import, and no model may exist yet

        return Bundle.load(self._registry.folder(version))

    def _updated(self, old: Predictor, items: Versions, fresh: pl.DataFrame) -> Predictor:
        predictor = copy.copy(old)
        predictor.catalog = old.catalog.updated(items.history(self._written)).with_newest(fresh)
        return predictor

    def _start(self, version: str, bundle: Bundle, items: Versions) -> Predictor:
        from slatewise.model.predictor import Predictor

        history = items.history()
        if self._rows:
            history = map(self._rows.overlay, history)
        predictor = Predictor(bundle, version, history, scores=self._scores)
        if self._scores:
            predictor.start_serving(self._settings.serving_precision)
        return predictor
