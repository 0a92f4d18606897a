"""mmengine's Runner, made quiet, able to run on CPUs, and fit to be used often in one process."""

import copy
import os
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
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
from mmengine.runner.checkpoint import _load_checkpoint_to_model
from mmengine.visualization import Visualizer
from torch import nn

from mmdet_diou.config.build_errors import explained_build_errors
from mmdet_diou.engine import device as devices
from mmdet_diou.engine.batches import RepeatableLoader, loader_defaults
from mmdet_diou.engine.memory import keep_freed_memory
from mmdet_diou.engine.weights import read_checkpoint, watching_pretrained
from mmdet_diou.errors import UserError
from mmdet_diou.upstream.versions import release


def join_process_group(cfg: Config, device: str) -> None:
    """Join the other processes where torchrun, or the config's launcher, started several."""
    launcher = cfg.get("launcher", "none")
    if launcher == "none" and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        launcher = cfg.launcher = "pytorch"
    if launcher == "none" or dist.is_distributed():
        return
    if launcher == "pytorch" and "RANK" not in os.environ:
        raise UserError("--launcher pytorch needs torchrun: use tools/dist_train.sh.")
    if launcher == "slurm" and "SLURM_PROCID" not in os.environ:
        raise UserError("--launcher slurm needs srun: start the command with it.")
    if launcher == "pytorch" and device != "cuda":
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
    keeps_paths_relative = True  # read by our checkpoint hook
    on_note: Callable[[str], object] = staticmethod(lambda note: None)

    @property
    def bare_model(self) -> Any:
        """The model without its wrapper for several processes."""
        return getattr(self.model, "module", self.model)

    def build_logger(self, log_level: Any = "INFO", *args: Any, **kwargs: Any) -> MMLogger:
        name = "train.log" if self._train_loop else "test.log"
        logger = super().build_logger(log_level, str(Path(self.work_dir, name)))
        del logger.handlers[0]  # the one that prints; the terminal gets a progress bar instead
        return logger

    def build_log_processor(self, log_processor: Any) -> Any:
        processor: Any = super().build_log_processor(log_processor)
        if get_device() != "cuda":  # mmengine would start CUDA for this, if there is a GPU
            processor._get_max_memory = lambda runner: 0
        return processor

    @staticmethod
    def build_dataloader(dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, dict):
            return dataloader
        settings = {**loader_defaults(get_device()), **dataloader}
        loader = runner.Runner.build_dataloader(settings, *args, **kwargs)
        if not len(loader):
            raise UserError(
                f"{len(loader.dataset)} image(s) make no batch of {settings.get('batch_size')}. "
                "Lower the loader's batch_size, or remove its drop_last or its filter_cfg."
            )
        return RepeatableLoader(loader, dist.get_rank())

    def _log_env(self, env_cfg: dict) -> None:
        # mmengine's version starts compilers to ask for theirs, which takes longer than an epoch.
        # By module, since a fork installs these under other names.
        names = ("mmdet", "mmengine", "torch", "torchvision", "numba", "numpy")
        versions = ", ".join(f"{name} {import_module(name).__version__}" for name in names)
        self.logger.info(
            f"Python {sys.version}; mmdet-diou {version('mmdet-diou')}, {versions}; "
            f"{self.world_size} × {get_device()}, {torch.get_num_threads()} threads\n"
            f"Config:\n{self.cfg.pretty_text}"
        )

    def dump_config(self) -> None:
        """The run writes its config itself, under one name and atomically."""

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        suit_to_device(model, self.cfg, get_device())
        if self.distributed and get_device() == "cpu":
            return MMDistributedDataParallel(
                revert_sync_batchnorm(model),
                broadcast_buffers=False,
                find_unused_parameters=self.cfg.get("find_unused_parameters", False),
            )
        return super().wrap_model(model_wrapper_cfg, model)

    @property
    def mixes_precision(self) -> bool:
        return bool(self.cfg.get("amp")) or self.cfg.optim_wrapper.get("type") == "AmpOptimWrapper"

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if not isinstance(optim_wrapper, dict):
            return super().build_optim_wrapper(optim_wrapper)
        settings, device = copy.deepcopy(optim_wrapper), get_device()
        if not _has_fused_optimisers():
            settings.get("optimizer", {}).pop("fused", None)
        if self.mixes_precision:
            if device == "mps":
                raise UserError("Mixed precision needs CUDA or a CPU. Leave --amp out.")
            settings["type"] = "AmpOptimWrapper" if device == "cuda" else _BFloat16OptimWrapper
            for scaler_key in () if device == "cuda" else ("loss_scale", "dtype"):
                settings.pop(scaler_key, None)
        return super().build_optim_wrapper(settings)

    def _init_model_weights(self) -> None:
        if self._resume:
            return  # the checkpoint holds them all, and the ImageNet weights may be out of reach
        with watching_pretrained(self.bare_model, self._note):
            super()._init_model_weights()

    def _note(self, note: str) -> None:
        self.logger.info(note)
        self.on_note(note)

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        # Hooks expect a `state_dict`, which a file of bare weights lacks.
        checkpoint = read_checkpoint(filename)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        _load_checkpoint_to_model(self.bare_model, checkpoint)
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        if not _has_fused_optimisers():  # the run may have begun elsewhere
            for group in checkpoint.get("optimizer", {}).get("param_groups", ()):
                group["fused"] = None
        checkpoint["meta"].pop("config", None)  # which mmengine would execute, on resume
        return checkpoint


