"""Follow a run: report its progress, keep its history, and stop it when it diverges."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, Runner

from mmdet_diou.datasets.metrics import HEADLINE_SCORES, own_metric
from mmdet_diou.engine.run_folder import HISTORY
from mmdet_diou.errors import Diverged
from mmdet_diou.files import write_json

OnProgress = Callable[[int, int], None]


class WatchHook(Hook):
    # Before the checkpoint, so that the history is never behind the epoch that a run resumes from.
    priority = "LOW"

    def __init__(self, on_progress: OnProgress | None) -> None:
        self._report = on_progress or (lambda done, total: None)
        self._losses: list[float] = []
        self._history: list[dict[str, Any]] = []

    def before_train(self, runner: Runner) -> None:
        path = Path(runner.work_dir, HISTORY)
        if runner.epoch and path.exists():
            self._history = [e for e in json.loads(path.read_bytes()) if e["epoch"] <= runner.epoch]
        self._report(runner.iter, runner.max_iters)

    def before_train_epoch(self, runner: Runner) -> None:
        self._losses.clear()

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        loss = outputs["loss"].item()
        if not math.isfinite(loss):
            raise Diverged(f"the loss is {loss}", runner.iter, runner.work_dir)
        self._losses.append(loss)
        self._report(runner.iter + 1, runner.max_iters)

    def after_train_epoch(self, runner: Runner) -> None:
        if self._losses:
            loss = math.fsum(self._losses) / len(self._losses)
            self._history.append({"epoch": runner.epoch + 1, "loss": loss})
            self._save(runner)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        scores = own_metric(runner.val_evaluator).scores
        if self._history and scores:
            self._history[-1] |= {key: scores[key] for key in HEADLINE_SCORES}
            self._save(runner)

    def after_test_iter(self, runner: Runner, batch_idx: int, **batch: Any) -> None:
        if not self._history:
            self._report(batch_idx + 1, len(runner.test_dataloader))

    @master_only
    def _save(self, runner: Runner) -> None:
        write_json(Path(runner.work_dir, HISTORY), self._history)


class ValidateOnResumeHook(Hook):
    """Score the epoch that a run resumes from, since a kill may have come before its validation."""

    # After the checkpoint hook has set itself up, for `save_best` to see this score.
    priority = "LOWEST"

    def before_train(self, runner: Runner) -> None:
        loop = runner.train_loop
        if not isinstance(loop, EpochBasedTrainLoop) or runner.val_loop is None or not loop.epoch:
            return
        due = loop.epoch % loop.val_interval == 0 or loop.epoch == loop.max_epochs
        if due and loop.epoch >= loop.val_begin:
            runner.val_loop.run()
