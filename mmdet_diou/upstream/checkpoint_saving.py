"""Write a local checkpoint beside its place and rename it, so that no kill leaves half of one."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from mmdet_diou.files import atomic_writer


def _save(upstream: Callable[..., None], checkpoint: dict, filename: str, **backend: Any) -> None:
    if "://" in str(filename) or any(backend.values()):
        upstream(checkpoint, filename, **backend)
        return
    # Through a buffer, because torch reports a full disk as an obscure RuntimeError.
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    with atomic_writer(Path(filename)) as stream:
        stream.write(buffer.getbuffer())


def repair(runner: ModuleType) -> None:
    vars(runner)["save_checkpoint"] = partial(_save, runner.save_checkpoint)
