"""A home of either release, driven only through its commands, HTTP and Kafka."""

import http.client
import json
import os
import secrets
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from infra.child import SLATEWISE, with_descendants
from infra.ports import free_ports
from slatewise.api import RANK_PATH

KEY = secrets.token_hex(16)
PATIENCE_SECONDS = 300


class Home:
    def __init__(self, release: Path, path: Path) -> None:
        """`release` is the folder of its source."""
        self.release, self.path = release, path
        [self.port] = free_ports(0)
        self.settings: dict[str, object] = {"home": path, "port": self.port, "api_key": KEY}
        self._caller = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def environment(self, **settings: object) -> dict[str, str]:
        """Without the caller's own settings and limits on threads."""
        kept = {
            name: value for name, value in os.environ.items() if not name.startswith(("SLATEWISE_", "OMP_"))
        }
        given = {
            f"SLATEWISE_{name.upper()}": str(value) for name, value in (self.settings | settings).items()
        }
        return kept | given | {"PYTHONPATH": str(self.release)}

    def run(self, *arguments: object, **settings: object) -> Any:
        """A command's JSON."""
        command, environment = [*SLATEWISE, *map(str, arguments), "--json"], self.environment(**settings)
        done = subprocess.run(command, env=environment, cwd=self.path.parent, capture_output=True, text=True)
        if done.returncode and arguments[0] != "status":  # which also tells of a paused role
            raise RuntimeError(f"{self.release}: {command} failed: {done.stdout}{done.stderr}")
        return json.loads(done.stdout)

    def rank(self, **request: object) -> Any:
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
        try:
            self._caller.request("POST", RANK_PATH, json.dumps(request).encode(), headers)
            return json.load(self._caller.getresponse())
        except OSError:
            self._caller.close()
            raise

    def role(self, name: str) -> psutil.Process:
        [pid] = [role["pid"] for role in self.run("status", "--role", name)["roles"]]
        return psutil.Process(pid)

    def drain(self, *, jobs: bool = False) -> None:
        """Wait until all that is in Kafka is in the stores and, if asked, no scheduled job is running."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            status = self.run("status")
            if status["lag"] == 0 and (not jobs or all(run["finished"] for run in status["runs"])):
                return
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self.release} has not caught up: {status}")


@contextmanager
def paused(process: psutil.Process) -> Iterator[None]:
    family = with_descendants([process])
    try:
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.suspend()
        yield
    finally:
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.resume()


def cpu_seconds(*processes: psutil.Process) -> float:
    """Of all their threads and descendants, the ended ones too."""
    return float(sum(sum(process.cpu_times()[:4]) for process in with_descendants(processes)))
