"""Brings the online store up to date with the tables, after a materialization has changed them."""

import shutil
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from itertools import chain, islice

import polars as pl
from msgspec.structs import replace
from tqdm import tqdm

from feature_repo.items.count_rows import Written
from feature_repo.offline.buckets import EVERYONE, Shard
from feature_repo.offline.log import Log
from feature_repo.online import open_online
from feature_repo.online.sqlite_rows import sqlite_file
from feature_repo.repository import is_current
from feature_repo.users.ingest import SHARD_USERS, Ingest
from feature_repo.views import items as item_views
from slatewise.registry import Registry
from slatewise.settings import Settings
from slatewise.shards import map_shards, shards_for

NO_ITEMS = item_views.Changed()


def publish(
    settings: Settings,
    *,
    dirty_users: Iterable[str] = (),
    edited: pl.DataFrame | None = None,
    items: item_views.Changed = NO_ITEMS,
    everything: bool = False,
    feast: bool = True,
) -> dict[str, int]:
    """Safe to repeat. The caller holds the materialization's lock.

    `edited` has each `item_id` whose attributes changed, and `since` when. `items` are those whose rows Feast
    is to write. With `everything`, or if the store is lost, every row is written again.
    """
    online, log = open_online(settings), Log(settings)
    online.checkpoint()
    lost, dirty = online.lost(), iter(dirty_users)
    everything, report = everything or lost, dict.fromkeys(item_views.VIEWS, 0)
    if everything:
        dirty = chain(online.users(), log.people())
    with online.recovering() if lost else nullcontext():
        first = list(islice(dirty, 1))
        if first or (edited is not None and edited.height):
            online.new_epoch()
        online.mark_dirty(chain(first, dirty))
        written = Written.read(online)
        lagging = everything or any(items) or not written.is_current(settings)
        if lost or (feast and (lagging or not is_current(settings))):
            from feature_repo.feast_store import materialize_items  # Feast takes seconds to import

            report = materialize_items(settings, None if everything else items)
        elif lagging and written.revision:
            replace(written, revision="").save(online)
        encoded = 0
        if edited is not None and edited.height and Registry(settings).deployment().serving:
            encoded = Ingest(settings).encode(log.holders(edited), keep=False)
        rebuilt = _rebuild_dirty(settings, online.dirty_count())
    if lost and settings.redis_url:  # `forget` would not reach the users in a store that is no longer in use
        shutil.rmtree(sqlite_file(settings).parent, ignore_errors=True)
    return {"users_rebuilt": rebuilt, "users_reencoded": encoded} | report


def _rebuild_dirty(settings: Settings, count: int) -> int:
    if not count:
        return 0
    # Bounded, since a running stream keeps marking users as dirty. Rebuilding a device may mark its account.
    shards, work = shards_for(count, SHARD_USERS), partial(_rebuild, Ingest(settings), 2 * count)
    if len(shards) == 1:
        return work(EVERYONE)
    done = tqdm(map_shards(settings, work, shards), "rebuilding", len(shards), unit=" shards", disable=None)
    return sum(done) + work(EVERYONE)


def _rebuild(ingest: Ingest, most: int, shard: Shard) -> int:
    rebuilt = 0
    while rebuilt < most and (count := ingest.rebuild(shard, 2 * SHARD_USERS)):
        rebuilt += count
    return rebuilt
