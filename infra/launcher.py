"""`up` and `down`: Kafka and the roles as children of one process, which restarts them."""

import fcntl
import logging
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from infra.broker import Broker
from infra.child import GRACE_SECONDS, SLATEWISE, Child, end, with_descendants
from infra.kafka_jars import fetch_kafka
from infra.ports import lasting_ports
from infra.roster import Roster
from infra.stopping import StopRequest
from slatewise.disk import locked, make_home
from slatewise.errors import SlatewiseError
from slatewise.heartbeat import ROLES, home_heartbeats
from slatewise.java import find_java
from slatewise.settings import Settings

START_SECONDS = 300
MAX_PAUSE_SECONDS = 30
NOTE_SECONDS = 5  # finding the descendants of a part reads every process of the machine

logger = logging.getLogger(__name__)


class Launcher:
    def __init__(self, settings: Settings, stop: StopRequest) -> None:
        self._settings, self._home, self._stop = settings, settings.home, stop
        self._broker: Child | None = None
        self._roles: list[Child] = []
        self._pause: dict[Child, float] = {}
        self._restart_at: dict[Child, float] = {}
        self._note_at = 0.0

    def run(self) -> None:
        """Start every part, keep them running until asked to stop, and leave none behind."""
        with _only_launcher(self._home):
            _sweep(self._home)
            Roster.note(self._home, [], ready=False)
            try:
                self._start()
                while not self._stop.wait(0.5) and (self._home / "run").exists():
                    self._watch()
            finally:
                with ThreadPoolExecutor(len(ROLES)) as pool:
                    list(pool.map(Child.stop, self._roles))
                if self._broker:
                    self._broker.stop()
                _sweep(self._home)

    def _parts(self) -> list[Child]:
        return [self._broker, *self._roles] if self._broker else self._roles

    def _start(self) -> None:
        settings, run = self._settings, self._home / "run"
        stream, *others = self._roles = self._make_roles()
        for role in others:
            role.start()
        if not settings.kafka_bootstrap:
            log = self._home / "logs" / "kafka.log"
            self._broker = broker = Broker(self._home / "kafka", log=log, mirror=settings.kafka_mirror)
            broker.start()
            (run / "kafka").write_text(broker.address)
            self._await([broker, *others], needed=[broker])
        stream.start()
        self._await(self._parts(), needed=self._roles)
        if not self._stop.made:
            self._note(ready=True)
            logger.info("ready; see `slatewise status`, and the logs in %s", self._home / "logs")

    def _make_roles(self) -> list[Child]:
        settings = self._settings
        ports = lasting_ports(self._home / "run" / "metrics-ports.json", *ROLES)
        roles = []
        for offset, role in enumerate(ROLES):
            metrics_port = settings.metrics_port + offset if settings.metrics_port else ports[role]
            own = replace(settings, metrics_port=metrics_port)
            log = self._home / "logs" / f"{role}.log"
            roles.append(Child(role, [*SLATEWISE, role], log, own.environment()))
            roles[-1].own_session = False
        return roles

    def _await(self, started: list[Child], needed: list[Child]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self._stop.wait(0.2) and (needed := [part for part in needed if not self._is_ready(part)]):
            self._note(ready=False)
            for part in started:
                if part.pid is None:
                    raise part.failure(f"failed to start, with status {part.exit_status}")
            if time.monotonic() > deadline:
                raise needed[0].failure(f"was not ready in {START_SECONDS} s")

    def _is_ready(self, part: Child) -> bool:
        if isinstance(part, Broker):
            return part.ready()
        pids = {process.pid for process in part.family()}
        beats = home_heartbeats(self._settings)
        return any(beat.pid in pids and beat.running and not beat.problem for beat in beats)

    def _watch(self) -> None:
        now = time.monotonic()
        for part in self._parts():
            part.trim_log()
            if part.pid is not None:
                self._pause[part] = max(0, self._pause.get(part, 0) - 0.25)  # a good spell is forgiven
            elif part not in self._restart_at:
                pause = self._pause.get(part, 0)
                logger.warning(
                    "%s ended with status %s; restart in %.0f s", part.name, part.exit_status, pause
                )
                part.stop(grace=0)
                self._restart_at[part] = now + pause
                self._pause[part] = min(2 * pause + 5, MAX_PAUSE_SECONDS)
            elif now >= self._restart_at[part]:
                del self._restart_at[part]
                with _surviving(f"restart {part.name}"):
                    part.start()
                self._note_at = now
        if now >= self._note_at:
            self._note_at = now + NOTE_SECONDS
            with _surviving("note the processes"):
                self._note(ready=True)

    def _note(self, *, ready: bool) -> None:
        Roster.note(self._home, [process for part in self._parts() for process in part.family()], ready=ready)


def up_detached(settings: Settings) -> None:
    """Return once every part is ready, as they may be already."""
    while (roster := Roster.read(settings.home)).live_launcher():
        if roster.ready:
            return
        time.sleep(0.2)
    find_java()  # here, so that the caller sees the fetch, and can tell its failure from others
    if not settings.kafka_bootstrap:
        fetch_kafka(settings.kafka_mirror)
    make_home(settings.home)
    launcher = Child("up", [*SLATEWISE, "up"], settings.home / "logs" / "up.log", settings.environment())
    launcher.start()
    logger.info("starting, which can take a minute; the logs are in %s", launcher.log.parent)
    try:
        while not ((roster := Roster.read(settings.home)).ready and roster.live_launcher()):
            if launcher.pid is None:
                raise SlatewiseError(launcher.output().removeprefix("slatewise: "))
            time.sleep(0.1)
    except BaseException:
        launcher.stop(grace=3 * GRACE_SECONDS)
        raise


def down(home: Path) -> int:
    """Stop what `up` started, and say how many processes that was."""
    roster = Roster.read(home)
    launcher = roster.live_launcher()
    processes = with_descendants(filter(None, [launcher, *roster.live_parts()]))
    if launcher:
        end([launcher], grace=3 * GRACE_SECONDS)
    end(with_descendants(processes), grace=5)
    if home.exists():
        with suppress(SlatewiseError), _only_launcher(home):  # unless another `up` has begun since
            _sweep(home)
    return len(processes)


def _sweep(home: Path) -> None:
    """Remove what a launcher has left: processes, if it was killed, and the notes that point to them."""
    end(with_descendants(Roster.read(home).live_parts()), grace=5)
    (home / "run" / "kafka").unlink(missing_ok=True)
    Roster.clear(home)


@contextmanager
def _only_launcher(home: Path) -> Iterator[None]:
    make_home(home)
    (home / "run").mkdir(exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(locked(home / "run" / "up.lock", fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError:
            raise SlatewiseError(f"{home} is up already: stop it with `slatewise down`") from None
        yield


@contextmanager
def _surviving(task: str) -> Iterator[None]:
    """A full disk must not make the launcher stop the parts that still work."""
    try:
        yield
    except OSError as error:
        logger.warning("cannot %s: %s", task, error)
