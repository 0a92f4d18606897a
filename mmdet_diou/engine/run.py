"""Train a resolved config into a folder, or go on with the run that is there."""

import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec
import torch
from mmengine import dist
from mmengine.evaluator import Evaluator

from mmdet_diou.config import code
from mmdet_diou.config.edit import describe_box_loss
from mmdet_diou.config.fingerprint import changes, digest, fingerprint, samples_by_stage
from mmdet_diou.config.load import custom_modules, read_stored
from mmdet_diou.datasets.metrics import own_metric
from mmdet_diou.engine import device as devices
from mmdet_diou.engine import held_out, limits, released, run_folder
from mmdet_diou.engine.batches import settle_batch
from mmdet_diou.engine.checks import check_for_training
from mmdet_diou.engine.hooks.watch import OnProgress, StampHook, ValidateOnResumeHook, WatchHook
from mmdet_diou.engine.runner import Runner, join_process_group, open_runner
from mmdet_diou.engine.scoring import (
    Scoring,
    data_places,
    detect,
    score_weights,
    test,
    write_config,
)
from mmdet_diou.engine.weights import Checkpoint, filling_notes, read_checkpoint
from mmdet_diou.errors import Diverged, UserError
from mmdet_diou.files import write_json

__all__ = ["Diverged", "detect", "test", "train"]

_PROCESSES = "number of processes"
_CHANGES_NAMED = 4


def train(
    cfg: Any,
    work_dir: Path,
    resume: bool = False,
    on_progress: OnProgress | None = None,
    device: str | None = None,
    on_note: Callable[[str], object] = lambda note: None,
) -> dict[str, Any]:
    """Train what :func:`config.resolve.resolve` gave, and return its ``metrics.json`` (on rank 0).

    With ``resume``, go on from the folder's last checkpoint, or from ``cfg.load_from`` if
    ``cfg.resume`` is set. A run that has none starts. One that is finished is scored again if its
    scoring has changed, and else returns at once.

    Raises:
        Diverged: If the loss or a weight stops being finite.
    """
    cfg = cfg.copy()
    check_for_training(cfg)
    device = devices.choose(devices.asked(device, cfg))
    join_process_group(cfg, device)
    resume = resume or bool(cfg.get("resume"))
    resume_from = cfg.pop("load_from", None) if cfg.get("resume") else None
    resume_from = resume_from and run_folder.find_checkpoint(resume_from)
    run = _Run(cfg, Path(work_dir), device, on_progress, on_note)
    guard = run_folder.run_output(run.folder, _checkpoint_names(cfg), data_places(cfg), resume)
    with guard if dist.is_main_process() else nullcontext():
        dist.barrier()
        last = run_folder.last_checkpoint(run.folder)
        # Weights of the user's may lie in the folder.
        last = last if last and (last.parent != run.folder or guard.owns(last.name)) else None
        is_finished = (run.folder / run_folder.METRICS).exists()
        if (last or is_finished) and not resume:
            raise UserError(
                f"{run.folder} already holds a run. Add --resume to go on with it, or name "
                "another --work-dir."
            )
        run.prepare(run_folder.read_record(run.folder) if last or is_finished else None)
        dist.barrier()  # every rank has read what rank 0 is about to replace
        if is_finished and not resume_from:
            return run.score_again(last)
        if dist.is_main_process():
            guard.remove([run_folder.METRICS] + [run_folder.HISTORY] * (last is None))
        return run.train(resume_from or last, is_own=not resume_from)


def _checkpoint_names(cfg: Any) -> list[str]:
    hook = cfg.get("default_hooks", {}).get("checkpoint") or {}
    usual = "epoch_{}.pth" if hook.get("by_epoch", True) else "iter_{}.pth"
    name = re.sub(r"\{[^}]*\}", "*", hook.get("filename_tmpl") or usual)
    return [name, *[f"best_*{name}"] * bool(hook.get("save_best"))]


