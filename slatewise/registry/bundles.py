"""The files of each model: under `models/VERSION` in the storage, and cached if that is remote."""

import hashlib
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from slatewise.disk import locked
from slatewise.errors import SlatewiseError
from slatewise.settings import Settings
from slatewise.storage import Storage

Checksums = dict[str, str]


class Bundles:
    def __init__(self, settings: Settings) -> None:
        self._storage, self._settings = Storage(settings), settings
        self._cache = settings.home / "cache" / "models"

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder, for one process at a time. What a killed process left in it is deleted."""
        self._cache.mkdir(parents=True, exist_ok=True)
        scratch = self._cache / ".scratch"
        with locked(self._cache / ".lock"):
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def versions(self) -> set[str]:
        names = {entry.path.split("/")[1] for entry in self._storage.list("models")}
        return set(filter(str.isdecimal, names))

    def publish(self, folder: Path, version: str) -> Checksums:
        found = checksums(folder)
        for name in found:
            with (folder / name).open("rb") as file:
                self._storage.put(f"models/{version}/{name}", file)
        return found

    def delete(self, version: str) -> None:
        self._storage.delete_folder(f"models/{version}")

    def verify(self, version: str, expected: Checksums, copy_to: Path | None = None) -> None:
        """Check the stored files, which are what any other replica will load."""
        for name, checksum in expected.items():
            path = f"models/{version}/{name}"
            with self._storage.open(path) as file:
                if file is None or _sha256(file) != checksum:
                    raise SlatewiseError(
                        f"model {version} is damaged: {self._storage.uri(path)}"
                        f" {'is missing' if file is None else 'has changed'}."
                        " Restore it from a backup, or choose another from `slatewise models`"
                    )
                if copy_to:
                    file.seek(0)
                    (copy_to / name).parent.mkdir(parents=True, exist_ok=True)
                    (copy_to / name).write_bytes(file.read())

    def folder(self, version: str, expected: Checksums) -> Path:
        """A local folder with the verified files. A sound copy in the cache needs nothing of the storage."""
        if not self._storage.remote:
            self.verify(version, expected)
            return self._settings.home / "models" / version
        folder = self._cache / version
        with self.scratch() as scratch:
            if not folder.is_dir() or checksums(folder) != expected:
                self.verify(version, expected, copy_to=scratch)
                shutil.rmtree(folder, ignore_errors=True)
                scratch.rename(folder)
            os.utime(folder)
            by_use = sorted(self._cache.glob("[0-9]*"), key=os.path.getmtime)
            for unused in by_use[: -max(self._settings.keep_models, 3)]:
                shutil.rmtree(unused)
        return folder


def checksums(folder: Path) -> Checksums:
    found = {}
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            found[path.relative_to(folder).as_posix()] = _sha256(file)
    return found


def _sha256(file: IO[bytes]) -> str:
    return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()
