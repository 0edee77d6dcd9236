"""The online store as a Feast custom online store."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from feast import FeatureView, RepoConfig, ValueType
from feast.infra.online_stores.online_store import OnlineStore as FeastOnlineStore
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from feast.repo_config import FeastConfigBaseModel
from feast.utils import make_tzaware
from msgspec import msgpack

from feature_repo.online import OnlineStore, open_online
from feature_repo.online.backend import ViewRow
from feature_repo.online.store import batches
from feature_repo.repository import settings_of
from feature_repo.views.items import VIEWS as ITEM_VIEWS
from feature_repo.views.users import VIEWS as USER_VIEWS
from slatewise import clock
from slatewise.errors import SlatewiseError

# Values of these types are stored plain, for serving to read without Feast. Others stay in Feast's encoding.
_PLAIN = {
    ValueType.STRING: "string_val",
    ValueType.JSON: "json_val",
    ValueType.BYTES: "bytes_val",
    ValueType.BOOL: "bool_val",
    ValueType.INT64: "int64_val",
    ValueType.DOUBLE: "double_val",
    ValueType.STRING_LIST: "string_list_val",
    ValueType.BOOL_LIST: "bool_list_val",
    ValueType.INT64_LIST: "int64_list_val",
    ValueType.DOUBLE_LIST: "double_list_val",
}
_Row = tuple[int, dict[str, Any]] | None  # a timestamp and the features


class SlatewiseOnlineStoreConfig(FeastConfigBaseModel):
    type: str
    settings: Any


class SlatewiseOnlineStore(FeastOnlineStore):
    """The user views are decoded from users' rows, and are read-only. Any other view has rows of its own."""

    _opened: OnlineStore | None = None

    def online_read(
        self,
        config: RepoConfig,
        table: FeatureView,
        entity_keys: list[EntityKey],
        requested_features: list[str] | None = None,
    ) -> list[tuple[datetime | None, dict[str, Value] | None]]:
        store = self._store(config)
        read = _read_users if table.name in USER_VIEWS else _read_view
        rows = [row for keys in batches(map(_key, entity_keys)) for row in read(store, table.name, keys)]
        kinds = _plain_kinds(table)
        return [
            (
                clock.to_datetime(row[0]),
                {name: _to_value(kinds.get(name), one) for name, one in row[1].items()},
            )
            if row
            else (None, None)
            for row in rows
        ]

    def online_write_batch(
        self,
        config: RepoConfig,
        table: FeatureView,
        data: list[tuple[EntityKey, dict[str, Value], datetime, datetime | None]],
        progress: Callable[[int], Any] | None,
    ) -> None:
        if table.name in USER_VIEWS:
            raise SlatewiseError(f"{table.name} is made from events, so send those: Feast cannot write it")
        store, kinds = self._store(config), _plain_kinds(table)
        store.update_header()
        for batch in batches(data):
            # No row may count as later than our last materialization, or it would keep out the next one's.
            latest = store.materialized_at() if table.name in ITEM_VIEWS else 2**63
            rows = []
            for entity_key, values, timestamp, _ in batch:
                key = _key(entity_key)
                features = {name: _from_value(kinds.get(name), value) for name, value in values.items()}
                stamp = min(round(make_tzaware(timestamp).timestamp() * clock.SECOND), latest)
                rows.append(
                    ViewRow(msgpack.encode(key), stamp, msgpack.encode(key | features, order="sorted"))
                )
            store.write_view(table.name, rows)
            if progress:
                progress(len(rows))

    def update(  # type: ignore[override]
        self, config: RepoConfig, tables_to_delete: Sequence[FeatureView], **_: Any
    ) -> None:
        self.teardown(config, tables_to_delete, [])

    def teardown(self, config: RepoConfig, tables: Sequence[FeatureView], entities: Any) -> None:
        """Drops the rows of a team's own views, and none that ranking needs."""
        for table in tables:
            if table.name not in ITEM_VIEWS | USER_VIEWS:
                self._store(config).drop_view(table.name)

    def _store(self, config: RepoConfig) -> OnlineStore:
        self._opened = self._opened or open_online(
            settings_of(config.online_store.settings, config.repo_path)
        )
        return self._opened


def _read_users(store: OnlineStore, view: str, keys: list[dict[str, Any]]) -> list[_Row]:
    users = [key["user_id"] for key in keys]
    snapshot = store.snapshot(users)
    return [
        (stored.timestamp, USER_VIEWS[view].features(snapshot.row(user)))
        if (stored := snapshot.stored[user]).head
        else None
        for user in users
    ]


def _read_view(store: OnlineStore, view: str, keys: list[dict[str, Any]]) -> list[_Row]:
    rows = store.read_view(view, list(map(msgpack.encode, keys)))
    return [
        (row.timestamp, {name: one for name, one in msgpack.decode(row.value).items() if name not in key})
        if row
        else None
        for key, row in zip(keys, rows, strict=True)
    ]


def _key(key: EntityKey) -> dict[str, Any]:
    values = [getattr(value, value.WhichOneof("val") or "null_val") for value in key.entity_values[:]]
    return dict(sorted(zip(key.join_keys[:], values, strict=True)))  # slices spare an IndexError each


def _plain_kinds(view: FeatureView) -> dict[str, str | None]:
    return {feature.name: _PLAIN.get(feature.dtype.to_value_type()) for feature in view.features}


def _from_value(kind: str | None, value: Value) -> Any:
    if kind is None:
        return value.SerializeToString()
    if not value.HasField(kind):  # type: ignore[arg-type]
        return None
    return getattr(value, kind).val[:] if kind.endswith("list_val") else getattr(value, kind)


def _to_value(kind: str | None, stored: Any) -> Value:
    if stored is None:
        return Value()
    if kind is None:
        return Value.FromString(stored) if isinstance(stored, bytes) else Value()  # a feature since removed
    return Value(**{kind: {"val": stored} if kind.endswith("list_val") else stored})  # type: ignore[arg-type]
