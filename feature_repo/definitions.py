"""The entities, feature views and feature service that Feast knows."""

from datetime import timedelta
from typing import Any

import polars as pl
from feast import Entity, FeatureService, FeatureView, Field, FileSource, ValueType
from feast.data_format import DeltaFormat
from feast.types import Array, Bool, Bytes, Float64, Int64, Json, String

from feature_repo.repository import digest
from feature_repo.views import items as item_views
from feature_repo.views import users as user_views
from slatewise.settings import Settings
from slatewise.storage import Storage

SERVICE = "ranking"
_TYPES: dict[Any, Any] = {
    pl.String: String,
    pl.Boolean: Bool,
    pl.Binary: Bytes,
    pl.Int64: Int64,
    pl.Float64: Float64,
}
_JSON = {"fields", "item_fields", "lists", "waiting", "clicks", "attributes", "stamps", "actions", "logins"}
_NOT_RANKED_BY = user_views.CONTEXT_HISTORY, "item_click_rates", "attribute_click_rates"


def define(settings: Settings) -> dict[str, Any]:
    """A home's definitions, by name."""
    views: dict[str, Any] = user_views.VIEWS | item_views.VIEWS
    entities = {
        key: Entity(name=key, join_keys=[key], value_type=ValueType.STRING)
        for view in views.values()
        for key in view.keys
    }
    defined = {
        name: FeatureView(
            name=name,
            entities=[entities[key] for key in view.keys],
            schema=[Field(name=column, dtype=_type(column, kind)) for column, kind in view.schema.items()],
            source=FileSource(
                name=name,
                path=Storage(settings).uri(f"tables/{view.table}"),
                file_format=DeltaFormat(),
                timestamp_field="event_timestamp",
            ),
            online=name != user_views.CONTEXT_HISTORY,
            ttl=timedelta(0),
        )
        for name, view in views.items()
    }
    read = [view for name, view in defined.items() if name not in _NOT_RANKED_BY]
    service = FeatureService(
        name=SERVICE,
        features=list(read),
        description="What the model reads",
        tags={"definitions": digest(settings)},
    )
    return entities | defined | {SERVICE: service}


def _type(column: str, kind: Any) -> Any:
    if isinstance(kind, pl.List):
        return Array(_TYPES[kind.inner])
    return Json if column in _JSON and kind == pl.String else _TYPES[kind]
