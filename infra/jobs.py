"""The scheduler's jobs. Each says when a run is due, and does it."""

import json
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections import deque
from typing import Any

from infra.child import SLATEWISE
from infra.cron import Cron
from slatewise import clock
from slatewise.errors import SlatewiseError
from slatewise.registry import Deployment, Registry
from slatewise.settings import Settings

CUT_SHORT = ("abandoned", "interrupted")


class Job(ABC):
    """A command in a child process, which gives its memory back and cannot take the scheduler down."""

    name: str
    _process: subprocess.Popen[str] | None = None
    _interrupted = False

    def __init__(self, settings: Settings, registry: Registry) -> None:
        self._settings, self._registry = settings, registry
        self.command = ("nice", *SLATEWISE, self.name, "--json")  # requests and events come first

    @abstractmethod
    def due(self, now: int) -> int | None:
        """The time that names the run to claim, if one is due."""

    @abstractmethod
    def outcome(self, result: dict[str, Any]) -> tuple[str, str]:
        """Of a run that printed this."""

    def run(self, run: int) -> tuple[str, str]:
        """Do the work, and return its outcome and a line of detail."""
        with tempfile.TemporaryFile() as report:
            self._process = process = subprocess.Popen(
                self.command,
                stdout=report,
                stderr=subprocess.PIPE,
                errors="replace",
                cwd=self._settings.home,
                # Threads that spin while they wait for one another crawl on cores that the other roles share.
                env={"OMP_WAIT_POLICY": "PASSIVE"} | self._settings.environment(),
                pass_fds=[self._registry.lock_of(run)],  # the claim lasts as long as the child does
            )
            if self._interrupted:
                process.terminate()
            last_lines: deque[str] = deque(maxlen=20)
            with process:
                for line in process.stderr or ():
                    sys.stderr.write(line)
                    last_lines.append(line)
            if process.returncode and self._interrupted:
                return "interrupted", "the scheduler was stopped"
            if process.returncode:
                raise SlatewiseError(_cause(process.returncode, "".join(last_lines)))
            report.seek(0)
            return self.outcome(json.load(report))

    def interrupt(self) -> None:
        """Cut a run short from another thread."""
        self._interrupted = True
        if self._process:
            self._process.terminate()


class Training(Job):
    name = "train"

    def __init__(self, settings: Settings, registry: Registry) -> None:
        super().__init__(settings, registry)
        self._cron = Cron(settings.schedule, settings.time_zone)
        if first := registry.start_run("schedule", 0):
            registry.finish_run(first, "done", "the first start: nothing before it counts as missed")

    def due(self, now: int) -> int | None:
        earlier = self._registry.runs(self.name, 1) or self._registry.runs("schedule", 1)
        if not earlier or (last := earlier[0]).outcome == "running":
            return None
        # Counting from the last start, however many runs were missed since then make one.
        if (due := self._cron.next_after(last.started)) <= now:
            return due
        # A run that was cut short gets one more try, named a microsecond later.
        retry = last.job == self.name and last.outcome in CUT_SHORT and last.due % clock.SECOND == 0
        return last.due + 1 if retry else None

    def outcome(self, result: dict[str, Any]) -> tuple[str, str]:
        if result["model_version"] is None:
            return "skipped", result["reason"]
        return "promoted" if result["promoted"] else "not promoted", result["reason"]


class Materialization(Job):
    name = "materialize"

    def due(self, now: int) -> int | None:
        due = now - now % max(round(self._settings.materialize_seconds * clock.SECOND), 1)
        return None if any(run.due == due for run in self._registry.runs(self.name, 1)) else due

    def outcome(self, result: dict[str, Any]) -> tuple[str, str]:
        return "done", ", ".join(f"{name} {value}" for name, value in result.items())


class Reencoding(Job):
    """After any change of deployment, whoever made it, and once at the start."""

    name = "reencode"
    retry_after = clock.MINUTE
    _done = Deployment()
    _failed = 0

    def due(self, now: int) -> int | None:
        wanted = now > self._failed + self.retry_after and self._registry.deployment() != self._done
        return now if wanted else None

    def run(self, run: int) -> tuple[str, str]:
        deployment = self._registry.deployment()
        try:
            outcome = super().run(run)
        except Exception:
            self._failed = clock.now()
            raise
        self._done = deployment
        return outcome

    def outcome(self, result: dict[str, Any]) -> tuple[str, str]:
        return "done", f"{result['users']} users"


def _cause(status: int, errors: str) -> str:
    if status < 0:
        return f"its process was ended by signal {-status}"
    _, found, message = f"\n{errors}".rpartition("\nslatewise: ")
    # What a library says may quote its configuration, and `status` shows this to anyone.
    return message.strip() if found else f"its process ended with status {status}: see the log"
