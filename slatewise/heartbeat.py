"""How a running role shows its health: a heartbeat for `status`, and an endpoint for Prometheus.

A heartbeat is a small file in the home. With `storage_url` it is also a row in the database.
"""

import atexit
import logging
import os
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import psutil
from msgspec import Struct
from msgspec.structs import replace
from prometheus_client import REGISTRY, CollectorRegistry, start_http_server

from slatewise import clock
from slatewise.disk import make_home
from slatewise.errors import SlatewiseError
from slatewise.settings import Settings

if TYPE_CHECKING:
    from slatewise.registry.beats import Beats

ROLES = ("stream", "serve", "schedule", "web")
SILENT_AFTER = 30 * clock.SECOND
LAST_WORDS_FOR = clock.MINUTE
FORGOTTEN_AFTER = 10 * clock.MINUTE
CLOSE_SECONDS = 3

logger = logging.getLogger(__name__)


class Beat(Struct, frozen=True):
    """What one process last said of itself."""

    role: str
    host: str
    pid: int
    time: int
    problem: str | None
    facts: dict[str, Any]
    running: bool = True


class Heartbeat:
    """A role beats every second or two once it is ready. Its beat outlives it only to tell of a problem."""

    def __init__(self, settings: Settings, role: str) -> None:
        self._last = Beat(role, socket.gethostname(), os.getpid(), 0, None, {})
        self._file = settings.home / "run" / f"{role}-{self._last.host}-{self._last.pid}.heartbeat"
        self._lock, self._changed, self._closed = threading.Lock(), threading.Event(), False
        make_home(settings.home)
        self._file.parent.mkdir(exist_ok=True)
        for file in self._file.parent.glob("*.heartbeat"):
            with suppress(FileNotFoundError):
                if clock.now() - file.stat().st_mtime * clock.SECOND > FORGOTTEN_AFTER:
                    file.unlink()
        self._sharing = None
        if settings.storage_url:
            table = _table(settings.home, settings.database_url, settings.storage_url)
            table.delete_before(clock.now() - FORGOTTEN_AFTER)
            self._sharing = threading.Thread(target=self._share, args=[table], daemon=True)
            self._sharing.start()
        atexit.register(self.close)

    def beat(self, problem: str | None = None, **facts: Any) -> None:
        """Facts stay until they are given again; a problem stands only while it is repeated."""
        with self._lock:
            self._last = replace(
                self._last, time=clock.now(), problem=problem, facts=self._last.facts | facts
            )
            draft = self._file.with_suffix(".tmp")
            try:
                draft.write_bytes(msgspec.json.encode(self._last))
                draft.replace(self._file)
            except OSError as error:  # a full disk must not stop a role that can work without it
                logger.warning("cannot write the heartbeat: %s", error)
        self._changed.set()

    def close(self) -> None:
        if self._last.problem is None:
            self._file.unlink(missing_ok=True)
        self._closed = True
        self._changed.set()
        if self._sharing:
            self._sharing.join(CLOSE_SECONDS)

    def _share(self, table: Beats) -> None:
        """In a thread, so that a database that hangs holds up no role."""
        closed = False
        while not closed:
            self._changed.wait()
            self._changed.clear()
            closed, last = self._closed, self._last
            ended_well = closed and last.problem is None
            with suppress(SlatewiseError):  # `status` reports the database itself
                table.put(self._file.stem, last.time, None if ended_well else msgspec.json.encode(last))


def read_heartbeats(settings: Settings) -> list[Beat]:
    """The processes of all replicas that are running, or that just ended with a problem."""
    if not settings.storage_url:
        return home_heartbeats(settings)
    return _judged(
        _table(settings.home, settings.database_url, settings.storage_url).all() | _files(settings)
    )


def home_heartbeats(settings: Settings) -> list[Beat]:
    """Only those of this home, which needs no database."""
    return _judged(_files(settings))


@lru_cache(maxsize=1)
def _table(home: Path, database_url: str | None, storage_url: str) -> Beats:
    from slatewise.registry.beats import Beats  # SQLAlchemy is slow to import

    return Beats(Settings(home=home, database_url=database_url, storage_url=storage_url))


def _files(settings: Settings) -> dict[str, bytes]:
    found = {}
    for file in (settings.home / "run").glob("*.heartbeat"):
        with suppress(FileNotFoundError):
            found[file.stem] = file.read_bytes()
    return found


def _judged(written: Mapping[str, bytes]) -> list[Beat]:
    beats = []
    for _, content in sorted(written.items()):
        try:
            beat = msgspec.json.decode(content, type=Beat)
        except msgspec.DecodeError:  # a power cut can leave an empty file
            continue
        age = clock.now() - beat.time
        if beat.host == socket.gethostname() and not psutil.pid_exists(beat.pid):
            if beat.problem and age < LAST_WORDS_FOR:
                beats.append(replace(beat, running=False))
        elif age < SILENT_AFTER:
            beats.append(beat)
        elif age < FORGOTTEN_AFTER:
            silence = f"no heartbeat for {age // clock.SECOND} s"
            beats.append(replace(beat, running=False, problem=beat.problem or silence))
    return beats


def serve_metrics(settings: Settings, registry: CollectorRegistry = REGISTRY) -> str:
    """Start the Prometheus endpoint in a thread, and return its URL."""
    server, _ = start_http_server(settings.metrics_port, settings.host, registry)
    return local_url(settings, server.server_port, "/metrics")


def listen(host: str, port: int) -> socket.socket:
    """A listening socket on an IPv4 or IPv6 address, or a host's name."""
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def listen_for(settings: Settings, name: str) -> socket.socket:
    """On the port of that setting. For 0, on the last start's if it is free, so callers find it again."""
    file, port = settings.home / "run" / name, getattr(settings, name)
    if not port:
        with suppress(OSError, ValueError):
            return listen(settings.host, int(file.read_text()))
    try:
        listener = listen(settings.host, port)
    except OSError as error:
        raise SlatewiseError(
            f"cannot listen on {settings.host}:{port} ({error}): set host or {name}"
        ) from None
    file.parent.mkdir(exist_ok=True)
    file.write_text(str(listener.getsockname()[1]))
    return listener


def local_url(settings: Settings, port: int, path: str) -> str:
    """Where a caller finds a port that is bound to the `host` setting."""
    host = socket.gethostname() if settings.host in ("0.0.0.0", "::") else settings.host
    return f"http://[{host}]:{port}{path}" if ":" in host else f"http://{host}:{port}{path}"
