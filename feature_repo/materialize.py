"""Brings the sources up to date with the log, and the online store up to date with both."""

import os
from itertools import chain
from typing import Any

import msgspec
import polars as pl

from feature_repo import sql
from feature_repo.attribution import logins
from feature_repo.catalog import newest, stage_attribute_rates, stage_versions
from feature_repo.compaction import KEPT, LEAVING, Compaction
from feature_repo.contexts import stage_contexts
from feature_repo.differences import load_differences, load_list_rows
from feature_repo.folder import Change, Folder, parts
from feature_repo.follow_up import follow_up
from feature_repo.increments import stage_action_counts, stage_counts
from feature_repo.sources import TOTALS, Manifest, Sources, read_table
from slatewise import clock
from slatewise.settings import Settings


def materialize(settings: Settings, *, everything: bool = False, feast: bool = True) -> dict[str, Any]:
    """Take in what is new. `everything` also writes every online row again.

    Without `feast`, the rows of the materialized views wait for a later run and Feast is not imported.
    """
    folder, sources = Folder(settings), Sources(settings)
    with folder.alone("materialize"):
        with folder.reading():
            manifest = sources.manifest()
        # In a new home, one whose sources were lost, or after a change of the window, all is counted anew.
        anew = manifest.window != settings.window
        compaction, events = Compaction(settings, manifest.forgotten_until, anew=anew), 0
        if compaction or anew:
            with folder.change() as change, sql.database(change.scratch) as db:
                if anew:
                    change.removals |= set(folder.sources.rglob("*.parquet")) - {sources.versions_file}
                events = _stage(settings, db, change, compaction, manifest)
        folder.sweep()
        notes = {name: parts(folder.pending / name) for name in ("users", "edited", "items")}
        if not feast:
            notes["items"] = []
        found = {name: pl.read_parquet(files, glob=False) for name, files in notes.items() if files}
        report = {"events": events} | follow_up(
            settings,
            dirty_users=found["users"]["id"].unique() if "users" in found else (),
            edited=found.get("edited"),
            items=set(found["items"]["item_id"]) if "items" in found else (),
            everything=everything,
            feast=feast,
        )
        for note in chain(*notes.values()):
            note.unlink()
    return report


def _stage(
    settings: Settings, db: sql.Database, change: Change, compaction: Compaction, manifest: Manifest
) -> int:
    """Stage the log's and the sources' new files, and notes of what the online store is then owed."""
    sources, folder, now = Sources(settings), Folder(settings), clock.now()
    compaction.load(db)
    compaction.stage(db, change)
    [events] = sql.column(db, f"SELECT count(*) FROM touched WHERE fate != {KEPT}")
    load_list_rows(db, compaction, settings.window)
    new_window = manifest.window not in (0, settings.window)
    sql.save(db, _dirty(settings.window, new_window), change.add(folder.pending / "users"))
    manifest = msgspec.structs.replace(manifest, forgotten_until=compaction.forgotten_until)
    if events or manifest.window != settings.window:
        old_versions, old_totals = sources.item_versions(), read_table(sources.totals_file, TOTALS, change)
        versions, edited = stage_versions(db, change, sources, old_versions)
        load_differences(db, change.scratch, settings.window)
        stage_action_counts(db, change, sources)
        db.execute("DROP TABLE touched")
        stage_contexts(db, change, sources.contexts_folder)
        totals, counted = stage_counts(db, change, sources, old_totals)

        items = pl.concat([edited.select("item_id"), counted]).unique()
        shares = [
            newest(state, items).join(counts, "item_id").select("fields", pl.col("shown", "clicks") * sign)
            for sign, state, counts in ((-1, old_versions, old_totals), (1, versions, totals))
        ]
        stage_attribute_rates(db, change, sources, pl.concat(shares), now)
        for name, rows in ("items", items), ("edited", edited):
            if rows.height:
                rows.write_parquet(change.add(folder.pending / name))
        revision = os.urandom(8).hex()
        catalog_revision = revision if edited.height else manifest.catalog_revision
        manifest = Manifest(revision, catalog_revision, manifest.forgotten_until, settings.window)
    change.put(sources.manifest_file).write_bytes(msgspec.json.encode(manifest))
    return int(events)


def _dirty(window: int, new_window: bool) -> str:
    """A query for the users whose rows the stream cannot have kept exact."""
    leaving = f"(FROM touched WHERE fate = {LEAVING})"
    # Repeats count in a list's spread too: one that came after a rebuild has made the row dirty again.
    spread = "true" if new_window else f"max(timestamp) - min(timestamp) > {window}"
    periods = "(FROM periods_before UNION ALL FROM periods_after)"
    return f"""
        WITH losing AS (
            SELECT id FROM {leaving} UNION SELECT account FROM {logins(leaving)} UNION FROM dropped
        ) FROM (
            FROM losing UNION SELECT account FROM {periods} WHERE device IN (FROM losing)
            UNION SELECT owner FROM list_rows GROUP BY owner, list_id HAVING {spread}
        ) WHERE id != ''"""
