"""Feast's DuckDB offline store, which derives our views' rows from the tables that are their sources."""

import warnings
from typing import Any

import ibis
import polars as pl
from feast import RepoConfig
from feast.infra.offline_stores.duckdb import (
    DuckDBOfflineStore,
    DuckDBOfflineStoreConfig,
    _read_data_source,
    _write_data_source,
)
from feast.infra.offline_stores.ibis import get_historical_features_ibis
from feast.infra.offline_stores.offline_store import RetrievalJob
from feast.infra.offline_stores.offline_utils import infer_event_timestamp_from_entity_df
from pandas import DataFrame, to_datetime

from feature_repo.adapters.latest import TIME, LatestOfflineStore, LatestOfflineStoreConfig
from feature_repo.repository import settings_of
from feature_repo.views import items as item_views
from feature_repo.views import users as user_views
from slatewise.errors import SlatewiseError

# Feast turns deprecation warnings on when it is imported. This one is about its own dependency.
warnings.filterwarnings("ignore", category=DeprecationWarning, module="ibis")

_OURS = item_views.VIEWS.keys() | user_views.VIEWS.keys()


class SlatewiseOfflineStoreConfig(LatestOfflineStoreConfig, DuckDBOfflineStoreConfig):
    pass


class SlatewiseOfflineStore(DuckDBOfflineStore):
    @staticmethod
    def pull_latest_from_table_or_query(  # type: ignore[override]
        config: RepoConfig, data_source: Any, **named: Any
    ) -> RetrievalJob:
        store = LatestOfflineStore if data_source.name in _OURS else DuckDBOfflineStore
        return store.pull_latest_from_table_or_query(config, data_source, **named)

    @staticmethod
    def get_historical_features(  # type: ignore[override]
        config: RepoConfig, feature_views: list[Any], entity_df: DataFrame, **named: Any
    ) -> RetrievalJob:
        settings = settings_of(config.offline_store.settings, config.repo_path)
        time_column = infer_event_timestamp_from_entity_df(dict(entity_df.dtypes))
        timestamps = pl.Series(to_datetime(entity_df[time_column], utc=True)).dt.epoch("us")

        def asked(view: str, key: str) -> pl.DataFrame:
            projections = [one.projection for one in feature_views if one.name == view]
            ids = [entity_df[one.join_key_map.get(key, key)].astype(str).tolist() for one in projections]
            return pl.concat(pl.DataFrame({key: own, "timestamp": timestamps}) for own in ids).unique()

        def read(source: Any, repository: str) -> Any:
            if view := item_views.VIEWS.get(source.name):
                by_item = view.keys == ("item_id",)
                ids = (
                    asked(view=source.name, key="item_id")["item_id"].unique().to_list() if by_item else None
                )
                return ibis.memtable(view.history(settings, ids).to_arrow())
            if source.name in user_views.VIEWS:
                rows = user_views.history(settings, source.name, asked(source.name, "user_id"))
                return ibis.memtable(rows.cast({"event_timestamp": TIME}).to_arrow())
            return _read_data_source(source, repository)

        return get_historical_features_ibis(
            config,
            feature_views,
            entity_df=entity_df,
            **named,
            data_source_reader=read,
            data_source_writer=_write_data_source,
        )

    @staticmethod
    def offline_write_batch(config: RepoConfig, feature_view: Any, *rest: Any, **named: Any) -> None:
        if feature_view.name in _OURS:
            raise SlatewiseError(
                f"{feature_view.name} is made from events, so send those: Feast cannot write it"
            )
        DuckDBOfflineStore.offline_write_batch(config, feature_view, *rest, **named)
