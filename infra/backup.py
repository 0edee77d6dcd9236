"""`backup` and `restore`. A backup is laid out as a local home is, whatever stores it was made from."""

import json
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from feature_repo.materialize import materialize
from feature_repo.offline.tombstones import Tombstone
from feature_repo.online import open_online
from feature_repo.repository import repository
from slatewise import clock, key, progress
from slatewise.disk import close_home, flush, make_folder, make_home, write_whole
from slatewise.errors import SlatewiseError, UsageError, check_format
from slatewise.heartbeat import read_heartbeats
from slatewise.locks import lock
from slatewise.moving import FOLDERS, RESTORING, copy_registry
from slatewise.registry import Registry
from slatewise.registry.bundles import checksums
from slatewise.registry.database import Database
from slatewise.settings import PREFIX, Settings, load_settings, read_file
from slatewise.storage import Storage

FORMAT = 1
MANIFEST, SETTINGS = "backup.json", "slatewise.toml"
STORED = (*FOLDERS, "offline")  # the last holds the log's format
TOMBSTONES = "tables/_forgotten.json"


class Manifest(Struct):
    format: int
    created: str
    checksums: dict[str, str]  # of every file but the settings, which may be edited


def backup(settings: Settings, out: Path) -> dict[str, Any]:
    """Roles may go on. Materialization and changes of model wait until the files are copied."""
    if out.exists() or out.is_relative_to(settings.home):
        raise UsageError(f"cannot back up to {out}: name a new folder, outside the home")
    storage, copy = Storage(settings), Settings(home=out.with_name(f".{out.name}.{clock.now()}.partial"))
    if not storage.list("tables") and not storage.list("models"):
        raise UsageError(f"there is nothing to back up in {storage.root}: check --home and storage_url")
    try:
        with lock(settings, "materialize") as held, lock(settings, "models"):
            created = clock.to_iso(clock.now())
            _copy_files([entry.path for name in STORED for entry in storage.list(name)], settings, copy)
            _copy_the_rest(settings, copy)
            held.check()
        manifest = Manifest(FORMAT, created, checksums(copy.home))
        write_whole(copy.home / SETTINGS, _as_toml(_chosen(settings)), mode=0o600)
        write_whole(copy.home / MANIFEST, msgspec.json.encode(manifest))
        copy.home.rename(out)
        flush(out.parent)
    finally:
        shutil.rmtree(copy.home, ignore_errors=True)
    return {"backup": str(out), "created": created, "files": len(manifest.checksums)}


def restore(given: Settings, folder: Path, tombstones: Path | None = None) -> dict[str, Any]:
    """A setting that is given now overrides the backup's. If this is cut short, it is simply done again."""
    manifest, copy = _verified(folder), Settings(home=folder)
    saved = read_file(folder / SETTINGS)
    forgotten = tombstones and _read_tombstones(tombstones)
    chosen, note = _chosen(given), given.home / RESTORING
    with _adding(
        {name: value for name, value in saved.items() if name not in chosen}, given.home
    ) as settings:
        if not note.exists():
            _refuse_unless_empty(settings)
        elif note.read_text() != manifest.created:
            raise UsageError(f"{given.home} is partly restored from the backup of {note.read_text()}")
        write_whole(note, manifest.created.encode())
    _copy_files([path for path in manifest.checksums if path.partition("/")[0] in STORED], copy, settings)
    if forgotten:
        Storage(settings).put(TOMBSTONES, forgotten)
    _copy_the_rest(copy, settings)
    open_online(settings).abandon()  # one that is still there has events that the backup lacks
    materialize(settings)
    note.unlink()
    return {
        "created": manifest.created,
        "model_version": Registry(settings).deployment().serving,
        "settings_restored": sorted(saved.keys() - chosen.keys()),
        "settings_changed": sorted(name for name, value in chosen.items() if saved.get(name) != value),
    }


def _copy_files(paths: list[str], source: Settings, target: Settings) -> None:
    old, new = Storage(source), Storage(target)
    for path in progress.bar(paths, "copying", len(paths), " files", hidden=False):
        with old.open(path) as file:
            if file:  # an old report may have been deleted since it was listed
                new.put(path, file)


def _copy_the_rest(source: Settings, target: Settings) -> None:
    """What is not in the storage: the registry, the keys and a team's own Feast views."""
    copy_registry(Database(source), Database(target))
    old, new = key.KeyStore(source), key.KeyStore(target)
    for name in key.NAMES:
        if value := old.get(name):
            new.put(name, value)
    for view in repository(source).glob("*.py"):
        if view.name != "definitions.py":
            make_folder(repository(target))
            write_whole(repository(target) / view.name, view.read_bytes())


def _verified(folder: Path) -> Manifest:
    try:
        manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=Manifest)
    except FileNotFoundError, NotADirectoryError, msgspec.DecodeError:
        raise UsageError(f"{folder} is no backup: it has no readable {MANIFEST}") from None
    check_format(f"the backup {folder}", manifest.format, FORMAT)
    if damaged := sorted(dict(manifest.checksums.items() - checksums(folder).items())):
        raise SlatewiseError(
            f"{len(damaged)} of the backup's files are missing or changed, such as {damaged[0]}"
        )
    return manifest


def _refuse_unless_empty(settings: Settings) -> None:
    storage = Storage(settings)
    if any(storage.list(name) for name in STORED):
        raise UsageError(f"{storage.root} holds data: restore to an empty --home, or an empty storage_url")
    if Registry(settings).models():
        raise UsageError("the registry holds models: restore to an empty database_url")
    if any(beat.running for beat in read_heartbeats(settings)):
        raise SlatewiseError("roles are running: stop them before you restore")


@contextmanager
def _adding(values: dict[str, Any], home: Path) -> Iterator[Settings]:
    """The settings once `values` are in the home's file. They stay there unless the block fails."""
    make_home(home)
    close_home(home)
    file = home / SETTINGS
    before = file.read_text(encoding="utf-8-sig").encode() if file.exists() else b""
    missing = {name: value for name, value in values.items() if name not in tomllib.loads(before.decode())}
    write_whole(file, _as_toml(missing) + before, mode=0o600)  # first, since a table would take them in
    try:
        yield load_settings(home)
    except BaseException:
        write_whole(file, before, mode=0o600)
        raise


def _chosen(settings: Settings) -> dict[str, Any]:
    """The settings that differ from their defaults, from whichever source, in the form of variables."""
    variables = settings.environment()
    return {
        field.name: value if isinstance(value, int | float) else variables[PREFIX + field.name.upper()]
        for field in msgspec.structs.fields(Settings)
        if not field.required and (value := getattr(settings, field.name)) != field.default
    }


def _as_toml(values: dict[str, Any]) -> bytes:
    return "".join(
        f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in values.items()
    ).encode()


def _read_tombstones(file: Path) -> bytes:
    try:
        msgspec.json.decode(content := file.read_bytes(), type=dict[str, Tombstone])
    except msgspec.DecodeError as error:
        raise UsageError(f"{file} is not a copy of {TOMBSTONES}: {error}") from None
    return content