class _Run:
    """One call of :func:`train`, in a folder that is held."""

    def __init__(
        self,
        cfg: Any,
        folder: Path,
        device: str,
        on_progress: OnProgress | None,
        on_note: Callable[[str], object],
    ) -> None:
        self.cfg, self.folder, self.device = cfg, folder, device
        self.on_progress, self.say = on_progress, on_note

    def prepare(self, stored: dict[str, Any] | None) -> None:
        """Settle the config, and refuse it if the ``stored`` run was trained otherwise."""
        if stored and released.is_released(stored):
            stored = self._take_over(stored)
        cfg, self.stored = self.cfg, stored or {}
        # A resumed run keeps these: sums round differently with other threads or precision.
        cfg.threads = cfg.get("threads") or self.stored.get("threads") or torch.get_num_threads()
        self.amp = cfg.get("amp", False)
        if self.amp == "auto":
            self.amp = self.stored.get("amp", devices.has_fast_half_precision(self.device))
        cfg.resume = False

        self.samples = samples_by_stage(cfg)
        self.prints = msgspec.to_builtins(fingerprint(cfg, self.samples))
        self.prints["training"][_PROCESSES] = str(dist.get_world_size())
        then = self.stored.get("fingerprint", self.prints)
        if found := changes(then["training"], self.prints["training"]):
            named = "; ".join(found[:_CHANGES_NAMED]) + "; …" * (len(found) > _CHANGES_NAMED)
            raise UserError(
                f"The run in {self.folder} cannot go on, since {named}. {run_folder.NEW_RUN} Its "
                f"own settings are in {self.folder / run_folder.CONFIG}, which `train` takes too."
            )

    def _take_over(self, record: dict[str, Any]) -> dict[str, Any]:
        """Use the config of a run of format version 1, and give its record today's form."""
        config = read_stored(self.folder / run_folder.CONFIG)
        if "fingerprint" not in record:
            then = released.at_new_place(config, self.cfg)
            if not released.has_its_data(then, record):
                raise UserError(
                    f"The data has changed since the run in {self.folder} began. "
                    + run_folder.NEW_RUN
                )
            prints = msgspec.to_builtins(fingerprint(then))
            prints["training"][_PROCESSES] = record["settings"]["the number of processes"]
            record = {**record, "fingerprint": prints, "amp": config.get("amp")}
        self.cfg = released.going_on_with(config, self.cfg, self.folder)
        self.say(f"The run goes on with the config and the splits in {self.folder}.")
        return record

    @property
    def _name(self) -> str:
        """What ties this run's checkpoints to its folder."""
        return self.stored.get("run") or digest(self.prints["training"])

    def _write_record(self, is_scored: bool) -> None:
        """Until the score is written, the record vouches for none."""
        if not dist.is_main_process():
            return
        training = self.stored.get("fingerprint", self.prints)["training"]
        scored = self.prints if is_scored else {"detecting": {}, "scoring": {}}
        modules = [*custom_modules(self.cfg), *code.defining_modules(self.cfg.to_dict())]
        record = {
            "format_version": run_folder.FORMAT_VERSION,
            "run": self._name,
            "threads": self.cfg.threads,
            "amp": bool(self.amp),
            "device": devices.describe(self.device),
            "code_folders": code.folders_of(name for name in modules if name != "mmdet_diou"),
            "fingerprint": {**scored, "training": training},
            **({"data": self.stored["data"]} if released.is_released(self.stored) else {}),
        }
        write_json(self.folder / run_folder.RECORD, record)
        write_config(self.cfg, self.folder)

    def _read_own(self, path: str | Path) -> Checkpoint:
        checkpoint = read_checkpoint(path)
        if checkpoint["meta"].get("run", self._name) != self._name:
            raise UserError(f"{path} is the checkpoint of another run. Move it out of the folder.")
        return checkpoint

    def _scoring(self, seen: set[str]) -> Scoring:
        train_split = held_out.split_name(self.cfg, "train")
        return Scoring.of(self.cfg, self.samples["test"], seen, train_split)

    def score_again(self, last: Path | None) -> dict[str, Any]:
        """A finished run's score, which is made anew if what it rests on has changed."""
        metrics = run_folder.read_metrics(self.folder)
        then = self.stored.get("fingerprint")
        if then is None:
            raise UserError(f"{self.folder / run_folder.RECORD} is missing. {run_folder.NEW_RUN}")
        found = [
            c for part in ("detecting", "scoring") for c in changes(then[part], self.prints[part])
        ]
        if not (self.folder / run_folder.DETECTIONS).exists():
            found.append(f"{run_folder.DETECTIONS} is gone")
        if not found:
            return metrics if dist.is_main_process() else {}
        why = found[0] if then["scoring"] else "its scoring was cut short"
        if last is None:
            raise UserError(f"{self.folder} has no checkpoint to score again, and {why}.")
        self.say(f"The run is finished, and is scored again, since {why}.")
        self.say(f"Device: {devices.describe(self.device)}")
        checkpoint = self._read_own(last)
        scoring = self._scoring(held_out.seen_by(checkpoint["meta"], self.cfg) or set())
        self._write_record(is_scored=False)
        evaluator = score_weights(
            self.cfg, checkpoint, scoring, self.folder, self.device, self.on_progress
        )
        metrics = scoring.save(
            self.cfg, evaluator, self.folder, checkpoint["meta"].get("notes", ())
        )
        self._write_record(is_scored=True)
        return metrics

    def train(self, resume_from: str | Path | None, is_own: bool) -> dict[str, Any]:
        seen = held_out.seen_in_a_run(self.cfg, self.samples)
        meta: Mapping[str, Any] = {}
        if resume_from:
            meta = (self._read_own if is_own else read_checkpoint)(resume_from)["meta"]
            if "iter" not in meta:
                raise UserError(f"{resume_from} holds weights alone. Start from it with load_from.")
            seen |= held_out.seen_by(meta, self.cfg if is_own else None) or set()
        scoring, notes = self._scoring(seen), list(meta.get("notes", ()))

        def keep_and_say(note: str) -> None:
            notes.append(note)
            self.say(note)

        cfg = self.cfg.copy()
        said = [*settle_batch(cfg, dist.get_world_size()), *scoring.notes, *limits.notes(cfg)]
        start = resume_from or cfg.get("load_from")
        cfg.update(amp=self.amp, resume=bool(resume_from))
        cfg.load_from = start and run_folder.find_checkpoint(start)
        self._write_record(is_scored=False)
        with open_runner(cfg, self.folder, self.device) as runner:
            if start and not resume_from:
                notes = filling_notes(runner.bare_model, read_checkpoint(start), start)
            precision = "mixed precision" if runner.mixes_precision else "float32"
            setup = f"Device: {devices.describe(self.device)}, {precision}"
            for note in (setup, f"Box loss: {describe_box_loss(cfg)}", *said, *notes):
                self.say(note)
                runner.logger.info(note)
            for note in cfg.get("data_notes", ()):
                runner.logger.info(note)
            # These are built now, so that a mistake in them costs no training.
            own_metric(runner.test_evaluator).left_out = scoring.left_out
            if runner.val_loop is not None:
                own_metric(runner.val_evaluator).left_out = scoring.left_out
            stamp = {"run": self._name, "seen_images": held_out.packed(seen), "notes": notes}
            validated = held_out.content_of(self.samples.get("val", ()))
            stamp["validation_images"] = held_out.packed(validated)
            for hook in (WatchHook(self.on_progress), ValidateOnResumeHook(), StampHook(stamp)):
                runner.register_hook(hook)
            runner.on_note = keep_and_say
            runner.train()
            metrics = scoring.save(cfg, _final_evaluator(runner), self.folder, notes)
        self._write_record(is_scored=True)
        return metrics


def _final_evaluator(runner: Runner) -> Evaluator:
    """The evaluator that holds the last weights' scores on the reported split."""
    cfg, loop = runner.cfg, runner.train_loop
    same = all(cfg.get(f"val_{key}") == cfg[f"test_{key}"] for key in ("dataloader", "evaluator"))
    same = same and cfg.val_cfg.get("fp16") == cfg.test_cfg.get("fp16")
    if same and runner.message_hub.get_info("validated_at") == loop.iter:
        return runner.val_evaluator
    # Not `runner.test()`, at whose start an EMAHook would forget its averaged weights.
    runner.test_loop.run()
    return runner.test_evaluator
