"""Which device a model runs on. It is chosen on the machine that runs it."""

import os
import platform
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmdet_diou.errors import UserError, suggest

DEVICES = ("auto", "cpu", "cuda", "mps")


def check_name(name: str) -> str:
    if name.lower() in DEVICES:
        return name.lower()
    if name.lower().startswith(("cuda:", "gpu")) or name.isdigit():
        hint = "Use --device cuda, and choose among GPUs with CUDA_VISIBLE_DEVICES."
    else:
        hint = suggest(name, DEVICES)
    raise UserError(f"--device {name} is not known. {hint}")


def asked(option: str | None, cfg: Any) -> str:
    """The option, or where that leaves the choice open, the config's ``device``."""
    return (cfg.get("device") or "auto") if option in (None, "auto") else option


def choose(name: str | None = "auto") -> str:
    """``cpu``, ``cuda`` or ``mps``.

    ``auto`` is CUDA where there is a GPU, else the CPU. It is never MPS, on which some versions
    of torch give wrong gradients, and never the CPU in place of a GPU that does not work.
    """
    import torch

    name = check_name(name or "auto")
    if name == "mps" and not torch.backends.mps.is_available():
        raise UserError("--device mps needs an Apple GPU and a torch for it. Use --device cpu.")
    if name in ("cpu", "mps"):
        return name
    with warnings.catch_warnings(record=True) as warned:  # torch gives the cause as a warning
        warnings.simplefilter("always")
        present = torch.cuda.is_available() or torch.cuda.device_count() or _driver_lists_a_gpu()
        cause = _cuda_failure() if present else None
    if cause:
        causes = [cause, *(str(warning.message).strip() for warning in warned)]
        said = " ".join(dict.fromkeys(each.split("\n")[0].rstrip(". ") + "." for each in causes))
        raise UserError(
            f"There is a GPU, but torch {torch.__version__} cannot use it: {said} Install a build "
            "of torch that fits the GPU and its driver, or use --device cpu."
        )
    if name == "cuda" and not present:
        raise UserError("--device cuda: no GPU is visible. Use --device cpu.")
    return "cuda" if present else "cpu"


def _cuda_failure() -> str | None:
    """torch counts a GPU that it has no kernels for, so only running one tells."""
    import torch

    index = int(os.environ.get("LOCAL_RANK", 0)) % max(1, torch.cuda.device_count())
    try:
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip()
    return None


def _driver_lists_a_gpu() -> bool:
    """A torch that was built without CUDA, as pip's is on Windows, counts no GPU."""
    tool = shutil.which("nvidia-smi")
    if tool is None or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return subprocess.run([tool, "-L"], capture_output=True).stdout.startswith(b"GPU ")


def describe(device: str) -> str:
    import torch

    name = torch.cuda.get_device_name() if device == "cuda" else platform.machine()
    return f"{device} ({name})"


def has_fast_half_precision(device: str) -> bool:
    import torch

    on_cpu = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)  # not in torch 2.1
    return device == "cuda" or (device == "cpu" and on_cpu())


@contextmanager
def using(device: str) -> Iterator[None]:
    """mmengine picks a device as it is imported, and has no argument for another."""
    from mmengine.device import utils

    before, utils.DEVICE = utils.DEVICE, device
    try:
        yield
    finally:
        utils.DEVICE = before
