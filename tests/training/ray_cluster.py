"""A real Ray cluster on loopback, which asks nothing of any other address."""

import secrets
import shutil
import signal
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from slatewise.errors import UsageError

NODE = {"num_cpus": 1, "num_gpus": 0, "resources": {"TPU": 0}, "node_ip_address": "127.0.0.1"}


class TwoNodes:
    def __enter__(self):
        import ray
        from ray.cluster_utils import Cluster

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER  # see conftest.py
        self._folder = Path(tempfile.mkdtemp(prefix="ray-"))  # short enough for the names of its sockets
        self._sigterm = signal.getsignal(signal.SIGTERM)
        # Without this file in its home, the head asks the cloud's metadata service where it runs.
        (self._folder / "ray_bootstrap_config.yaml").write_text("{}")
        self._token = pytest.MonkeyPatch()
        self._token.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}
        head = {"include_dashboard": False, "no_monitor": True, "include_log_monitor": False}
        self._cluster = Cluster()
        self.head = self._add(_system_config=quick, **head).node_id
        self._worker, self.address = self._add(), self._cluster.address
        return self

    def __exit__(self, *_):
        import ray

        ray.shutdown()
        self._cluster.shutdown()
        self._token.undo()
        signal.signal(signal.SIGTERM, self._sigterm)
        shutil.rmtree(self._folder, ignore_errors=True)

    def fitting(self):
        """How many processes have begun a fit."""
        return len(list(self._folder.glob("slatewise-chunks-*")))

    @contextmanager
    def worker_killed(self):
        self._cluster.remove_node(self._worker, allow_graceful=False)
        try:
            yield
        finally:
            self._worker = self._add()

    def _add(self, **options):
        with pytest.MonkeyPatch.context() as patch:
            for name in "HOME", "TMPDIR", "RAY_TMPDIR":
                patch.setenv(name, str(self._folder))
            patch.setenv("GLOO_SOCKET_IFNAME", "lo")
            patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
            return self._cluster.add_node(**NODE, **options)


def node_of(started, shard):
    """A task that waits for the file `go`."""
    import ray

    if shard < 0:
        raise UsageError(f"there is no shard {shard}")
    node = ray.get_runtime_context().get_node_id()
    (started / node).touch()
    while not (started / "go").exists():
        time.sleep(0.05)
    return shard, node
