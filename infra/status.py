"""What `status` finds: the roles' heartbeats, the registry's runs and the lag, each asked at the call."""

import importlib
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from infra.roster import Roster
from slatewise import clock
from slatewise.errors import SlatewiseError
from slatewise.heartbeat import ROLES, Beat, home_heartbeats, read_heartbeats
from slatewise.moving import unmoved
from slatewise.settings import Settings

RECENT_RUNS = {"train": 3, "materialize": 2, "reencode": 1}
PATIENCE_SECONDS = 6
URLS = "rank_url", "events_url", "console_url"


class Status(Struct):
    healthy: bool = False
    problems: list[str] = []
    kafka: str | None = None
    rank_url: str | None = None
    events_url: str | None = None
    console_url: str | None = None
    model_version: str | None = None
    lag: int | None = None
    expired: int | None = None
    storage: str | None = None
    tables: dict[str, str] = {}
    roles: list[dict[str, Any]] = []
    runs: list[dict[str, Any]] = []

    def text(self) -> str:
        lines = ["healthy" if self.healthy else "not healthy", *(f"  {problem}" for problem in self.problems)]
        for name in "kafka", *URLS, "model_version", "lag", "expired", "storage":
            lines.append(f"{name}: {'-' if (value := getattr(self, name)) is None else value}")
        for role in self.roles:
            state = role.get("metrics_url", "") if role["running"] else "stopped"
            lines.append(f"{role['role']:<12} pid {role['pid']} on {role['host']}  {state}")
            lines += field_lines(**role["fields"]) if role.get("fields") else []
        for run in self.runs:
            lines.append(
                f"{run['job']:<12} {run['started'][:19]}Z  {run['outcome']}  {run['detail']}".rstrip()
            )
        return "\n".join(lines)


def field_lines(requests: int, unknown: dict[str, int], missing: dict[str, int]) -> list[str]:
    return [
        f"  {title}, of {requests:,} requests: " + ", ".join(f"{name!r} {n:,}" for name, n in counts.items())
        for title, counts in (("fields that the model does not know", unknown), ("fields not sent", missing))
        if counts
    ]


Probe = Callable[[Settings, Status], None]


def status(settings: Settings) -> Status:
    found = Status()
    roster = Roster.read(settings.home)
    if roster.launcher and not roster.live_launcher():
        found.problems.append("up: the launcher has died, so nothing is restarted; run `slatewise up` again")
    # Opening a store would create it, and a mistyped home is not to be created by looking at it.
    probes: dict[str, Probe] = {"roles": _ask_roles}
    if settings.storage_url or settings.home.exists():
        probes |= {"registry": _ask_registry, "kafka": _ask_kafka, "storage": _ask_storage}
        probes |= {"online store": _ask_online_store, "retention": _ask_retention, "feeds": _ask_feeds}
        _import_clients(settings)
    _ask_all(probes, settings, found)
    found.healthy = not found.problems
    return found


def role_status(settings: Settings, role: str) -> Status:
    """One role on this host, for a container's health check."""

    def running(beats: list[Beat]) -> list[Beat]:
        return [one for one in beats if one.running and (one.role, one.host) == (role, socket.gethostname())]

    # The home comes first, so that the check of a role that still works does not fail with the database.
    found = Status()
    _add_roles(found, running(home_heartbeats(settings)) or running(read_heartbeats(settings)), [role])
    found.healthy = not found.problems
    return found


def _add_roles(found: Status, beats: list[Beat], roles: Sequence[str]) -> None:
    for beat in beats:
        own = {"role": beat.role, "host": beat.host, "pid": beat.pid, "running": beat.running}
        found.roles.append(own | {"problem": beat.problem} | beat.facts)
        if beat.problem:
            found.problems.append(f"{beat.role} (pid {beat.pid} on {beat.host}): {beat.problem}")
        for name in URLS if beat.running else ():
            setattr(found, name, getattr(found, name) or beat.facts.get(name))
    running = {beat.role for beat in beats if beat.running}
    found.problems.extend([f"{role}: not running" for role in roles if role not in running])


