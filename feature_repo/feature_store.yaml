# `feature_repo.repository` writes each home's copy, in which `settings` names those that must be set.
project: slatewise
provider: local
entity_key_serialization_version: 3
registry:
  registry_store_type: feature_repo.adapters.registry.SlatewiseRegistryStore
  path: feast/registry.pb  # in the storage
  cache_ttl_seconds: 60
  materialization_intervals_retention_mode: coalesce  # else the registry grows with every run
online_store:
  type: feature_repo.adapters.online.SlatewiseOnlineStore
offline_store:
  type: feature_repo.adapters.offline.SlatewiseOfflineStore
materialization:
  pull_latest_features: true
  online_write_batch_size: 2000
