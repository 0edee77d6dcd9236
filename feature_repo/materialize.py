"""Commits landed events to the tables, derives again what they make dirty, and updates the online store.

Each step notes in the outbox what the next must do before it changes anything, and is safe to repeat. So
the next run finishes one that was killed, or that a store failed.
"""

import os
from collections.abc import Iterator
from typing import Any

import polars as pl
from msgspec.structs import replace

from feature_repo.items import recent
from feature_repo.items.derive_versions import derive_versions
from feature_repo.items.recount import recount
from feature_repo.offline.changes import first_kept_day, load_changes
from feature_repo.offline.commit import changed_tables, commit
from feature_repo.offline.dirty import note_dirty
from feature_repo.offline.discards import set_discarded
from feature_repo.offline.event_rows import DATED, EVENT_TABLES
from feature_repo.offline.folders import DERIVED_TABLES, SCHEMAS, Offline, open_offline
from feature_repo.offline.forgotten_devices import follow_logins
from feature_repo.offline.imports import imports
from feature_repo.offline.log import Log
from feature_repo.offline.snapshot import ALL_DAYS, Snapshot, around, connect, reach
from feature_repo.offline.sources import Manifest, read_manifest
from feature_repo.offline.tables import GRACE_MINUTES, File
from feature_repo.offline.tombstones import Tombstones
from feature_repo.online import open_online
from feature_repo.publish import publish
from feature_repo.views.items import Changed
from slatewise import clock
from slatewise.clock import DAY
from slatewise.locks import Lock, lock
from slatewise.settings import Settings

# Of landed parts that are committed together. Each round of an import adds a file to every one of its days.
ROUND_EVENTS, ROUND_BYTES = 5_000_000, 256 * 2**20
BULK_EVENTS = 1440  # for each day: one a minute


def materialize(settings: Settings, *, everything: bool = False, feast: bool = True) -> dict[str, Any]:
    """Take in what is new. `everything` also writes every online row again.

    Without `feast`, the rows of the materialized views wait for a later run and Feast is not imported.
    """
    offline = open_offline(settings)
    with lock(settings, "materialize") as held:
        with recent.taking_in(open_online(settings)):
            events = update_tables(settings, held)
        return {"events": events} | _update_online(offline, everything, feast)


def discard(settings: Settings, since: int, until: int, *, restore: bool = False) -> None:
    """Stop a period from counting, or have it count again."""
    offline = open_offline(settings)
    with lock(settings, "materialize"):
        offline.create()
        counted = offline.table("day_counts").scan().select("item_id").unique()
        offline.note("recounted", counted.collect(engine="streaming"))
        offline.note("minutes", pl.DataFrame({"minute": [0]}))  # any will do to change the revision
        set_discarded(offline, since, until, restore=restore)
    materialize(settings)


def update_tables(settings: Settings, held: Lock) -> int:
    """Returns the number of events that came or went."""
    offline = Offline(settings, sole_writer=True)
    offline.create()
    old = read_manifest(offline)
    if old.window != settings.window or not all(offline.table(name).exists() for name in DERIVED_TABLES):
        _note_everything(offline, users=old.window not in (0, settings.window))
    events, manifest = _commit_events(offline, old, held)
    with (
        offline.notes("minutes", minute=pl.Int64) as minutes,
        offline.notes("days", day=pl.Int64) as days,
        offline.notes("records", item_id=pl.String, since=pl.Int64, undated=pl.Boolean) as records,
    ):
        held.check()
        if counted := minutes.height or days.height:
            recount(offline, minutes["minute"], set(days["day"]))
        if records.height:
            derive_versions(offline, records)
        edited = records.height and offline.parts("outbox/edited")
        if counted or edited or not manifest.revision:
            manifest = replace(manifest, revision=os.urandom(8).hex())
        if edited:
            manifest = replace(manifest, catalog_revision=manifest.revision)
        if manifest.vacuumed < clock.now() - GRACE_MINUTES * clock.MINUTE // 2:
            for name in SCHEMAS if manifest.vacuumed else ():
                offline.table(name).vacuum()
            manifest = replace(manifest, vacuumed=clock.now())
        if (manifest := replace(manifest, window=settings.window)) != old:
            offline.write("manifest.json", manifest)
    offline.sweep()
    return events


