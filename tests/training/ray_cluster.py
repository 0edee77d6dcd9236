"""A real Ray cluster on loopback, which asks nothing of any other address."""

import os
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
        self._patch = pytest.MonkeyPatch()
        self._patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        # After a kill, Ray Train first waits this long for as many processes as it had.
        self._patch.setenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "3")
        self._patch.setenv("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
        self._patch.setenv("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")  # one more process for each try
        self._patch.setattr("ray.train.torch.TorchConfig", _meeting_in_a_file())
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
        self._patch.undo()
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


def _meeting_in_a_file():
    """Ray's own, but for where the processes first meet: PyTorch would listen on every address."""
    from ray.train.torch import TorchConfig

    def patch():
        import torch.distributed as dist

        join, folder = dist.init_process_group, tempfile.gettempdir()
        dist.init_process_group = lambda **options: join(
            **options | {"init_method": f"file://{folder}/meeting-{os.environ['MASTER_PORT']}"}
        )

    class Backend(TorchConfig().backend_cls):
        def on_start(self, worker_group, backend_config):
            worker_group.execute(patch)
            super().on_start(worker_group, backend_config)

    class Config(TorchConfig):
        backend_cls = Backend

    return Config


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
