"""Train a resolved config into a folder, or score a checkpoint."""

import json
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from mmengine import dist
from mmengine.config import Config
from mmengine.evaluator import Evaluator
from mmengine.registry import DefaultScope
from mmengine.runner import EpochBasedTrainLoop

from mmdet_diou.annotations import Detections, write_coco_results
from mmdet_diou.config.binding import dataset_configs, reported_truth
from mmdet_diou.config.check import check_components
from mmdet_diou.config.edit import describe_box_loss
from mmdet_diou.config.fingerprint import data_fingerprint
from mmdet_diou.config.nested import walk
from mmdet_diou.datasets.metrics import as_detections, as_rows, own_metric
from mmdet_diou.engine import inference, run_folder
from mmdet_diou.engine.hooks.watch import OnProgress, ValidateOnResumeHook, WatchHook
from mmdet_diou.engine.runner import Runner, join_process_group, open_runner, using_threads
from mmdet_diou.errors import Diverged, UserError
from mmdet_diou.files import write_json, write_text

__all__ = ["Diverged", "detect", "test", "train"]

# A run may go on with other values of these, since they do not decide what it learns.
_FREE_KEYS = frozenset(
    {"work_dir", "resume", "load_from", "launcher", "threads", "data_notes", "data_root"}
    | {"default_hooks", "log_level", "log_processor", "visualizer", "num_workers", "val_interval"}
)


def _record(cfg: Config) -> dict[str, Any]:
    settings = {
        key: repr(value)
        for key, value in walk(cfg.to_dict())
        if not isinstance(value, dict | list) and _FREE_KEYS.isdisjoint(key.split("."))
    }
    settings["the number of processes"] = repr(dist.get_world_size())
    return {"threads": cfg.threads, "data": data_fingerprint(cfg), "settings": settings}


