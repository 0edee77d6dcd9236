"""A child process with a log, stopped together with everything that it started."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from slatewise.errors import SlatewiseError

GRACE_SECONDS = 20.0
MAX_LOG_BYTES = 20_000_000

SLATEWISE = (sys.executable, "-P", "-m", "infra")  # -P: no folder of the home may pass for a package


class Child:
    def __init__(
        self, name: str, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        """The process will run in `folder`, at first the one above its log's."""
        self.name, self.log, self.folder = name, log, log.parent.parent
        # Linux shares the cores equally between sessions, so priorities count only within one.
        self.own_session = True
        self._command, self._env = command, env
        self._process: subprocess.Popen[bytes] | None = None
        self._family: list[psutil.Process] = []
        self._log_start = 0

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self._process.poll() is None else None

    @property
    def exit_status(self) -> int | None:
        return self._process.poll() if self._process else None

    def start(self) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            # A group of its own keeps the terminal's Ctrl-C away, so that parts stop in order.
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=self._env,
                start_new_session=self.own_session,
                process_group=None if self.own_session else 0,
            )
        self._family = [psutil.Process(self._process.pid)]

    def wait_until(self, ready: Callable[[], object], seconds: float = 180) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            if self.pid is None:
                raise self.failure(f"ended with status {self.exit_status}")
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready in {seconds:.0f} s")
            time.sleep(0.1)

    def output(self) -> str:
        """The end of what the process has written since it was last started."""
        with self.log.open("rb") as log:
            log.seek(max(self._log_start, self.log.stat().st_size - 8000))
            return log.read().decode(errors="replace").strip()

    def failure(self, what: str) -> SlatewiseError:
        lines = self.output()[-4000:].splitlines()[-15:]
        return SlatewiseError("\n    ".join([f"{self.name} {what}. The end of {self.log}:", *lines]))

    def family(self) -> list[psutil.Process]:
        """The process and its descendants, with those that were orphaned since an earlier call."""
        self._family = with_descendants(self._family)
        return self._family

    def trim_log(self) -> None:
        """Copy and truncate, since the process keeps the file open."""
        with suppress(OSError):
            if self.log.stat().st_size > MAX_LOG_BYTES:
                shutil.copyfile(self.log, self.log.with_suffix(".log.1"))
                os.truncate(self.log, 0)
                self._log_start = 0

    def stop(self, grace: float = GRACE_SECONDS) -> None:
        """Ask the process to end, and after `grace` seconds kill it and whatever it leaves."""
        if self._process is None:
            return
        family = self.family()
        if grace:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._process = None
        end(family, grace=0)


def with_descendants(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    found: dict[int, psutil.Process] = {}
    for process in filter(is_alive, processes):
        if process.pid not in found:
            with suppress(psutil.NoSuchProcess):
                found |= {member.pid: member for member in (process, *process.children(recursive=True))}
    return list(found.values())


def is_alive(process: psutil.Process) -> bool:
    try:
        # The first thread of a killed Java is a zombie while others still hold its ports and locks.
        return bool(process.is_running()) and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def end(processes: Sequence[psutil.Process], grace: float) -> None:
    """Terminate, then kill. psutil signals a process only if its pid has not been given to another."""
    for sign, seconds in (signal.SIGTERM, grace), (signal.SIGKILL, GRACE_SECONDS):
        for process in processes if seconds else ():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(sign)
        deadline = time.monotonic() + seconds
        while any(map(is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.05)
