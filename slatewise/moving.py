"""Moves what a home holds into the storage and the database, once `storage_url` is set.

It copies everything before it deletes anything, so a move that is cut short is simply done again.
"""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from slatewise import key
from slatewise.disk import write_whole
from slatewise.errors import SlatewiseError, UsageError
from slatewise.locks import lock
from slatewise.settings import Settings

if TYPE_CHECKING:  # every command comes through here, and most have nothing to move
    from slatewise.registry.database import Database
    from slatewise.storage import Storage

# Every top folder that is written through Storage and cannot be made again.
FOLDERS = ("models", "rejects", "reports", "tables", "validation")
REGISTRY = "registry.db"
BEGUN, ENDED = "moving-to", "moved-to"  # notes in the home that name the storage
MOVING = "moving"  # this value in the database names a home until all of it is in the storage
RESTORING = "restoring"  # a note in the home until `restore` has ended
MOVED_FROM = "tables/_moved-from.json"

logger = logging.getLogger(__name__)


def unmoved(settings: Settings) -> list[str]:
    """What the home holds that other replicas cannot see."""
    if not settings.storage_url:
        return []
    return [name for name in (*FOLDERS, REGISTRY, *key.NAMES, BEGUN) if (settings.home / name).exists()]


def move_home(settings: Settings) -> None:
    """Costs a few `stat` calls unless there is something to move."""
    if (settings.home / RESTORING).exists():
        raise SlatewiseError(f"{settings.home} is partly restored: run `slatewise restore` again")
    for note in settings.home / BEGUN, settings.home / ENDED:
        if not settings.storage_url and note.exists():
            raise UsageError(f"the home's data went to {note.read_text()}: set storage_url, or delete {note}")
    if unmoved(settings):
        with lock(settings, "move"):
            if unmoved(settings):
                _end(settings, _move(settings))


@contextmanager
def moving(settings: Settings) -> Iterator[None]:
    """As `move_home`, and other replicas are held back until the block has written the rest."""
    if not settings.storage_url:
        yield
        return
    with lock(settings, "move"):
        database = _move(settings)
        yield
        _end(settings, database)


def first_root(storage: Storage) -> str:
    """Where the data was before it was moved here. A copy of it elsewhere has its own root."""
    roots: dict[str, str] = json.loads(storage.get(MOVED_FROM) or b"{}")
    return roots.get(storage.root, storage.root)


def _move(settings: Settings) -> Database:
    from slatewise.heartbeat import home_heartbeats
    from slatewise.old_roles import refuse_if_old_roles
    from slatewise.registry.database import Database
    from slatewise.storage import Storage

    home, storage = settings.home, Storage(settings)
    refuse_if_old_roles(settings)
    if any(beat.running for beat in home_heartbeats(settings)):
        raise SlatewiseError(
            f"roles are running on {home}, which must move to {storage.root}: stop them first"
        )
    database = Database(settings)
    _begin(home, storage)
    database.set_default(MOVING, str(home))
    logger.info("moving %s to %s", home, storage.root)
    for folder in FOLDERS:
        for entry in Storage(Settings(home=home)).list(folder):
            with (home / entry.path).open("rb") as file:
                storage.put(entry.path, file)
    storage.put(MOVED_FROM, json.dumps({storage.root: str(home)}).encode())
    for name in key.NAMES:
        if value := key.KeyStore(Settings(home=home)).get(name):
            database.set(name, value)  # callers know the home's
    if (home / REGISTRY).exists():
        copy_registry(Database(Settings(home=home)), database)
        (home / REGISTRY).replace(home / f"{REGISTRY}.unused")
    for name in key.NAMES:
        (home / name).unlink(missing_ok=True)
    # A copy left here would be out of reach of `forget`. A SQLite online store is rebuilt in Redis.
    for folder in *FOLDERS, "online":
        if (home / folder).exists():
            shutil.rmtree(home / folder)
    return database


def _end(settings: Settings, database: Database) -> None:
    database.unset(MOVING)
    (settings.home / BEGUN).replace(settings.home / ENDED)


def _begin(home: Path, storage: Storage) -> None:
    if (note := home / BEGUN).exists():
        if note.read_text() != storage.root:
            raise UsageError(
                f"{home} is partly moved to {note.read_text()}: set that as storage_url to finish"
            )
    elif any(storage.list(folder) for folder in FOLDERS):
        raise UsageError(
            f"both {home} and {storage.root} hold data, and they cannot be merged: give an empty storage_url"
            " to move the home's there, or an empty --home to use the storage's"
        )
    else:
        write_whole(note, storage.root.encode())


def copy_registry(source: Database, target: Database) -> None:
    """A database that has models stays as it is: it was in use already, or this is a second try."""
    from sqlalchemy import func, select

    from slatewise.registry.sql_schema import experiments, models, promotions, runs

    with source.read() as old, target.write() as new:
        if new.scalar(select(func.count()).select_from(models)):
            logger.warning("the database has models already, so none are taken from %s", REGISTRY)
            return
        for table in models, promotions, experiments, runs:
            new.execute(table.delete())
            if rows := [row._asdict() for row in old.execute(select(table))]:
                new.execute(table.insert(), rows)
                # An experiment's id decides its users' arms, so ids are kept.
                if "id" in table.c and new.dialect.name == "postgresql":
                    sequence = func.pg_get_serial_sequence(table.name, "id")
                    new.execute(select(func.setval(sequence, max(row["id"] for row in rows))))
