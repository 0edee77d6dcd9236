import pytest
import torch
from msgspec.structs import replace

from training import processes


@pytest.mark.parametrize(
    ("wanted", "gpus", "device", "backend"),
    [("auto", 4, "cuda:3", "cpu:gloo,cuda:nccl"), ("auto", 2, "cuda:1", "gloo"), ("cpu", 4, "cpu", "gloo")],
)
def test_the_last_of_four_processes_gets_a_device_that_exists(
    settings, monkeypatch, wanted, gpus, device, backend
):
    joined = []
    for name, value in {"TORCHELASTIC_RUN_ID": "1", "LOCAL_RANK": "3", "LOCAL_WORLD_SIZE": "4"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(processes, "_device", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(processes.dist, "init_process_group", lambda name, **_: joined.append(name))
    monkeypatch.setattr(processes.dist, "destroy_process_group", lambda: None)
    with processes.process_group(replace(settings, training_device=wanted)):
        assert (str(processes.device()), joined) == (device, [backend])
