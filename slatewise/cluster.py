"""The Ray cluster of the setting `ray_address`."""

import logging
import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from slatewise.errors import SlatewiseError, UsageError
from slatewise.settings import Settings
from slatewise.storage import Storage, StorageError

RETRIES = 3  # of a task or a fit whose process or node was lost
CONNECT_SECONDS = 5


def connect(settings: Settings) -> Any:
    """The module `ray`, connected."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise UsageError("the setting ray_address needs Ray: pip install 'slatewise[ray]'") from None
    if not ray.is_initialized():
        host, _, port = (settings.ray_address or "").rpartition(":")
        try:
            if host:  # Ray would try for many minutes
                socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
            ray.init(settings.ray_address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, RuntimeError) as error:
            raise SlatewiseError(
                f"cannot join the Ray cluster at {settings.ray_address}: {error}."
                " Run the command on one of its nodes, or unset ray_address"
            ) from None
    return ray


@dataclass(frozen=True)
class Probe:
    """A file that a node finds only if it has the same storage. Else it would read an empty log."""

    settings: Settings
    path: str

    def check(self) -> None:
        if (storage := Storage(self.settings)).get(self.path) is None:
            raise SlatewiseError(
                f"the Ray node {socket.gethostname()} does not reach the storage at {storage.root}:"
                " set storage_url to a bucket that every node reaches"
            )


@contextmanager
def probing(settings: Settings) -> Iterator[Probe]:
    storage, path = Storage(settings), f"run/probe-{uuid.uuid4().hex}"
    storage.put(path, b"")
    try:
        yield Probe(settings, path)
    finally:
        with suppress(StorageError):
            storage.delete(path)