def _has_fused_optimisers() -> bool:
    return get_device() == "cuda" or (get_device() == "cpu" and release(torch) >= (2, 4))


def _is_right_with_channels_last(model: nn.Module, device: str) -> bool:
    """Where not, torch gives wrong gradients in that layout, or writes past its memory."""
    # On a CPU: github.com/uxlfoundation/oneDNN/issues/6035. The rule holds on a GPU too, since
    # the tests' stand-in for one runs the CPU's kernels.
    return device != "mps" and not any(
        max(layer.kernel_size) == 1 < max(layer.stride) and layer.in_channels < 16 * layer.groups
        for layer in model.modules()
        if isinstance(layer, nn.Conv2d)
    )


def suit_to_device(model: nn.Module, cfg: Config, device: str) -> None:
    if cfg.get("channels_last") and _is_right_with_channels_last(model, device):
        model.to(memory_format=torch.channels_last)
    # Only on CUDA is a copy that is not waited for known to be safe.
    if preprocessor := getattr(model, "data_preprocessor", None):
        preprocessor._non_blocking = device == "cuda"


@contextmanager
def using_threads(cfg: Config) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(cfg.get("threads") or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def open_runner(cfg: Config, folder: Path, device: str) -> Iterator[Runner]:
    """A Runner that leaves no open log and none of mmengine's named singletons behind."""
    cfg = cfg.copy()
    cfg.work_dir = str(folder)
    validation = ("val_dataloader", "val_cfg", "val_evaluator")
    if any(cfg.get(key) is None for key in validation):  # mmengine wants all three or none
        cfg.update(dict.fromkeys(validation))
    name = cfg.experiment_name = f"{cfg.get('experiment_name') or 'run'}_{uuid.uuid4().hex[:8]}"
    if cfg.get("visualizer"):
        cfg.visualizer = {**cfg.visualizer, "name": name}
    keep_freed_memory()
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    # With accumulation the schedule rightly moves before the optimiser's first step.
    warnings.filterwarnings("ignore", r"Detected call of `scheduler\.step\(\)` before")
    try:
        with using_threads(cfg), devices.using(device), explained_build_errors():
            yield Runner.from_cfg(cfg)
    except torch.cuda.OutOfMemoryError as error:
        raise UserError(
            "The GPU is out of memory. Lower train_dataloader.batch_size or the input's size, or "
            "add --amp."
        ) from error
    finally:
        if torch.are_deterministic_algorithms_enabled() != was_deterministic:
            torch.use_deterministic_algorithms(was_deterministic)
        for kind in (MMLogger, MessageHub, DefaultScope, Visualizer, *Visualizer.__subclasses__()):
            for key in [key for key in kind._instance_dict if key.startswith(name)]:
                for handler in getattr(kind._instance_dict.pop(key), "handlers", ()):
                    handler.close()
