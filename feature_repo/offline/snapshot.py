"""The log at one instant, as SQL: the event tables and the parts that have yet to be committed."""

import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count

import duckdb
import polars as pl

from feature_repo.offline import sql
from feature_repo.offline.event_rows import DATED, EVENT_TABLES, PART, as_log, messages
from feature_repo.offline.folders import Offline
from feature_repo.offline.parts import PartGone, merge_parts, small_parts
from feature_repo.offline.tables import ROW_GROUP, File, Table, rows_by_day
from slatewise.clock import DAY
from slatewise.settings import Settings

ALL_DAYS = range(10**7)
ATTEMPTS = 6


def reach(settings: Settings) -> int:
    """In how many days before and after an event the others of its list are looked for."""
    return 2 + 2 * settings.window // DAY


def around(days: Iterable[int], distance: int) -> set[int]:
    return {day + step for day in days for step in range(-distance, distance + 1)}


class Files:
    """Gives a database the storage's Parquet files."""

    def __init__(self, offline: Offline, db: sql.Database, closing: ExitStack) -> None:
        self.offline, self.db, self.objects, self._closing = offline, db, None, closing
        if offline.storage.remote:
            from feature_repo.offline.s3_files import Objects

            self.objects = Objects(offline.storage)
            db.register_filesystem(self.objects)
            db.execute("SET prefetch_all_parquet_files = true")

    def scan(self, files: Collection[File], schema: pl.Schema) -> str:
        if self.objects is None:
            return sql.scan([self.offline.storage.uri(file.path) for file in files], schema)
        self.objects.sizes |= {file.path: file.size for file in files}
        return sql.scan([f"{self.objects.protocol}://{file.path}" for file in files], schema)

    def scan_parts(self, parts: list[File]) -> str:
        if not (small := small_parts(parts)):
            return self.scan(parts, PART)
        # It has no name, so it is gone however the process ends, and `forget` has no copy to miss.
        merged = self._closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        merge_parts(self.offline.storage, small, merged)
        rows, large = sql.scan([f"/dev/fd/{merged.fileno()}"], PART), sorted({*parts}.difference(small))
        return f"(FROM {rows} UNION ALL FROM {self.scan(large, PART)})"

    def replace(
        self, table: Table, among: list[File], outdated: str, added: list[File], *, day: str, order: str
    ) -> None:
        """Commit written files in place of the `rows` that match the join `outdated`. `day` is a time."""
        holding = f"SELECT DISTINCT filename FROM {self.scan(among, table.schema)} rows SEMI JOIN {outdated}"
        losing = set(sql.column(self.db, holding))
        taken = {file for file in among if file.name in losing}.union(table.small_files(rows_by_day(added)))
        kept = f"""
            SELECT *, ({day} // {DAY})::INT AS day FROM {self.scan(taken, table.schema)} rows
            ANTI JOIN {outdated} ORDER BY day, {order}"""
        table.commit(added + table.write(sql.batches(self.db, kept, ROW_GROUP)), taken)


@contextmanager
def connect(offline: Offline) -> Iterator[Files]:
    with ExitStack() as closing, sql.database() as db:
        files = Files(offline, db, closing)
        try:
            yield files
        except (duckdb.Error, OSError) as error:
            raise (files.objects and files.objects.failure) or error from None


class Snapshot:
    """A part is deleted only after its commit, so parts listed before this is made leave nothing out."""

    def __init__(self, files: Files, parts: list[File], *, copy: bool = False, merge: bool = True) -> None:
        """With `copy` the parts are read now, so that a materialization may take them meanwhile.

        To `merge` the small ones pays from the second query on.
        """
        self.files, self.db = files, files.db
        rows = files.scan_parts(parts) if merge else files.scan(parts, PART)
        landed = f"SELECT * REPLACE (NULL::VARCHAR AS filename) FROM {rows}"
        sql.run(self.db, f"CREATE {'TABLE' if copy and parts else 'VIEW'} landed AS {landed}")
        self.tables = {name: files.offline.table(name) for name in EVENT_TABLES}

    def stored(self, table: str, files: Collection[File]) -> str:
        """The events in some of a table's files."""
        rows = self.files.scan(files, EVENT_TABLES[table])
        return messages(rows) if table == "impressions" else rows

    def view(
        self,
        name: str,
        days: Collection[int] = ALL_DAYS,
        record_days: Collection[int] = ALL_DAYS,
        without: Collection[str] = (),
    ) -> set[str]:
        """Make a view of the events, some of them more than once. A landed one has no `filename`.

        Returns the names of the tables' files that it reads, which are none of those `without`.
        """
        wanted = dict.fromkeys(DATED, days) | {"records": record_days, "aliases": ALL_DAYS}
        files = {
            table: [file for file in self.tables[table].on(some) if file.name not in without]
            for table, some in wanted.items()
        }
        branches = [as_log(table, self.stored(table, own)) for table, own in files.items() if own]
        rows = " UNION ALL BY NAME ".join([as_log("parts", "landed"), *branches])
        self.db.execute(f"CREATE VIEW {name} AS {rows}")
        return {file.name for own in files.values() for file in own}


def read[T](
    offline: Offline,
    query: Callable[[sql.Database], Iterable[T]],
    days: Collection[int] = ALL_DAYS,
    *,
    merge: bool = True,
    view: Callable[[Snapshot, str, Collection[int]], object] = Snapshot.view,
) -> Iterator[T]:
    """Stream a query on the view `log`, which it must have read when it returns, as one that sorts has.

    Readers take no lock. One whose files a materialization deletes starts again.
    """
    for attempt in count(1):
        with connect(offline) as files:
            parts, snapshot = offline.parts("landing"), None
            try:
                snapshot = Snapshot(files, parts, copy=attempt > 1, merge=merge)
                view(snapshot, "log", days)
                found = query(files.db)
            except duckdb.Error, PartGone:
                if attempt == ATTEMPTS or not _outdated(offline, parts, snapshot):
                    raise
            else:
                yield from found
                return


def _outdated(offline: Offline, parts: list[File], snapshot: Snapshot | None) -> bool:
    tables = snapshot.tables.items() if snapshot else ()
    return not set(parts) <= set(offline.parts("landing")) or any(
        not set(table.files) <= set(offline.table(name).files) for name, table in tables
    )
