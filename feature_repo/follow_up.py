"""What the online store is owed once the sources have changed.

A materialization commits notes of it with the sources. Each is deleted when its work is done, so the next
run finishes what a crash or a store that was down left undone.
"""

from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from pathlib import Path

import polars as pl
from tqdm import tqdm

from feature_repo import sql
from feature_repo.attribution import logins
from feature_repo.catalog import ATTRIBUTE_RATES
from feature_repo.contexts import holders
from feature_repo.folder import Change, Folder, parts
from feature_repo.ingest import Ingest
from feature_repo.log import Log
from feature_repo.online import open_online
from feature_repo.repository import MATERIALIZED, is_current
from feature_repo.rows import COLUMNS
from feature_repo.sources import TOTALS, Sources, as_timestamp, read_table
from slatewise import clock
from slatewise.registry import Registry
from slatewise.settings import Settings


class FollowUp:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._folder, self._sources = settings, Folder(settings), Sources(settings)

    @cached_property
    def _ingest(self) -> Ingest:
        return Ingest(self._settings)

    def repair_users(self, everything: bool) -> dict[str, int]:
        """Rebuild the users who need it, and encode again the contexts whose items were edited."""
        online, rebuilt, encoded = open_online(self._settings), 0, 0
        unsettled, edited = parts(self._folder.pending / "users"), parts(self._folder.pending / "edited")
        if unsettled or edited or everything:
            online.new_epoch()
        if everything:
            accounts = f"SELECT account FROM {logins('log')} WHERE account != ''"
            logged = Log(self._settings).query(
                f"SELECT id FROM log WHERE kind != 'item' UNION {accounts} ORDER BY 1"
            )
            online.mark_dirty(chain(online.users(), _first(logged)))
        if unsettled:
            with sql.database() as db:
                online.mark_dirty(
                    _first(sql.rows(db, f"SELECT DISTINCT id FROM {sql.scan(unsettled, {'id': 'VARCHAR'})}"))
                )
        if edited:
            encoded = self._encode_holders(edited)
        _delete(unsettled + edited)
        # Bounded, since a running stream keeps adding to the queue, and works on it too. Rebuilding a
        # device may queue its account.
        queued = online.dirty_count()
        with tqdm(desc="rebuilding", total=queued, unit=" users", delay=2, disable=None) as progress:
            while rebuilt < 2 * queued and (count := self._ingest.rebuild()):
                rebuilt += count
                progress.update(count)
        return {"users_rebuilt": rebuilt, "users_reencoded": encoded}

    def run_feast(self, everything: bool) -> dict[str, int]:
        """Have Feast write the changed rows of the materialized views. Returns their number, by view."""
        if everything:
            self._owe_everything()
        owed = {view: parts(self._folder.pending / view) for view in MATERIALIZED}
        written = dict.fromkeys(MATERIALIZED, 0)
        if any(owed.values()) or not is_current(self._settings):
            from feature_repo.store import feature_store, materialize_rows  # takes seconds

            store = feature_store(self._settings)
            for view, notes in owed.items():
                if notes:
                    written[view] = materialize_rows(store, view, notes)
                    _delete(notes)
        return written

    def _encode_holders(self, edited: list[Path]) -> int:
        if Registry(self._settings).deployment().serving is None:
            return 0
        with sql.database() as db:
            db.register("totals", read_table(self._sources.totals_file, TOTALS))
            db.execute(f"""
                CREATE TABLE changed_items AS SELECT item_id, min(greatest(since, first_listed)) AS since
                FROM {sql.scan(edited, {"item_id": "VARCHAR", "since": "BIGINT"})} JOIN totals USING (item_id)
                GROUP BY item_id""")
            # Parts that came during this run are in no source yet, and may have been encoded too early.
            latest = f"SELECT id FROM {sql.scan(parts(self._folder.fresh), COLUMNS)} WHERE kind != 'item'"
            known = logins(sql.scan(parts(self._folder.log / "logins") + parts(self._folder.fresh), COLUMNS))
            senders = f"WITH senders AS (({holders(self._sources.contexts_folder)}) UNION {latest})"
            accounts = f"SELECT account FROM {known} WHERE device IN (FROM senders)"
            users = sql.rows(db, f"{senders} FROM senders UNION {accounts}")
            return self._ingest.encode(_first(users), keep=False)

    def _owe_everything(self) -> None:
        totals = read_table(self._sources.totals_file, TOTALS)
        rows = {
            "item_attributes": self._sources.item_versions().unique("item_id", keep="last"),
            "item_click_rates": totals.select("item_id", total_shown="shown", total_clicks="clicks"),
            "attribute_click_rates": read_table(self._sources.attribute_rates_file, ATTRIBUTE_RATES),
        }
        with self._folder.change() as change:
            owe(change, self._folder, rows)


def owe(change: Change, folder: Folder, notes: dict[str, pl.DataFrame]) -> None:
    """Note rows by name. They are stamped now, as online rows are with the time of their writing."""
    for name, rows in notes.items():
        if rows.height:
            rows.with_columns(as_timestamp(pl.lit(clock.now()))).write_parquet(
                change.add(folder.pending / name)
            )


def _first(rows: Iterable[tuple[str]]) -> Iterable[str]:
    return (value for (value,) in rows)


def _delete(notes: list[Path]) -> None:
    for note in notes:
        note.unlink()
