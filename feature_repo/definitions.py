"""The entities and feature views that Feast knows."""

import glob
from datetime import timedelta
from pathlib import Path
from typing import Any

from feast import Entity, FeatureView, Field, FileSource, ValueType
from feast.types import Array, Bool, Bytes, Int64, Json, String

from feature_repo.sources import Sources
from slatewise.settings import Settings

_HISTORY = "display_context_history"


def define(home: Path, other_paths: dict[str, Path] | None = None) -> dict[str, Any]:
    """A home's definitions, by name. `other_paths` gives some views another source."""
    sources = Sources(Settings(home=home))
    paths = {
        "item_attributes": sources.versions_file,
        "item_click_rates": sources.item_rates_folder / "*.parquet",
        "attribute_click_rates": sources.attribute_rates_file,
        _HISTORY: sources.contexts_folder / "*.parquet",
    } | (other_paths or {})
    user, item, field, value = entities = [
        Entity(name=key, join_keys=[key], value_type=ValueType.STRING)
        for key in ("user_id", "item_id", "field", "value")
    ]
    counts = {"total_shown": Int64, "total_clicks": Int64}
    click = {
        **dict.fromkeys(["impression_id", "item_id"], String),
        **dict.fromkeys(["position", "clicked_at", "shown_at"], Int64),
        **{"context": Array(String), "context_positions": Array(Int64), "item_fields": Json},
    }
    schemas: dict[str, tuple[list[Entity], dict[str, Any]]] = {
        # Streamed. Having no source, these cannot be overwritten by a materialization.
        "recent_lists": ([user], {"lists": Json, "waiting": Json}),
        "display_contexts": ([user], {"clicks": Json}),
        "interest_vectors": ([user], {"vectors": Bytes, "model_version": String}),
        "user_attributes": ([user], {"attributes": Json, "stamps": Json}),
        "recent_actions": ([user], {"actions": Json}),
        "user_logins": ([user], {"logins": Json, "is_account": Bool}),
        # Materialized.
        "item_attributes": ([item], {"available": Bool, "fields": Json}),
        "item_click_rates": ([item], counts),
        "attribute_click_rates": ([field, value], counts),
        # Offline only.
        _HISTORY: ([user], click),
    }
    views = {name: _view(name, *schema, paths.get(name)) for name, schema in schemas.items()}
    return {entity.name: entity for entity in entities} | views


def _view(name: str, keys: list[Entity], features: dict[str, Any], path: Path | None) -> FeatureView:
    columns = {key.join_key: String for key in keys} | features
    source = None
    if path:
        source = FileSource(
            name=name,
            path=str(Path(glob.escape(str(path.parent)), path.name)),
            timestamp_field="event_timestamp",
            created_timestamp_column="created_timestamp" if name == _HISTORY else "",
        )
    return FeatureView(
        name=name,
        entities=keys,
        schema=[Field(name=column, dtype=kind) for column, kind in columns.items()],
        source=source,
        online=name != _HISTORY,
        ttl=timedelta(0),
    )
