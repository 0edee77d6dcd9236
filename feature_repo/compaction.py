"""Takes fresh parts into the log proper, without repeats, and takes expired and forgotten events out.

The log proper has a folder for each day's events, and one each for logins, item records and user records.
"""

from pathlib import Path

import polars as pl

from feature_repo import sql
from feature_repo.attribution import ACCOUNT, load_periods, logins
from feature_repo.folder import Change, Folder, parts
from feature_repo.forgotten_devices import follow_logins
from feature_repo.log import Log
from feature_repo.rows import ARRIVAL, COLUMNS, IS_DATED
from feature_repo.tiers import holding, take_parts
from feature_repo.tombstones import Tombstones
from slatewise import clock
from slatewise.settings import Settings

KEPT, LEAVING, INCOMING = range(3)
_NAMES = ", ".join(COLUMNS)
_FOLDER = f"""CASE WHEN {IS_DATED} THEN (DATE '1970-01-01' + (timestamp // {clock.DAY})::INT)::VARCHAR
    WHEN kind = 'identify' THEN 'logins' ELSE kind || 's' END"""
# An action, answer or login can only repeat one of its own instant, so the id's others need not be read.
_INSTANT = "if(kind IN ('action', 'answer', 'identify'), timestamp, -1)"
_KEY = f"id AS key_id, impression_id AS key_list, {_INSTANT} AS key_instant"
_SAME_KEY = f"lists ON id = key_id AND impression_id = key_list AND {_INSTANT} = key_instant"


class Compaction:
    """What one materialization finds to do in the log."""

    def __init__(self, settings: Settings, forgotten_until: int, *, anew: bool) -> None:
        """`anew` takes the whole log as fresh."""
        self._log = Folder(settings).log
        everything = parts(self._log, "*/*.parquet")
        self._fresh = [part for part in everything if anew or part.parent.name == "fresh"]
        self.compacted = [part for part in everything if not anew and part.parent.name != "fresh"]
        # Listed first: a part that comes later is checked against the tombstones of a later run.
        tombstones = Tombstones(settings)
        if tombstones.stones and (self._fresh or tombstones.last_laid() > forgotten_until):
            follow_logins(Log(settings), tombstones)
        self._stones, self.forgotten_until = tombstones.stones, tombstones.last_laid()
        self._forgetting = self.forgotten_until > forgotten_until
        today = clock.now() // clock.DAY
        self._horizon = max(today - (settings.retention_days or today), 0) * clock.DAY
        first_day = clock.to_iso(self._horizon)[:10]
        self._expired = [part for part in self.compacted if part.parent.name < first_day]

    def __bool__(self) -> bool:
        return bool(self._fresh or self._expired or self._forgetting)

    def load(self, db: sql.Database) -> None:
        """Make the table `touched`: every row of each list, item or user record that gains or loses one.

        Its `fate` is KEPT, LEAVING or INCOMING. `dropped` has the users of fresh rows that are not taken in.
        `periods_before` and `periods_after` tell who has each device.
        """
        self._load_erased(db)
        doomed = f"{IS_DATED} AND timestamp < {self._horizon}"
        doomed += " OR digest IN (FROM erased)" if self._stones else ""
        fresh, compacted = sql.scan(self._fresh, COLUMNS), sql.scan(self.compacted, COLUMNS)
        suspects = compacted if self._forgetting else sql.scan(self._expired, COLUMNS)
        db.execute(f"""
            CREATE TABLE dropped AS SELECT id FROM {fresh} WHERE {doomed}
                UNION SELECT account FROM {logins(f"(FROM {fresh} WHERE {doomed})")};
            CREATE TABLE lists AS SELECT DISTINCT {_KEY} FROM {fresh};
            INSERT INTO lists SELECT DISTINCT {_KEY} FROM {suspects} WHERE {doomed}
        """)
        relevant = sorted(holding(db, self.compacted, COLUMNS, _SAME_KEY))
        kept = f"""
            CREATE TABLE touched AS
                SELECT {_NAMES}, filename, CASE WHEN {doomed} THEN {LEAVING} ELSE {KEPT} END AS fate
                FROM {sql.scan(relevant, COLUMNS)} SEMI JOIN {_SAME_KEY}"""
        incoming = f"""
            INSERT INTO touched
                SELECT {_NAMES}, {_FOLDER} AS folder, {INCOMING}
                FROM {fresh} WHERE NOT ({doomed}) ORDER BY folder"""
        repeats = f"""
            DELETE FROM touched WHERE rowid IN (
                SELECT rowid FROM touched
                QUALIFY row_number() OVER (PARTITION BY digest, timestamp ORDER BY fate, {ARRIVAL}) > 1
            )"""
        for statement in kept, incoming, repeats:
            sql.run(db, statement)
        logged = sql.scan([part for part in self.compacted if part.parent.name == "logins"], COLUMNS)
        after = f"""(
            SELECT {_NAMES} FROM {logged} ANTI JOIN (FROM touched WHERE fate = {LEAVING}) USING (digest)
            UNION ALL SELECT {_NAMES} FROM touched WHERE fate = {INCOMING})"""
        self.linked = load_periods(db, "periods_before", logged) | load_periods(db, "periods_after", after)

    def stage(self, db: sql.Database, change: Change) -> None:
        """For an incoming row, `filename` is the name of the folder that it goes to."""
        change.removals.update(self._fresh)
        leaving = f"(FROM touched WHERE fate = {LEAVING})"
        losing = set(map(Path, sql.column(db, f"SELECT DISTINCT filename FROM {leaving}")))
        sizes = f"SELECT filename, count(*) FROM touched WHERE fate = {INCOMING} GROUP BY filename"
        gaining = dict(db.execute(sizes).fetchall())
        for name in gaining.keys() | {part.parent.name for part in losing}:
            folder = self._log / name
            merged = take_parts(db, change, folder, gaining.get(name, 0), losing)
            query = f"SELECT {_NAMES} FROM touched WHERE filename = {sql.text(name)}"
            if merged:
                query += f" UNION ALL SELECT {_NAMES} FROM {sql.scan(merged, COLUMNS)}"
                query += f" ANTI JOIN {leaving} USING (id, digest)" if losing else ""
            sql.save(db, f"{query} ORDER BY id, impression_id", change.add(folder), wide=True)

    def _load_erased(self, db: sql.Database) -> None:
        """Make the table of the digests of the rows that a tombstone covers."""
        if not self._stones:
            return
        spans = [(key, 0, stone.until, True) for key, stone in self._stones.items()]
        spans += [(key, *span, False) for key, stone in self._stones.items() for span in stone.spans()]
        columns = {"key": pl.String, "since": pl.Int64, "until": pl.Int64, "own": pl.Boolean}
        db.register("spans", pl.DataFrame(spans, pl.Schema(columns), orient="row"))
        rows = sql.scan(self._fresh + (self.compacted if self._forgetting else []), COLUMNS)
        erased = f"""
            CREATE TABLE erased AS
            SELECT digest FROM {rows} JOIN spans ON key = sha256(id) AND timestamp BETWEEN since AND until
            WHERE kind != 'item' AND (own OR kind != 'identify')
            UNION ALL SELECT digest FROM (FROM {rows} WHERE kind = 'identify')
            JOIN spans ON key = sha256({ACCOUNT}) AND own AND timestamp <= until"""
        sql.run(db, erased)
