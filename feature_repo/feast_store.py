"""Feast itself: a home's feature store, and the materialization of changed items."""

from feast import FeatureStore, RepoConfig
from tqdm import tqdm

from feature_repo.adapters.latest import LatestOfflineStore
from feature_repo.definitions import define
from feature_repo.items import count_rows
from feature_repo.online import open_online
from feature_repo.repository import configuration, is_current, repository, write_repository
from feature_repo.views import items as item_views
from slatewise import clock
from slatewise.locks import lock
from slatewise.settings import Settings


def feature_store(settings: Settings, offline_store: type | None = None) -> FeatureStore:
    """The home's store. The repository is written and the definitions are applied if they are out of date."""
    folder, config = repository(settings), configuration(settings)
    if offline_store:
        config["offline_store"]["type"] = f"{offline_store.__module__}.{offline_store.__name__}"
    store = FeatureStore(str(folder), RepoConfig(repo_path=folder, **config))
    if not is_current(settings):
        with lock(settings, "feast"):
            folder.mkdir(parents=True, exist_ok=True)
            store.apply(list(define(settings).values()))
            write_repository(settings)
    return store


def materialize_items(settings: Settings, changed: item_views.Changed | None) -> dict[str, int]:
    """Have Feast write the rows of some items, or of all. Returns how many it wrote, by view.

    `FeatureStore.materialize` takes a range of event time, which misses late events. It also prints, and
    rewrites the registry twice for each view.
    """
    store = feature_store(settings, LatestOfflineStore)
    online, views = open_online(settings), define(settings)
    before, after = count_rows.Written.read(online), count_rows.Written.now(settings)
    now = max(clock.now(), online.materialized_at() + 1)  # another replica's clock may be ahead
    online.update_header(materialized_at=str(now))
    for name, view in item_views.VIEWS.items():
        if changed is None or (name == count_rows.VIEW and after.weights != before.weights):
            item_ids = None
        else:
            item_ids = view.outdated(changed)
        store.config.offline_store.item_ids = item_ids
        start, end = clock.to_datetime(0), clock.to_datetime(now)
        store.provider.materialize_single_feature_view(
            store.config, views[name], start, end, store.registry, store.project, tqdm
        )
    after.save(online)
    return {name: store.config.offline_store.pulled[name] for name in item_views.VIEWS}
