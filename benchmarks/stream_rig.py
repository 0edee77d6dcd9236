"""What the stream's benchmarks and tests share: workers as processes, a model, and a comparison of homes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from feature_repo.offline.log import Log
from feature_repo.online import UserRow, open_online
from infra.child import Child
from slatewise.heartbeat import read_heartbeats
from slatewise.registry import Registry
from slatewise.settings import Settings
from slatewise.slate import canonical
from streaming.simulator import Scenario, simulate
from streaming.worker.lag import lag

SLATEWISE = (sys.executable, "-m", "infra")


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder. SIGTERM unwinds like Ctrl-C, so that the servers in it are stopped."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="slatewise-stream-") as name:
            yield Path(name)
    finally:
        signal.signal(signal.SIGTERM, previous)


def slatewise(settings: Settings, *arguments: str | Path) -> Any:
    """Run a command and return its JSON. Rejected rows are no failure."""
    done = subprocess.run([*SLATEWISE, *arguments, "--json"], env=settings.environment(), capture_output=True)
    if done.returncode not in (0, 3):
        raise RuntimeError(done.stderr.decode())
    return json.loads(done.stdout)


def worker(
    settings: Settings, name: str = "stream", command: Sequence[str] = (*SLATEWISE, "stream")
) -> Child:
    # Root gives up its right to write anywhere, so that a read-only folder is one for the worker too.
    plain = (
        ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    )
    return Child(name, [*plain, *command], settings.home / "logs" / f"{name}.log", settings.environment())


def is_ready(settings: Settings, child: Child) -> bool:
    return any(beat.pid == child.pid and not beat.problem for beat in read_heartbeats(settings))


def drain(settings: Settings, child: Child, seconds: float = 180) -> None:
    """Wait until all that was produced is in the stores."""

    def drained() -> bool:
        time.sleep(0.1)
        return lag(settings) == 0

    child.wait_until(drained, seconds)


def peak_kilobytes(pid: int | None) -> int:
    """Needs Linux, which keeps a running process's peak memory."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def write_lines(file: Path, messages: Iterable[bytes | dict[str, Any]]) -> Path:
    with file.open("wb") as lines:
        lines.writelines((m if isinstance(m, bytes) else msgspec.json.encode(m)) + b"\n" for m in messages)
    return file


def train_model(folder: Path, scenario: Scenario) -> Path:
    """The bundle of a default model after one epoch. Its quality does not bear on the stream."""
    settings = Settings(home=folder / "trainer", epochs=1, denoiser="none")
    slatewise(settings, "import", write_lines(folder / "training.jsonl", simulate(scenario)))
    return Registry(settings).folder(slatewise(settings, "train", "--no-promote")["model_version"])


def deploy(settings: Settings, bundle: Path) -> None:
    def copy(folder: Path) -> None:
        shutil.copytree(bundle, folder, dirs_exist_ok=True)

    registry = Registry(settings)
    registry.promote(registry.register(copy, {}))


def differing_users(one: Settings, other: Settings, users: Sequence[str]) -> list[str]:
    rows = zip(users, open_online(one).read(users), open_online(other).read(users), strict=True)
    return [user for user, first, second in rows if not _same(first, second)]


def logged_events(settings: Settings) -> set[bytes]:
    return {canonical(event) for _, events in Log(settings).by_user() for event in events}


def _same(one: UserRow, other: UserRow) -> bool:
    if one.state != other.state or not one.state.clicks:
        return one.state == other.state
    if one.vectors is None or other.vectors is None:
        return one.vectors is other.vectors
    return one.model_version == other.model_version and np.abs(one.vectors - other.vectors).max() <= 1e-5