def _commit_events(offline: Offline, manifest: Manifest, held: Lock) -> tuple[int, Manifest]:
    # Listed first: a part that comes later is checked against the tombstones of a later run.
    settings, parts = offline.settings, offline.parts("landing")
    tombstones, undone = Tombstones(settings), tuple(one.id for one in imports(offline) if one.undone)
    if tombstones.by_hash and (parts or tombstones.last_written() > manifest.forgotten_until):
        follow_logins(Log(settings), tombstones)
    erasing = tombstones.last_written() > manifest.forgotten_until or undone != manifest.undone
    first_day, expired = first_kept_day(settings), set[int]()
    if first_day:
        expired = {file.day for name in DATED for file in offline.table(name).files if file.day < first_day}
    events, purge, waiting = 0, erasing or bool(expired), sum(part.rows for part in parts)
    for number, some in enumerate(_rounds(parts) if parts or purge else ()):
        with connect(offline) as files:
            snapshot, stored_too = Snapshot(files, some), erasing and not number
            landed = files.db.sql(f"SELECT DISTINCT epoch_us(timestamp) // {DAY} FROM landed").fetchall()
            days = ALL_DAYS if stored_too else around(expired.union(*landed), reach(settings))
            snapshot.view("near", days, days)
            events += load_changes(files.db, tombstones, undone, first_day * DAY, stored_too=stored_too)
            stored = sum(file.rows for name in DATED for file in snapshot.tables[name].on(days))
            # So many events change most minutes, and finding those would cost more than counting the rest.
            is_bulk = not stored_too and waiting >= max(stored, BULK_EVENTS * len(days))
            note_dirty(snapshot, days if is_bulk else ())
            for name in changed_tables(files.db):
                held.check()
                commit(snapshot, name, days)
        offline.storage.delete(*(part.path for part in some))
    if purge:
        offline.note("erased", pl.DataFrame({"until": [clock.now()]}))
    for name in EVENT_TABLES if purge else ():
        offline.table(name).vacuum(at_once=True)
    return events, replace(manifest, forgotten_until=tombstones.last_written(), undone=undone)


def _rounds(parts: list[File]) -> Iterator[list[File]]:
    some: list[File] = []
    events = size = 0
    for part in parts:
        if events >= ROUND_EVENTS or size >= ROUND_BYTES:
            yield some
            some, events, size = [], 0, 0
        some.append(part)
        events, size = events + part.rows, size + part.size
    yield some


def _note_everything(offline: Offline, *, users: bool) -> None:
    """In a new home, after a derived table was lost, and with another attribution window."""
    tables = {name: offline.table(name) for name in SCHEMAS}
    days = {
        file.day for name in ("impressions", "interactions", "minute_counts") for file in tables[name].files
    }
    offline.note("days", pl.DataFrame({"day": list(around(days, reach(offline.settings)))}))
    items = tables["records"].scan().select("item_id").drop_nulls().unique()
    offline.note("records", items.with_columns(since=0, undated=True).collect(engine="streaming"))
    if users:
        offline.note("users", pl.DataFrame({"user_id": Log(offline.settings).people()}))
    for table in tables.values():
        table.create()


def _update_online(offline: Offline, everything: bool, feast: bool) -> dict[str, int]:
    with (
        offline.notes("users", user_id=pl.String) as users,
        offline.notes("edited", item_id=pl.String, since=pl.Int64) as edited,
        offline.notes("recounted", item_id=pl.String) as recounted,
        offline.notes("counted", item_id=pl.String) as waiting,  # for Feast, with changes of either kind
        offline.notes("erased", until=pl.Int64) as erased,
    ):
        items = Changed(*(list({*waiting["item_id"], *new["item_id"]}) for new in (edited, recounted)))
        changes: Any = {"dirty_users": users["user_id"], "edited": edited, "items": items}
        report = publish(offline.settings, **changes, everything=everything, feast=feast)
        if erased.height:
            open_online(offline.settings).scrub()
        if not feast:
            offline.note("counted", pl.concat([waiting, recounted, edited.select("item_id")]).unique())
    return report
