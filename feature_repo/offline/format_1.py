"""Migrates a home of release 0.1.0, whose log was JSON text in `offline/log/`. Nothing else reads that.

`offline/format` says 1 until the last step, and each step is safe to repeat, so one that is killed resumes.
"""

import fcntl
import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import replace

from feature_repo.materialize import update_tables
from feature_repo.offline import sql
from feature_repo.offline.event_rows import batches, decode
from feature_repo.offline.folders import Offline
from feature_repo.offline.log import Log
from feature_repo.offline.migration import FORMAT
from feature_repo.offline.tombstones import ANY_VALUE, Tombstone, Tombstones
from feature_repo.online.migration import migrate_online, stop_old_writers
from slatewise.disk import flush, locked, write_whole
from slatewise.errors import SlatewiseError
from slatewise.events import Event, ItemRecord
from slatewise.locks import lock
from slatewise.moving import moving
from slatewise.names import normal_event
from slatewise.old_roles import refuse_if_old_roles
from slatewise.settings import Settings
from slatewise.slate import canonical

STEP_BYTES = 16 * 2**20  # of old parts, after which progress is noted
_COLUMNS = pl.Schema({"kind": pl.String, "id": pl.String, "timestamp": pl.Int64, "event": pl.String})
_IS_RECORD = "kind IN ('item', 'user')"

logger = logging.getLogger(__name__)


def migrate_home(settings: Settings, old: Path) -> None:
    refuse_if_old_roles(settings)
    with ExitStack() as old_locks:
        for name in "materialize", "forget", "reencode", "readers":
            try:
                old_locks.enter_context(locked(old / f"{name}.lock", fcntl.LOCK_EX | fcntl.LOCK_NB))
            except BlockingIOError:
                raise SlatewiseError(
                    f"release 0.1.0 is still running on {settings.home} (the holder of {name}.lock), and this"
                    " release must migrate its data: let it finish first"
                ) from None
        logger.warning("migrating %s from release 0.1.0; this is done once", settings.home)
        stop_old_writers(settings)
        _stop_old_appends(old / "log")
    with moving(settings):
        _copy_log(settings, old)


def _copy_log(settings: Settings, old: Path) -> None:
    _copy_tombstones(Offline(settings), old / "forgotten.json")
    log, copied = Log(settings, "0.1.0"), old / "copied"
    done = set(copied.read_text().splitlines()) if copied.exists() else set()
    # A commit that was cut short holds parts too. Repeats change nothing.
    parts = sorted({*old.glob("log/*/*.parquet"), *old.glob("commit/log/*/*.parquet")})
    with copied.open("a") as progress:
        for some in _in_steps([part for part in parts if part.name not in done]):
            rows = _rows(some, f"WHERE NOT {_IS_RECORD}")
            for events in batches((normal_event(decode(event)), len(event)) for *_, event in rows):
                log.append(events)
            print(*(part.name for part in some), sep="\n", file=progress, flush=True)
        if "records" not in done:
            for events in batches(_records(parts)):
                log.append(events)
            print("records", file=progress, flush=True)
    with lock(settings, "materialize") as held:
        update_tables(settings, held)
        migrate_online(settings)
        Offline(settings).storage.delete_folder("tables/_outbox")
    for path in *old.glob("log/*"), *old.iterdir():
        if path.is_dir() and path != old / "log":
            shutil.rmtree(path)
    (old / "forgotten.json").unlink(missing_ok=True)
    copied.unlink()
    write_whole(old / "format", b"%d\n" % FORMAT)


def _stop_old_appends(log: Path) -> None:
    """Put a file where 0.1.0 has the folder that every write goes through."""
    log.mkdir(exist_ok=True)
    while not (fresh := log / "fresh").is_file():
        with suppress(FileNotFoundError):
            fresh.rename(log / f"fresh-{len(list(log.iterdir()))}")
        with suppress(IsADirectoryError):
            fresh.write_text("This file stops release 0.1.0 from writing here.\n")
    flush(log)


def _copy_tombstones(offline: Offline, file: Path) -> None:
    if file.exists():
        with (tombstones := Tombstones(offline.settings)).changing():
            old = msgspec.json.decode(file.read_bytes()).items()
            found = {key: Tombstone(one["laid"], one["until"], frozenset([ANY_VALUE])) for key, one in old}
            tombstones.by_hash = found | tombstones.by_hash


def _in_steps(parts: list[Path]) -> Iterator[list[Path]]:
    some, size = [], 0
    for part in parts:
        some.append(part)
        if (size := size + part.stat().st_size) > STEP_BYTES:
            yield some
            some, size = [], 0
    yield some


def _rows(parts: list[Path], rest: str) -> Iterator[Any]:
    with sql.database() as db:
        yield from sql.rows(
            db, f"SELECT kind, id, timestamp, event FROM {sql.scan(list(map(str, parts)), _COLUMNS)} {rest}"
        )


def _records(parts: list[Path]) -> Iterator[tuple[Event, int]]:
    """In an order of arrival that gives the attributes which 0.1.0 gave."""
    ordered = _rows(parts, f"WHERE {_IS_RECORD} ORDER BY kind, id, timestamp")
    for _, same in groupby(ordered, itemgetter(0, 1, 2)):
        texts = {row[3] for row in same}
        records = sorted(map(decode, texts), key=canonical)
        # A tie went to each field's greatest value. Where no order gives those, one more record does.
        values = [pair for one in records if one.sequence is None for pair in one.fields.items()]
        if canonical(greatest := dict(sorted(values, key=canonical))) != canonical(dict(values)):
            unsaid = {"available": None} if isinstance(records[0], ItemRecord) else {}
            last = replace(records[0], fields=greatest, sequence=None, **unsaid)
            records = [one for one in records if canonical(one) != canonical(last)] + [last]
        yield from ((normal_event(record), max(map(len, texts))) for record in records)