def _keep_total_batch_size(cfg: Config) -> None:
    """Share the recipe's batch among the processes, and accumulate what they cannot hold."""
    total, processes = cfg.get("total_batch_size"), dist.get_world_size()
    if not total or cfg.get("auto_scale_lr", {}).get("enable"):
        return
    loader = cfg.train_dataloader
    loader.batch_size = min(loader.batch_size, max(1, total // processes))
    if total % (loader.batch_size * processes):
        raise UserError(
            f"total_batch_size = {total} is no multiple of {processes} × the loader's batch_size "
            f"= {loader.batch_size}. Change either, or use --auto-scale-lr."
        )
    cfg.optim_wrapper.accumulative_counts = total // (loader.batch_size * processes)


def _save_results(cfg: Config, evaluator: Evaluator, folder: Path) -> dict[str, Any]:
    """Write the detections, then the scores, whose presence marks the run as finished."""
    metric = own_metric(evaluator)
    if metric.truth is None or metric.detections is None:  # not rank 0
        return {}
    write_coco_results(folder / run_folder.DETECTIONS, metric.detections, metric.truth)
    datasets = dataset_configs(cfg)
    metrics = dict(metric.scores)
    for stage in ("train", "test") if cfg.get("train_cfg") else ("test",):
        metrics[f"{stage}_split"] = datasets[stage].get("split") or datasets[stage].get("ann_file")
    write_json(folder / run_folder.METRICS, metrics)
    return metrics


def _final_evaluator(runner: Runner) -> Evaluator:
    """The evaluator that holds the last weights' scores on the reported split."""
    cfg, loop = runner.cfg, runner.train_loop
    same = all(cfg.get(f"val_{key}") == cfg[f"test_{key}"] for key in ("dataloader", "evaluator"))
    if (
        same
        and isinstance(loop, EpochBasedTrainLoop)
        and loop.val_begin <= loop.epoch == loop.max_epochs
    ):
        return runner.val_evaluator
    runner.test()
    return runner.test_evaluator


def train(
    cfg: Config, work_dir: Path, resume: bool = False, on_progress: OnProgress | None = None
) -> dict[str, Any]:
    """Train what :func:`engine.config.resolve` gave, and return its ``metrics.json`` (on rank 0).

    With ``resume``, go on from the folder's last checkpoint, or from ``cfg.load_from`` if
    ``cfg.resume`` is set; a run that has none starts, and one that is finished returns at once.

    Raises:
        Diverged: If the loss or a weight stops being finite.
    """
    cfg, folder = cfg.copy(), Path(work_dir)
    if not cfg.get("test_dataloader"):
        raise UserError("The config has no test_dataloader, so the run could not be scored.")
    check_components(cfg)
    join_process_group(cfg)
    _keep_total_batch_size(cfg)
    resume_from = cfg.get("load_from") if cfg.get("resume") else None
    resume = resume or bool(cfg.get("resume"))
    # Sums round differently on another number of threads.
    stored = (run_folder.read_record(folder) if resume else None) or {}
    cfg.threads = cfg.get("threads") or stored.get("threads") or torch.get_num_threads()
    cfg.update(work_dir=str(folder), resume=False)

    main = dist.is_main_process()
    with run_folder.claimed(folder, _record(cfg), resume) if main else nullcontext():
        dist.barrier()
        if (folder / run_folder.METRICS).exists() and not resume_from:
            return json.loads((folder / run_folder.METRICS).read_bytes()) if main else {}
        if main:
            write_text(folder / run_folder.CONFIG, _portable(cfg).pretty_text)
        if resume_from := resume_from or run_folder.last_checkpoint(folder):
            cfg.update(resume=True, load_from=run_folder.find_checkpoint(resume_from))
        elif cfg.get("load_from"):
            cfg.load_from = run_folder.find_checkpoint(cfg.load_from)
        with open_runner(cfg) as runner:
            for note in (f"Box loss: {describe_box_loss(cfg)}", *cfg.get("data_notes", ())):
                runner.logger.info(note)
            runner.test_loop  # noqa: B018  (built now, so that a mistake in it costs no training)
            runner.register_hook(WatchHook(on_progress))
            runner.register_hook(ValidateOnResumeHook())
            runner.train()
            return _save_results(cfg, _final_evaluator(runner), folder)


def _portable(cfg: Config) -> Config:
    """``cfg`` without what ties it to this folder and these processes."""
    cfg = cfg.copy()
    for key in ("work_dir", "launcher", "data_notes"):
        cfg.pop(key, None)
    return cfg


def test(
    cfg: Config,
    checkpoint: Mapping[str, Any],
    work_dir: Path,
    on_progress: OnProgress | None = None,
) -> dict[str, Any]:
    """Score what :func:`inference.read_checkpoint` gave, and save its detections."""
    cfg, folder = cfg.copy(), Path(work_dir)
    join_process_group(cfg)
    for key in ("train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler", "load_from"):
        cfg[key] = None
    cfg.update(work_dir=str(folder), resume=False)
    with open_runner(cfg) as runner:
        model: Any = getattr(runner.model, "module", runner.model)
        inference.load_weights(model, checkpoint, "The checkpoint")
        if dist.is_main_process():
            write_text(folder / run_folder.CONFIG, _portable(cfg).pretty_text)
        runner.register_hook(WatchHook(on_progress))
        runner.test()
        return _save_results(cfg, runner.test_evaluator, folder)


def detect(
    cfg: Config, work_dir: Path, nms_variants: Mapping[str, Mapping[str, Any]]
) -> dict[str, Detections]:
    """The last checkpoint's detections on the reported split, under each named ``nms`` config."""
    model = inference.load_model(cfg, work_dir)
    rows: dict[str, dict[Any, Any]] = {name: {} for name in nms_variants}
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")), using_threads(cfg):
        # Without a sampler, which would share the images out among the ranks.
        loader = Runner.build_dataloader({**cfg.test_dataloader, "sampler": None})
        for batch in loader:
            image_ids = [sample.img_id for sample in batch["data_samples"]]
            for name, found in inference.predict_variants(model, batch, nms_variants).items():
                rows[name].update(zip(image_ids, map(as_rows, found), strict=True))
    truth = reported_truth(cfg)
    return {name: as_detections(by_image, truth.image_ids) for name, by_image in rows.items()}