def _ask_roles(settings: Settings, found: Status) -> None:
    # A deployment that produces its events to Kafka may do without `web`, but `up` has started it.
    needed = [role for role in ROLES if role != "web" or Roster.read(settings.home).launcher]
    _add_roles(found, read_heartbeats(settings), needed)


def _ask_storage(settings: Settings, found: Status) -> None:
    from feature_repo.offline.uris import table_uris
    from slatewise.storage import Storage

    storage = Storage(settings, PATIENCE_SECONDS // 2)
    found.storage, found.tables = storage.root, table_uris(settings)
    storage.list("models")
    if names := unmoved(settings):
        raise SlatewiseError(f"the home still holds {', '.join(names)}: `slatewise materialize` moves them")


def _ask_online_store(settings: Settings, found: Status) -> None:
    from feature_repo.online import LOST, open_online

    if open_online(settings, PATIENCE_SECONDS / 3).lost():
        raise SlatewiseError(LOST)


def _ask_registry(settings: Settings, found: Status) -> None:
    from slatewise.registry import Registry

    registry = Registry(settings)
    found.model_version = registry.deployment().serving
    for job, count in RECENT_RUNS.items():
        runs = registry.runs(job, count)
        for run in runs:
            finished = run.finished and clock.to_iso(run.finished)
            times = {"started": clock.to_iso(run.started), "finished": finished}
            found.runs.append({"job": job, **times, "outcome": run.outcome, "detail": run.detail})
        last = next((run for run in runs if run.finished), None)
        if last and last.outcome in ("failed", "abandoned"):
            found.problems.append(f"{job}: the last run {last.outcome}: {last.detail}")


def _ask_kafka(settings: Settings, found: Status) -> None:
    from slatewise.kafka import bootstrap
    from streaming.worker.lag import lag

    found.kafka = bootstrap(settings)
    found.lag = lag(settings)
    if found.lag is None:
        raise SlatewiseError("the lag is unknown, as Kafka or the online store does not answer")


def _ask_retention(settings: Settings, found: Status) -> None:
    from slatewise.storage import StorageError
    from streaming.expired import Expired

    with suppress(StorageError):  # `storage` reports it
        found.expired, recent = Expired(settings, PATIENCE_SECONDS // 2).count()
        if recent:
            raise SlatewiseError(f"Kafka deleted {recent:,} events before they were read: send them again")


def _ask_feeds(settings: Settings, found: Status) -> None:
    from slatewise.kafka import open_admin
    from streaming.feeds import stopped_feeds

    with (
        suppress(SlatewiseError),
        open_admin(settings, PATIENCE_SECONDS * 1000 // 3) as admin,
    ):  # as `kafka` does
        found.problems.extend(f"feeds: {one}" for one in stopped_feeds(admin, settings).values() if one)


def _import_clients(settings: Settings) -> None:
    """Before the deadline starts: on a busy machine the imports alone can outlast it."""
    modules = ["feature_repo.offline.uris", "slatewise.registry", "streaming.feeds", "streaming.worker.lag"]
    modules.append(
        "feature_repo.online.redis_rows" if settings.redis_url else "feature_repo.online.sqlite_rows"
    )
    modules.append(f"sqlalchemy.dialects.{'postgresql' if settings.postgresql else 'sqlite'}")
    for module in modules + ["slatewise.registry.postgresql"] * settings.postgresql:
        importlib.import_module(module)


def _ask_all(probes: Mapping[str, Probe], settings: Settings, found: Status) -> None:
    """Side by side and with a deadline, in threads that a server which hangs cannot keep alive."""

    def ask(name: str) -> None:
        try:
            probes[name](settings, found)
        except (SlatewiseError, OSError) as error:
            found.problems.append(f"{name}: {error}")

    threads = [threading.Thread(target=ask, args=[name], name=name, daemon=True) for name in probes]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + PATIENCE_SECONDS
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
        if thread.is_alive():
            found.problems.append(f"{thread.name}: no answer in {PATIENCE_SECONDS} s")
