"""The fit on a Ray cluster, by Ray Train."""

import math
import pickle
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from slatewise import cluster
from slatewise.errors import SlatewiseError
from slatewise.settings import Settings
from training import processes
from training.dataset import Dataset
from training.learn import Learned, learn
from training.recipe import recipe_for

WAIT_SECONDS = 24 * 3600  # for the slowest process, which may still be fetching chunks


def learn_on_ray(settings: Settings, dataset: Dataset, seed: int, search: bool) -> Learned:
    """A process for each GPU, or else for each node. If one is lost, those that are left start again."""
    ray = cluster.connect(settings)
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchConfig, TorchTrainer

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    gpus = 0 if settings.training_device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))
    cores = 1 if gpus else min((node["CPU"] for node in nodes), default=1)
    scaling = ScalingConfig(
        num_workers=(1, min(gpus or len(nodes) or 1, settings.processes or 2**31)),
        use_gpu=bool(gpus),
        resources_per_worker={"CPU": cores, "GPU": int(bool(gpus))},
        elastic_resize_monitor_interval_s=math.inf,  # a node that joins is not worth starting again
    )
    with TemporaryDirectory() as notes, cluster.probing(settings) as probe, _keeping_sigint():
        trainer = TorchTrainer(
            partial(_fit, probe, pickle.dumps(dataset), seed, search, bool(gpus)),
            torch_config=TorchConfig(processes.backend(bool(gpus)), timeout_s=WAIT_SECONDS),
            scaling_config=scaling,
            run_config=RunConfig(storage_path=notes, failure_config=FailureConfig(cluster.RETRIES)),
        )
        try:
            learned: Learned = pickle.loads(trainer.fit().return_value)
        except TrainingFailedError as error:
            raise SlatewiseError(f"the fit failed on Ray: {str(error).strip().splitlines()[-1]}") from error
    return learned


def _fit(probe: cluster.Probe, pickled: bytes, seed: int, search: bool, gpu: bool) -> bytes:
    from ray.train.torch import get_device

    probe.check()
    processes.use(get_device() if gpu else "cpu")
    dataset = pickle.loads(pickled)
    with TemporaryDirectory(prefix="slatewise-chunks-") as folder:
        dataset = replace(dataset, folder=Path(folder)) if dataset.remote else dataset
        return pickle.dumps(learn(dataset, recipe_for(probe.settings, seed), search=search))


@contextmanager
def _keeping_sigint() -> Iterator[None]:
    """Ray Train leaves its own handler behind, which would end the command with status 0."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
