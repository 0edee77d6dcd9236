"""Files that survive a crash, and locks on them."""

import fcntl
import io
import logging
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


def flush(path: Path) -> None:
    """Wait until a file's content, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Make a folder and its parents so that they survive a crash."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        flush(folder.parent)


def make_home(home: Path) -> None:
    """A new home is its owner's alone, which covers every file in it."""
    if not home.is_dir():
        make_folder(home.parent)
        home.mkdir(stat.S_IRWXU, exist_ok=True)
        flush(home.parent)


def user_cache() -> Path:
    """For what all of a user's homes share, and can be fetched or made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "slatewise").resolve()


def close_home(home: Path) -> None:
    """Close a home that everyone may enter. One that was opened to a group alone stays as it is."""
    if not home.is_dir() or not (mode := home.stat().st_mode) & stat.S_IRWXO:
        return
    if not mode & stat.S_ISVTX:  # that marks a folder for everyone, such as /tmp
        with suppress(OSError):
            home.chmod(stat.S_IRWXU)
            return
    logging.getLogger(__name__).warning("everyone can read %s: use a folder of your own as the home", home)


def write_whole(path: Path, content: bytes | IO[bytes], *, replace: bool = True, mode: int = 0o666) -> None:
    """Write a file that appears whole or not at all, and is on the disk on return."""
    temporary = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        temporary.touch(mode)
        with temporary.open("wb") as file:
            shutil.copyfileobj(io.BytesIO(content) if isinstance(content, bytes) else content, file)
        flush(temporary)
        if replace:
            temporary.replace(path)
        else:
            path.hardlink_to(temporary)  # raises FileExistsError
    finally:
        temporary.unlink(missing_ok=True)
    flush(path.parent)


@contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Hold a lock on a file, which is made if missing. The system frees it if the process dies."""
    with path.open("a") as file:
        fcntl.flock(file, mode)
        yield
