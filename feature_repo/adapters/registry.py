"""Feast's registry as one file beside the tables, so that it needs no database."""

import uuid
from pathlib import Path
from typing import Any

from feast.feature_view import FeatureViewState
from feast.infra.registry.registry_store import RegistryStore
from feast.protos.feast.core.Registry_pb2 import Registry

from feature_repo.repository import settings_of
from slatewise.storage import Storage


class SlatewiseRegistryStore(RegistryStore):
    def __init__(self, registry_config: Any, repo_path: Path) -> None:
        self._storage = Storage(settings_of(registry_config.settings, repo_path))
        self._path = registry_config.path

    def get_registry_proto(self) -> Registry:
        if (content := self._storage.get(self._path)) is None:
            raise FileNotFoundError("Feast's registry is missing: run `slatewise materialize`")
        registry: Registry = Registry.FromString(content)
        # Feast would refuse to serve a view during `feast materialize`, and for good if that was killed.
        for view in registry.feature_views:
            if view.meta.state == FeatureViewState.MATERIALIZING.to_proto():
                view.meta.state = FeatureViewState.AVAILABLE_ONLINE.to_proto()
        return registry

    def update_registry_proto(self, registry_proto: Registry) -> None:
        registry_proto.version_id = str(uuid.uuid4())
        registry_proto.last_updated.GetCurrentTime()
        self._storage.put(self._path, registry_proto.SerializeToString())

    def teardown(self) -> None:
        self._storage.delete(self._path)
