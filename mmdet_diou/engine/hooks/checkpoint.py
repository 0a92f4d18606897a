"""Checkpoints that are plain data, finite, and never removed before their successor is whole."""

from collections import OrderedDict
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import torch
from mmengine import hooks
from mmengine.config import ConfigDict
from mmengine.dist import is_main_process
from mmengine.runner import Runner

from mmdet_diou.engine.run_folder import FORMAT_VERSION, LAST_CHECKPOINT
from mmdet_diou.errors import Diverged, UserError, suggest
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
    best_ckpt_path: Any
    _is_saving_best = False

    def __init__(self, save_best: Any = None, rule: Any = None, **kwargs: Any) -> None:
        if save_best and not rule:
            # mmengine guesses from a list of names, on which "AP75" is not.
            keys = [save_best] if isinstance(save_best, str) else save_best
            rule = ["less" if "loss" in key else "greater" for key in keys]
        super().__init__(save_best=save_best, rule=rule, **kwargs)

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        self.file_backend = _LateRemoval(self.file_backend)
        is_from_here = Path(runner._load_from or "").absolute().parent == Path(self.out_dir)
        self._saved_at = runner.iter if is_from_here else None
        # A checkpoint names the best one by its whole path, which in a copy of the run's folder
        # is the original's.
        if getattr(self, "best_ckpt_path", None):
            self.best_ckpt_path = self._here(self.best_ckpt_path)
        for key, path in getattr(self, "best_ckpt_path_dict", {}).items():
            self.best_ckpt_path_dict[key] = path and self._here(path)

    def after_train(self, runner: Runner) -> None:
        if self.save_last and self._saved_at != runner.iter:  # stopped early, or had no step left
            step = runner.epoch if self.by_epoch else runner.iter
            self._save_checkpoint_with_step(
                runner, step, dict(epoch=runner.epoch, iter=runner.iter)
            )
        super().after_train(runner)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        weights = checkpoint["state_dict"]
        for name, weight in weights.items():
            if torch.is_tensor(weight) and not weight.isfinite().all():
                raise Diverged(f"{name} is no longer finite", runner.iter, runner.work_dir)
        checkpoint["message_hub"]["log_scalars"] = {}
        resumed = checkpoint["message_hub"]["runtime_info"]
        checkpoint["message_hub"]["resumed_keys"] = dict.fromkeys(resumed, True)
        checkpoint["meta"].update(fitted=runner.cfg.get("fitted"), format_version=FORMAT_VERSION)
        validated = checkpoint["meta"].pop("validation_images", None)
        if validated and self._is_saving_best:  # those images have chosen these weights
            checkpoint["meta"]["seen_images"] += validated
        checkpoint.update(_plain(checkpoint), state_dict=weights)

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict) -> None:
        self._is_saving_best = False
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
        self._saved_at = meta["iter"]
        if is_main_process():
            # mmengine's own Runner can resume only from a whole path.
            relative = getattr(runner, "keeps_paths_relative", False)
            named = self.filename_tmpl.format(step) if relative else self.last_ckpt
            write_text(Path(runner.work_dir, LAST_CHECKPOINT), named)
        self._remove_outdated()

    def _save_best_checkpoint(self, runner: Runner, metrics: dict) -> None:
        for key in self.key_indicators if self.save_best else ():
            if key != "auto" and key not in metrics:
                raise UserError(f"save_best: there is no score {key!r}. {suggest(key, metrics)}")
        self._is_saving_best = True
        super()._save_best_checkpoint(runner, metrics)
        self._is_saving_best = False
        self._remove_outdated()

    def _remove_outdated(self) -> None:
        """A successor may have the name of what it replaces."""
        best = [
            getattr(self, "best_ckpt_path", None),
            *getattr(self, "best_ckpt_path_dict", {}).values(),
        ]
        self.file_backend.remove_now(but=[self.last_ckpt, *best])

    def _here(self, path: str) -> str:
        return self.file_backend.join_path(self.out_dir, PureWindowsPath(path).name)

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

    def remove_now(self, but: list[str | None]) -> None:
        while self._outdated:
            path = self._outdated.pop()
            if is_main_process() and path not in but and self._backend.isfile(path):
                self._backend.remove(path)
