"""Where training runs: on a GPU if there is one, and in several processes under `torchrun` or Ray Train."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from slatewise.settings import Settings

_device: torch.device | None = None


@contextmanager
def process_group(settings: Settings) -> Iterator[None]:
    """Join the other processes that `torchrun` has started."""
    gpus = choose_device(settings)
    # The others wait while the first process builds the data set.
    dist.init_process_group(backend(gpus >= int(os.environ["LOCAL_WORLD_SIZE"])), timeout=timedelta(days=1))
    try:
        yield
    finally:
        dist.destroy_process_group()


def choose_device(settings: Settings) -> int:
    """For this process. Returns how many GPUs there were to choose from."""
    gpus = 0 if settings.training_device == "cpu" else torch.cuda.is_available() * torch.cuda.device_count()
    use(f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % gpus}" if gpus else "cpu")
    return gpus


def backend(gpu_each: bool) -> str:
    """NCCL refuses processes that share a GPU."""
    return "cpu:gloo,cuda:nccl" if gpu_each else "gloo"


def use(chosen: torch.device | str) -> None:
    global _device
    _device = torch.device(chosen)
    if _device.type == "cuda":
        torch.cuda.set_device(_device)


def device() -> torch.device:
    return _device or torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_bf16() -> bool:
    """Whether the hardware multiplies bf16 natively; emulated, it is slower than fp32."""
    if device().type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def from_first[T](value: T) -> T:
    """The first process's value, in every process."""
    box = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(box)
    return box[0]


def summed(gradients: list[Tensor]) -> list[Tensor]:
    """Over all the processes."""
    if not dist.is_initialized():
        return gradients
    total = torch.cat([one.flatten() for one in gradients])
    dist.all_reduce(total)
    return list(map(Tensor.view_as, total.split([one.numel() for one in gradients]), gradients, strict=True))
