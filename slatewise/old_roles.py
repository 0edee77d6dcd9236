"""Whether a process of release 0.1.0 still works on a home. Part of the migration, which must wait for it."""

import fcntl
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from slatewise import clock
from slatewise.disk import locked
from slatewise.errors import SlatewiseError
from slatewise.heartbeat import SILENT_AFTER, Beat
from slatewise.settings import Settings


def refuse_if_old_roles(settings: Settings) -> None:
    if alive := list(_alive(settings.home)):
        raise SlatewiseError(
            f"release 0.1.0 is still running on {settings.home} ({', '.join(alive)}), and this release must"
            " migrate its data: stop it first, with `slatewise down` if `up` started it"
        )


def _alive(home: Path) -> Iterator[str]:
    for file in sorted(home.glob("run/*.beat")):
        with suppress(FileNotFoundError, msgspec.DecodeError):
            beat = msgspec.json.decode(file.read_bytes(), type=Beat)
            if _runs(beat):
                yield f"{beat.role}, pid {beat.pid} on {beat.host}"
    for file in *home.glob(".training.lock"), *home.glob("run/*.run.lock"):
        try:
            with locked(file, fcntl.LOCK_SH | fcntl.LOCK_NB):
                pass
        except BlockingIOError:
            yield f"the holder of {file.name}"


def _runs(beat: Beat) -> bool:
    """On this host that includes a paused process, but not a later one with the same pid."""
    if beat.host != socket.gethostname():
        return clock.now() - beat.time < SILENT_AFTER
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(beat.pid)
        started: float = process.create_time() - 1  # it is known to the second
        return process.status() != psutil.STATUS_ZOMBIE and started * clock.SECOND < beat.time
    return False
