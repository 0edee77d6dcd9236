"""The part of the offline store that materializing our views needs, without Ibis, which is slow to import."""

from typing import Any

import polars as pl
import pyarrow as pa
from feast import RepoConfig
from feast.infra.offline_stores.offline_store import OfflineStore, RetrievalJob
from feast.repo_config import FeastConfigBaseModel
from pandas import DataFrame

from feature_repo.online import open_online
from feature_repo.repository import settings_of
from feature_repo.views import items as item_views
from feature_repo.views import users as user_views

TIME = pl.Datetime("us", "UTC")


class LatestOfflineStoreConfig(FeastConfigBaseModel):
    type: str
    settings: Any
    item_ids: Any = None  # our own materialization names the items that changed
    pulled: dict[str, int] = {}  # and reports how many rows each view had of them


class LatestOfflineStore(OfflineStore):
    @staticmethod
    def pull_latest_from_table_or_query(  # type: ignore[override]
        config: RepoConfig, data_source: Any, **_: Any
    ) -> RetrievalJob:
        """What a materialization writes: items as they are now, since ranking reads them, and no user."""
        settings = settings_of(config.offline_store.settings, config.repo_path)
        # Read before the tables, so that these rows replace none that a later materialization writes.
        stamp = pl.lit((online := open_online(settings)).materialized_at()).cast(TIME)
        if view := item_views.VIEWS.get(data_source.name):
            rows = view.current(settings, config.offline_store.item_ids)
            if config.offline_store.item_ids is None or view.keys != ("item_id",):  # what has gone gets nulls
                stored, _cursor = online.changes(
                    data_source.name, pl.Schema(dict.fromkeys(view.keys, pl.String))
                )
                rows = pl.concat([rows, stored.join(rows, view.keys, "anti")], how="diagonal")
        else:
            rows = user_views.VIEWS[data_source.name].schema.to_frame()
        config.offline_store.pulled[data_source.name] = rows.height
        return _Rows(rows.with_columns(event_timestamp=stamp).to_arrow())


class _Rows(RetrievalJob):
    def __init__(self, rows: pa.Table) -> None:
        self._rows = rows

    @property
    def on_demand_feature_views(self) -> list[Any]:
        return []

    def _to_arrow_internal(self, timeout: int | None = None) -> pa.Table:
        return self._rows

    def _to_df_internal(self, timeout: int | None = None) -> DataFrame:
        return self._rows.to_pandas()
