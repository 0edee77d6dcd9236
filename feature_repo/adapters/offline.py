"""Feast's DuckDB offline store, which derives our views' rows from the tables that are their sources."""

import warnings
from datetime import datetime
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
from feast.infra.offline_stores.ibis import get_historical_features_ibis, pull_all_from_table_or_query_ibis
from feast.infra.offline_stores.offline_store import RetrievalJob
from feast.infra.offline_stores.offline_utils import infer_event_timestamp_from_entity_df
from pandas import DataFrame, to_datetime

from feature_repo.online import open_online
from feature_repo.repository import settings_of
from feature_repo.views import items as item_views
from feature_repo.views import users as user_views
from slatewise.errors import SlatewiseError

# Feast turns deprecation warnings on when it is imported. This one is about its own dependency.
warnings.filterwarnings("ignore", category=DeprecationWarning, module="ibis")

_OURS = item_views.VIEWS.keys() | user_views.VIEWS.keys()
_TIME = pl.Datetime("us", "UTC")


class SlatewiseOfflineStoreConfig(DuckDBOfflineStoreConfig):
    type: str
    settings: Any
    item_ids: Any = None  # our own materialization names the items that changed
    pulled: dict[str, int] = {}  # and reports how many rows each view had of them


class SlatewiseOfflineStore(DuckDBOfflineStore):
    @staticmethod
    def pull_latest_from_table_or_query(  # type: ignore[override]
        config: RepoConfig, data_source: Any, start_date: datetime, end_date: datetime, **columns: Any
    ) -> RetrievalJob:
        """What a materialization writes: items as they are now, since ranking reads them, and no user."""
        if data_source.name not in _OURS:
            return DuckDBOfflineStore.pull_latest_from_table_or_query(
                config, data_source, start_date=start_date, end_date=end_date, **columns
            )
        settings = settings_of(config.offline_store.settings, config.repo_path)
        # Read before the tables, so that these rows replace none that a later materialization writes.
        stamp = pl.lit((online := open_online(settings)).materialized_at()).cast(_TIME)
        if view := item_views.VIEWS.get(data_source.name):
            rows = view.current(settings, config.offline_store.item_ids)
            if config.offline_store.item_ids is None or view.keys != ("item_id",):  # what has gone gets nulls
                stored, _ = online.changes(data_source.name, pl.Schema(dict.fromkeys(view.keys, pl.String)))
                rows = pl.concat([rows, stored.join(rows, view.keys, "anti")], how="diagonal")
        else:
            rows = user_views.VIEWS[data_source.name].schema.to_frame()
        config.offline_store.pulled[data_source.name] = rows.height
        table = ibis.memtable(rows.with_columns(event_timestamp=stamp).to_arrow())
        return pull_all_from_table_or_query_ibis(
            config,
            data_source,
            **columns,
            data_source_reader=lambda *_: table,
            data_source_writer=_write_data_source,
        )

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
                return ibis.memtable(rows.cast({"event_timestamp": _TIME}).to_arrow())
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
