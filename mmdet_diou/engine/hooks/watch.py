"""Follow a run: report its progress, keep its history, and stop it when it diverges."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, Runner

from mmdet_diou.annotations.memory import look_again
from mmdet_diou.datasets.metrics import HEADLINE_SCORES, own_metric
from mmdet_diou.engine.run_folder import HISTORY, read_history
from mmdet_diou.errors import Diverged
from mmdet_diou.files import write_json

OnProgress = Callable[[int, int], None]


class WatchHook(Hook):
    """The history has an entry for each epoch; in a run by steps, for each validation interval."""

    # Before the checkpoint, so that the history is never behind the epoch that a run resumes from.
    priority = "LOW"

    def __init__(self, on_progress: OnProgress | None) -> None:
        self._report = on_progress or (lambda done, total: None)
        self._terms: defaultdict[str, list[float]] = defaultdict(list)
        self._history: list[dict[str, Any]] = []

    def before_train(self, runner: Runner) -> None:
        look_again()  # the set-up is over, and files may change while the run trains
        if runner.iter:
            entries = read_history(Path(runner.work_dir))
            self._history = [e for e in entries if e["epoch"] <= _epochs(runner, runner.iter)]
        self._report(runner.iter, runner.max_iters)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        terms = {name: value.item() for name, value in outputs.items() if "loss" in name}
        if not math.isfinite(terms["loss"]):
            raise Diverged(f"the loss is {terms['loss']}", runner.iter, runner.work_dir)
        for name, value in terms.items():
            self._terms[name].append(value)
        loop: Any = runner.train_loop
        if not isinstance(loop, EpochBasedTrainLoop) and (runner.iter + 1) % loop.val_interval == 0:
            self._add_entry(runner, runner.iter + 1)
        self._report(runner.iter + 1, runner.max_iters)

    def after_train_epoch(self, runner: Runner) -> None:
        self._add_entry(runner, runner.iter)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        runner.message_hub.update_info("validated_at", runner.iter, resumed=False)
        self._add_entry(runner, runner.iter)
        scores = own_metric(runner.val_evaluator).scores
        if self._history and scores:
            self._history[-1] |= {key: scores[key] for key in HEADLINE_SCORES}
            self._save(runner)

    def _add_entry(self, runner: Runner, steps: int) -> None:
        if self._terms:
            means = {name: statistics.fmean(values) for name, values in self._terms.items()}
            self._history.append({"epoch": _epochs(runner, steps), **means})
            self._terms.clear()
            self._save(runner)

    def after_test_iter(self, runner: Runner, batch_idx: int, **batch: Any) -> None:
        if not self._history:
            self._report(batch_idx + 1, len(runner.test_dataloader))

    @master_only
    def _save(self, runner: Runner) -> None:
        write_json(Path(runner.work_dir, HISTORY), self._history)


def _epochs(runner: Runner, steps: int) -> float:
    whole, rest = divmod(steps, len(runner.train_dataloader))
    return round(steps / len(runner.train_dataloader), 4) if rest else whole


class StampHook(Hook):
    """Add to the ``meta`` of every checkpoint, whichever hook saves it."""

    def __init__(self, meta: dict[str, Any]) -> None:
        self._meta = meta

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint["meta"].update(self._meta)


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
