"""The offline folder: its layout, its locks, and changes to many files that land all at once."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from slatewise.disk import flush, locked, write_whole
from slatewise.errors import check_format
from slatewise.settings import Settings

FORMAT = 2  # 1 had no actions, logins or answers
_REMOVALS = "removals.json"


class Folder:
    def __init__(self, settings: Settings) -> None:
        self.root = settings.home / "offline"
        self.log = self.root / "log"
        self.fresh = self.log / "fresh"
        self.sources = self.root / "sources"
        self.pending = self.root / "pending"
        self._format = self.root / "format"
        self._readers = self.root / "readers.lock"
        self._commit = self.root / "commit"
        if self.exists():
            check_format(f"the log in {self.root}", int(self._format.read_text()), FORMAT)

    def exists(self) -> bool:
        return self._format.exists()

    def create(self) -> None:
        self.fresh.mkdir(parents=True, exist_ok=True)
        if not self.exists() or int(self._format.read_text()) < FORMAT:
            self._readers.touch()
            flush(self.log)
            write_whole(self._format, b"%d\n" % FORMAT)

    @contextmanager
    def alone(self, job: str) -> Iterator[None]:
        """Wait until no other thread or process is doing `job`."""
        self.create()
        with locked(self.root / f"{job}.lock"):
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        """While this is held no file is replaced or removed, and no change is half made."""
        if not self.exists():
            yield
            return
        while True:
            with locked(self._readers, fcntl.LOCK_SH):
                if not self._commit.exists():
                    yield
                    return
            with locked(self._readers):
                self._roll_forward()

    @contextmanager
    def change(self) -> Iterator["Change"]:
        """Stage files and commit them on leaving. The caller is alone in materializing."""
        with self.reading():
            change = Change(self.root)
        shutil.rmtree(change.staging, ignore_errors=True)
        change.scratch.mkdir(parents=True)
        try:
            yield change
            shutil.rmtree(change.scratch)
            removals = [str(path.relative_to(self.root)) for path in change.removals - change.puts]
            (change.staging / _REMOVALS).write_bytes(msgspec.json.encode(removals))
            for path in *change.staging.rglob("*"), change.staging:
                flush(path)
            with locked(self._readers):
                change.staging.rename(self._commit)  # from here on, whoever comes next finishes the change
                flush(self.root)
                self._roll_forward()
        finally:
            shutil.rmtree(change.staging, ignore_errors=True)

    def sweep(self) -> None:
        """Delete what killed writers left. One that was only paused fails at its rename, and writes again."""
        for file in self.fresh.glob(".*.tmp"):
            with suppress(FileNotFoundError):
                if file.stat().st_mtime < time.time() - 60:
                    file.unlink()

    def _roll_forward(self) -> None:
        if (listed := self._commit / _REMOVALS).exists():
            removals = [self.root / name for name in msgspec.json.decode(listed.read_bytes())]
            folders = {path.parent for path in removals}
            for staged in self._commit.glob("*/**/*.*"):
                target = self.root / staged.relative_to(self._commit)
                target.parent.mkdir(parents=True, exist_ok=True)
                staged.replace(target)
                folders |= {target.parent, target.parent.parent}
            for path in removals:
                path.unlink(missing_ok=True)
            for folder in filter(Path.exists, folders):
                flush(folder)
                if folder.parent == self.log and folder != self.fresh and not any(folder.iterdir()):
                    folder.rmdir()
        if self._commit.exists():
            shutil.rmtree(self._commit)


class Change:
    """Files to put in place, and files to remove."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.staging = root / "staging"
        self.puts: set[Path] = set()
        self.scratch = self.staging / "scratch"
        self.removals: set[Path] = set()

    def keeps(self, path: Path) -> bool:
        return path not in self.removals and path.exists()

    def parts(self, folder: Path) -> list[Path]:
        """Those that are not yet to be removed."""
        return [part for part in parts(folder, "part-*") if part not in self.removals]

    def put(self, path: Path) -> Path:
        """Where to write the file that is to become `path`."""
        self.puts.add(path)
        staged = self.staging / path.relative_to(self._root)
        staged.parent.mkdir(parents=True, exist_ok=True)
        return staged

    def add(self, folder: Path) -> Path:
        """Where to write a new part of `folder`."""
        return self.put(folder / part_name("part"))


def part_name(prefix: str) -> str:
    return f"{prefix}-{os.urandom(8).hex()}.parquet"


def parts(folder: Path, pattern: str = "*.parquet") -> list[Path]:
    return sorted(folder.glob(pattern))
