"""Make torch believe, for the rest of the process, that it has one GPU."""

import functools
from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_map_only

from tests.standin.backward import run_backward
from tests.standin.tensor import DEVICE, OPERATIONS, Routing

_PROPERTIES = SimpleNamespace(
    name="Stand-in GPU", major=8, minor=0, total_memory=16 * 2**30, multi_processor_count=1
)
# What each function returns, whatever it is given.
_CUDA = {
    "is_available": True,
    "device_count": 1,
    "current_device": 0,
    "get_device_properties": _PROPERTIES,
    "is_current_stream_capturing": False,
    "max_memory_allocated": 0,
    **dict.fromkeys(["_lazy_init", "init", "set_device", "synchronize", "empty_cache"]),
    # Random numbers come from the CPU's generator.
    **dict.fromkeys(["manual_seed", "manual_seed_all", "reset_peak_memory_stats"]),
}
_ACCELERATOR = {
    "is_available": True,
    "current_accelerator": torch.device("cuda"),
    "current_device_index": 0,
    "set_device_index": None,
    "current_stream": SimpleNamespace(is_capturing=lambda: False),
}


def install():
    """Call this before mmengine is imported, which looks for a GPU once."""
    for module, answers in ((torch.cuda, _CUDA), (torch.accelerator, _ACCELERATOR)):
        for name, answer in answers.items():
            setattr(module, name, lambda *args, answer=answer, **kwargs: answer)
    # The switches by which torch's own fake tensors do without a driver.
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    torch.backends.cudnn.enabled = False

    torch.autograd._engine_run_backward = functools.partial(
        _backward, torch.autograd._engine_run_backward
    )
    torch.Tensor.pin_memory = _pin_memory
    torch.load = functools.partial(_load, torch.load)
    Routing().__enter__()


def _backward(engine, outputs, *args, **kwargs):
    return (run_backward if outputs[0].is_cuda else engine)(outputs, *args, **kwargs)


def _pin_memory(tensor):
    OPERATIONS["pin_memory"] += 1
    return tensor.clone()


def _load(load, file, map_location=None, **options):
    loaded = load(file, "cpu", **options)
    if "cuda" not in str(map_location):
        return loaded
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(DEVICE), loaded)
