"""Checkpoints that are plain data, finite, and never removed before their successor is whole."""

from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import hooks
from mmengine.config import ConfigDict
from mmengine.dist import is_main_process
from mmengine.runner import Runner

from mmdet_diou.engine.run_folder import LAST_CHECKPOINT
from mmdet_diou.errors import Diverged
from mmdet_diou.files import write_text
from mmdet_diou.registry import HOOKS


def _plain(value: Any) -> Any:
    """``value`` without the ``ConfigDict``s and NumPy scalars that ``weights_only`` refuses."""
    if type(value) in (dict, OrderedDict, ConfigDict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


@HOOKS.register_module()
class CheckpointHook(hooks.CheckpointHook):
    """mmengine's hook, with the same arguments, made safe against a kill at any moment."""

    file_backend: Any

    def __init__(self, save_best: Any = None, rule: Any = None, **kwargs: Any) -> None:
        if save_best and not rule:
            # mmengine guesses from a list of names, on which "AP75" is not.
            keys = [save_best] if isinstance(save_best, str) else save_best
            rule = ["less" if "loss" in key else "greater" for key in keys]
        super().__init__(save_best=save_best, rule=rule, **kwargs)

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        self.file_backend = _LateRemoval(self.file_backend)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        weights = checkpoint["state_dict"]
        for name, weight in weights.items():
            if torch.is_tensor(weight) and not weight.isfinite().all():
                raise Diverged(f"{name} is no longer finite", runner.iter, runner.work_dir)
        checkpoint["message_hub"]["log_scalars"] = {}
        resumed = checkpoint["message_hub"]["runtime_info"]
        checkpoint["message_hub"]["resumed_keys"] = dict.fromkeys(resumed, True)
        checkpoint["meta"]["fitted"] = runner.cfg.get("fitted")
        checkpoint.update(_plain(checkpoint), state_dict=weights)

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict) -> None:
        if self.max_keep_ckpts > 0 and step not in self.keep_ckpt_ids:
            if len(self.keep_ckpt_ids) == self.max_keep_ckpts:
                self.file_backend.remove(self._path(self.keep_ckpt_ids[0]))
            self.keep_ckpt_ids.append(step)
            runner.message_hub.update_info("keep_ckpt_ids", list(self.keep_ckpt_ids))
        self.last_ckpt = self._path(step)
        runner.message_hub.update_info("last_ckpt", self.last_ckpt)
        runner.save_checkpoint(
            self.out_dir,
            self.filename_tmpl.format(step),
            save_optimizer=self.save_optimizer,
            save_param_scheduler=self.save_param_scheduler,
            meta=meta,
            by_epoch=self.by_epoch,
            backend_args=self.backend_args,
        )
        if is_main_process():
            write_text(Path(runner.work_dir, LAST_CHECKPOINT), self.last_ckpt)
        self.file_backend.remove_now()

    def _save_best_checkpoint(self, runner: Runner, metrics: dict) -> None:
        super()._save_best_checkpoint(runner, metrics)
        self.file_backend.remove_now()

    def _path(self, step: int) -> str:
        return self.file_backend.join_path(self.out_dir, self.filename_tmpl.format(step))


class _LateRemoval:
    """A file backend that holds removals back until what replaces the files has been written."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self._outdated: list[str] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def remove(self, path: str) -> None:
        self._outdated.append(path)

    def remove_now(self) -> None:
        while self._outdated:
            path = self._outdated.pop()
            if is_main_process() and self._backend.isfile(path):
                self._backend.remove(path)
