"""mmengine's Runner, made quiet, able to run on CPUs, and fit to be used often in one process."""

import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from mmengine import dist, runner
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.logging import MessageHub, MMLogger
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.optim import OptimWrapper
from mmengine.registry import DefaultScope
from mmengine.visualization import Visualizer
from torch import nn

from mmdet_diou.config.typos import explained_build_errors
from mmdet_diou.engine.memory import keep_freed_memory
from mmdet_diou.errors import UserError


def join_process_group(cfg: Config) -> None:
    """Join the other processes where torchrun, or the config's launcher, started several."""
    launcher = cfg.get("launcher", "none")
    if launcher == "none" and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        launcher = cfg.launcher = "pytorch"
    if launcher == "none" or dist.is_distributed():
        return
    if launcher == "pytorch" and "RANK" not in os.environ:
        raise UserError("--launcher pytorch needs torchrun: use tools/dist_train.sh.")
    if launcher == "pytorch" and get_device() == "cpu":
        torch.distributed.init_process_group("gloo")  # mmengine's own start assumes CUDA
    else:
        dist.init_dist(launcher, **cfg.get("env_cfg", {}).get("dist_cfg", {"backend": "nccl"}))


class _BFloat16OptimWrapper(OptimWrapper):
    """Mixed precision on a CPU, where bfloat16's range makes a loss scale needless."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", torch.bfloat16):
            yield


class Runner(runner.Runner):
    def build_logger(self, log_level: Any = "INFO", *args: Any, **kwargs: Any) -> MMLogger:
        name = "train.log" if self._train_loop else "test.log"
        logger = super().build_logger(log_level, str(Path(self.work_dir, name)))
        del logger.handlers[0]  # the one that prints; the terminal gets a progress bar instead
        return logger

    def _log_env(self, env_cfg: dict) -> None:
        # mmengine's version starts compilers to ask for theirs, which takes longer than an epoch.
        packages = ("mmdet-diou", "mmdet", "mmengine", "torch", "torchvision", "numba", "numpy")
        self.logger.info(
            f"Python {sys.version}; {', '.join(f'{name} {version(name)}' for name in packages)}; "
            f"{self.world_size} × {get_device()}, {torch.get_num_threads()} threads\n"
            f"Config:\n{self.cfg.pretty_text}"
        )

    def dump_config(self) -> None:
        """The run writes its config itself, under one name and atomically."""

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        if self.cfg.get("channels_last"):
            model.to(memory_format=torch.channels_last)
        if self.distributed and get_device() == "cpu":
            return MMDistributedDataParallel(
                revert_sync_batchnorm(model),
                broadcast_buffers=False,
                find_unused_parameters=self.cfg.get("find_unused_parameters", False),
            )
        return super().wrap_model(model_wrapper_cfg, model)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(optim_wrapper, dict) and (
            self.cfg.get("amp") or optim_wrapper.get("type") == "AmpOptimWrapper"
        ):
            optim_wrapper = {**optim_wrapper, "type": "AmpOptimWrapper"}
            if get_device() == "cpu":
                optim_wrapper["type"] = _BFloat16OptimWrapper
                for scaler_key in ("loss_scale", "dtype"):
                    optim_wrapper.pop(scaler_key, None)
        return super().build_optim_wrapper(optim_wrapper)

    def _init_model_weights(self) -> None:
        if self._resume:
            return  # the checkpoint holds them all, and the ImageNet weights may be out of reach
        super()._init_model_weights()

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        checkpoint = super().load_checkpoint(filename, *args, **kwargs)
        # On resume mmengine would execute this entry as Python.
        checkpoint.get("meta", {}).pop("config", None)
        return checkpoint


@contextmanager
def using_threads(cfg: Config) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(cfg.get("threads") or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def open_runner(cfg: Config) -> Iterator[Runner]:
    """A Runner that leaves no open log and none of mmengine's named singletons behind."""
    cfg = cfg.copy()
    name = cfg.experiment_name = f"{cfg.get('experiment_name') or 'run'}_{uuid.uuid4().hex[:8]}"
    if cfg.get("visualizer"):
        cfg.visualizer = {**cfg.visualizer, "name": name}
    keep_freed_memory()
    try:
        with using_threads(cfg), explained_build_errors():
            yield Runner.from_cfg(cfg)
    finally:
        for kind in (MMLogger, MessageHub, DefaultScope, Visualizer, *Visualizer.__subclasses__()):
            for key in [key for key in kind._instance_dict if key.startswith(name)]:
                for handler in getattr(kind._instance_dict.pop(key), "handlers", ()):
                    handler.close()
