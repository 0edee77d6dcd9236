"""Gives a shard the rows that its accounts' devices sent, without its reading the whole log.

The log is sorted by sender, so those rows lie all over it. A process that has many shards to read copies
them once, sorted by account. Each shard takes from the log only what has changed since, so it misses nothing.
"""

import tempfile
import weakref
from collections.abc import Collection

from feature_repo.offline import sql
from feature_repo.offline.attribution import in_periods, load_periods
from feature_repo.offline.buckets import Shard, bucket_of, in_buckets, in_shard, sent_by
from feature_repo.offline.event_rows import before
from feature_repo.offline.snapshot import Snapshot

FEWEST_SHARDS = 32  # that pay for the copy


class DeviceRows:
    def __init__(self) -> None:
        self._copy, self._copied = "", set[str]()  # its rows, and the names of the files that they came from

    def view(
        self, shard: Shard, until: int | None, snapshot: Snapshot, name: str, days: Collection[int]
    ) -> None:
        """Like `Snapshot.view`, with all logins but perhaps only the other rows that the shard's people own.

        The logins before `until` tell which those are.
        """
        db, files = snapshot.db, snapshot.view("everyone", days)
        logins = f"(FROM everyone WHERE {before(until)})"
        theirs = f"account != '' AND {in_shard('account', shard)}"
        devices = f"device IN (SELECT device FROM logins WHERE {theirs})"
        if not load_periods(db, "wanted", logins, devices):
            db.execute(f"CREATE VIEW {name} AS FROM everyone")
            return
        if not self._copy:
            self._copy, self._copied = self._write(db, logins), files
        snapshot.view("newer", days, without=self._copied)
        copy = f"(FROM {self._copy} WHERE {in_buckets(shard, 'account_bucket')})"
        period = "device, account, since, until"
        uncopied = f"SELECT device FROM wanted ANTI JOIN {copy} USING ({period}) WHERE {theirs}"
        sent = f"""
            SELECT * EXCLUDE (account_bucket, {period}) FROM {copy}
            WHERE filename IS NOT NULL AND filename NOT IN {sql.among({"", *self._copied - files})}
            UNION ALL BY NAME FROM newer WHERE id IN (SELECT device FROM wanted)"""
        if relinked := sql.column(db, uncopied):
            sent += f" UNION ALL BY NAME FROM everyone WHERE {sent_by(relinked)}"
        db.execute(f"""
            CREATE VIEW {name} AS FROM everyone WHERE kind = 'identify' UNION ALL BY NAME FROM (
                FROM everyone WHERE {in_buckets(shard)}
                UNION ALL BY NAME FROM ({sent}) WHERE NOT {in_buckets(shard)}
            ) WHERE kind != 'identify'""")

    def _write(self, db: sql.Database, logins: str) -> str:
        """Each period in which an account had a device is there with its rows, also if it has none."""
        # It has no name, so it is gone however the process ends, and `forget` has no copy to miss.
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        load_periods(db, "all_periods", logins)
        rows = f"""
            SELECT * EXCLUDE (arrivals, linked_at), {bucket_of("account")} AS account_bucket
            FROM {in_periods("everyone", "all_periods", "RIGHT")}
            WHERE account != '' ORDER BY account_bucket"""
        path = f"/dev/fd/{file.fileno()}"
        sql.copy(db, f"({rows})", path)
        return f"read_parquet({sql.text(path)})"
