"""A study's file and the user's options become a plan, and the config of each run."""

import copy
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmdet_diou.annotations.forms import Annotations
from mmdet_diou.config import catalog, edit
from mmdet_diou.config.binding import reported_truth
from mmdet_diou.config.check import check_components
from mmdet_diou.config.edit import box_loss, set_box_loss
from mmdet_diou.config.fingerprint import data_fingerprint
from mmdet_diou.config.load import load_config
from mmdet_diou.config.resolve import resolve
from mmdet_diou.errors import UserError
from mmdet_diou.files import work_dirs
from mmdet_diou.study import choices
from mmdet_diou.study.definition import Definition, read_definition
from mmdet_diou.study.folder import StudyFolder
from mmdet_diou.study.plan import PLAIN_NMS, Loss, Nms, Plan, Run, Setup
from mmdet_diou.study.sweeps import with_best_weights

# Around YOLOv3's and SSD's 0.45, these are the thresholds of the DIoU paper's Figure 9.
NMS_SWEEP_OFFSETS = (-0.02, -0.01, 0.0, 0.01, 0.02, 0.03)
_MOST_DEFAULT_THREADS = 8


@dataclass(frozen=True)
class Request:
    """What ``mmdet-diou ablate`` was asked for. ``None`` leaves the choice to the study's file."""

    study: str | Path
    data: Path | None = None
    work_dir: Path | None = None
    losses: Sequence[str] | None = None
    weights: Mapping[str, float] = field(default_factory=dict)
    seeds: int | None = None
    nms: Sequence[str] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    sweep_weights: Sequence[str] = ()
    sweep_seeds: int = 1
    sweep_only: bool = False
    sweep_nms: bool = False
    threads: int | None = None
    processes: int = 1
    cores: int = 1  # that the runs share


@dataclass(frozen=True)
class Design:
    request: Request
    folder: StudyFolder
    plan: Plan
    truth: Annotations
    cfg: Any
    tuning_cfg: Any | None

    def config_of(self, run: Run) -> Any:
        return _config_with(self.tuning_cfg if run.tuning else self.cfg, run.loss.config, run.seed)

    def listing(self) -> list[dict[str, Any]]:
        """Each run, and whether it is done. A weight that a sweep has yet to choose is ``None``."""
        folder, plan = self.folder, self.plan
        sweeping = any(folder.missing(run, plan.variants(run)) for run in plan.weight_sweep)
        if not sweeping:
            plan = with_best_weights(folder, plan)
        return [
            {
                "loss": run.loss.name,
                "weight": run.loss.weight if (known := run.tuning or not sweeping) else None,
                "seed": run.seed,
                "tuning": run.tuning,
                "nms": list(dict.fromkeys(nms.name for nms in plan.variants(run))),
                "done": known and not folder.missing(run, plan.variants(run)),
            }
            for run in (*plan.weight_sweep, *([] if self.request.sweep_only else plan.runs()))
        ]


def design_study(request: Request) -> Design:
    """Checks the request and the data, and writes nothing."""
    path, definition = read_definition(request.study)
    catalog.allow_imports_beside(path)
    definition.weights = {**definition.weights, **request.weights}
    data = request.data.resolve() if request.data else None
    name = path.stem
    folder = StudyFolder(
        request.work_dir or work_dirs(data) / (f"{name}_{data.name}" if data else name)
    )
    earlier = folder.read_plan() if folder.exists() else None

    options = _options(definition, request)
    cfg = resolve(definition.base, data, options)
    losses = choices.choose_losses(
        definition.losses if request.losses is None else request.losses, definition, cfg
    )
    seeds = list(range(request.seeds or definition.seeds))
    # Runs side by side use cores better than threads do, so threads get only those left over.
    spare = min(max(1, request.cores // (len(losses) * len(seeds))), _MOST_DEFAULT_THREADS)
    cfg.threads = request.threads or (earlier.threads if earlier else cfg.get("threads") or spare)
    tuning_cfg = None
    if request.sweep_weights:
        tuning_cfg = resolve(definition.base, data, options, tuning=True)
        tuning_cfg.threads = cfg.threads
    elif request.sweep_only:
        raise UserError("--sweep-only needs weights to try, such as `--sweep-weights x0.3,x1,x3`.")

    names = [loss.name for loss in losses]
    for typed in request.weights:
        if choices.loss_name(typed, definition) not in names:
            raise UserError(f"--weights names {typed!r}, which is not among the study's losses.")
    wanted = {choices.loss_name(name, definition) for name in definition.nms_losses}
    nms_names = definition.nms if request.nms is None else request.nms
    plain, *variants = choices.choose_nms(
        [PLAIN_NMS, *(name for name in nms_names if name != PLAIN_NMS)], definition, cfg
    )
    _check_own_components(cfg, definition, losses, variants)
    truth = reported_truth(cfg)
    if truth.ignored.all():
        raise UserError(f"The reported split, {truth.split}, has no object to find. Label it.")
    sweeps_nms = request.sweep_nms or bool(earlier and earlier.nms_sweep)
    is_as_shipped = not (request.options or request.weights or request.sweep_weights)
    plan = Plan(
        name=name,
        base=definition.base,
        data=str(data) if data else None,
        data_notes=list(cfg.data_notes),
        setup=_setup(cfg, data),
        tuning_setup=_setup(tuning_cfg, data) if tuning_cfg else None,
        threads=cfg.threads,
        processes=request.processes,
        losses=losses,
        seeds=seeds,
        plain_nms=plain,
        nms=variants,
        # Variants that were asked for by name get their rows even when CIoU is not run.
        nms_losses=[name for name in names if name in wanted] or names[-1:] * bool(request.nms),
        nms_sweep=_nms_sweep(definition, cfg) if sweeps_nms else [],
        weight_sweep=[
            Run(loss.weighted(weight), seed, tuning=True)
            for seed in range(request.sweep_seeds)
            for loss in losses
            for weight in choices.swept_weights(loss, request.sweep_weights)
        ],
        metrics=list(dict.fromkeys(definition.metrics or ["iou"])),
        published=[
            table
            for table in definition.published
            if is_as_shipped and table.reported_images == len(truth.image_ids)
        ],
    )
    folder.check_same_setup(plan)
    return Design(request, folder, plan, truth, cfg, tuning_cfg)


def _options(definition: Definition, request: Request) -> dict[str, Any]:
    scoring = {
        f"{evaluator}.{key}": value
        for evaluator in ("val_evaluator", "test_evaluator")
        for key, value in (("protocol", definition.protocol), ("plus_one", definition.plus_one))
        if value is not None
    }
    options = {**scoring, **_test_size_options(definition), **definition.options, **request.options}
    for key in options:
        # The study would overwrite these without a word.
        if "bbox_head.loss_bbox" in key:
            raise UserError(f"A study sets {key} itself. Use --losses and --weights.")
        if key in ("randomness.seed", "threads"):
            cure = "--threads" if key == "threads" else "--seeds"
            raise UserError(f"A study sets {key} itself. Use {cure}.")
    return options


def _test_size_options(definition: Definition) -> dict[str, Any]:
    if definition.test_size is None:
        return {}
    cfg = load_config(definition.base)
    options = {
        f"{loader}.dataset.pipeline.{index}.scale": definition.test_size
        for loader in ("val_dataloader", "test_dataloader")
        for index, step in enumerate(cfg[loader].dataset.get("pipeline", []))
        if step["type"] == "Resize"
    }
    if not options:
        raise UserError(f"test_size needs a Resize step in the test pipeline of {definition.base}.")
    return options


def _check_own_components(
    cfg: Any, definition: Definition, losses: list[Loss], variants: list[Nms]
) -> None:
    """A typo is to stop the study now, not hours in. Shipped names spare this import of mmdet."""
    for loss in losses:
        for module in loss.modules:
            importlib.import_module(module)
        with_loss = _config_with(cfg, loss.config, 0)
        if loss.name in definition.own_losses or loss.name not in choices.LOSS_TYPES:
            check_components(with_loss)
    for nms in variants:
        if nms.name in definition.own_nms:
            with_nms = copy.deepcopy(cfg)
            edit.test_settings(with_nms)["nms"] = nms.config
            check_components(with_nms)


def _config_with(cfg: Any, loss: Mapping[str, Any], seed: int) -> Any:
    cfg = copy.deepcopy(cfg)
    set_box_loss(cfg, loss)
    cfg.randomness.seed = seed
    return cfg


def _setup(cfg: Any, data: Path | None) -> Setup:
    shared = copy.deepcopy(cfg)
    box_loss(shared).clear()
    shared.randomness.seed = 0
    shared.pop("data_notes")
    # The fingerprint says what the data is, so its folder may move.
    text = shared.pretty_text.replace(repr(str(data)), "'DIR'") if data else shared.pretty_text
    return Setup(text, data_fingerprint(cfg))


def _nms_sweep(definition: Definition, cfg: Any) -> list[Nms]:
    return [
        Nms(nms.name, {**nms.config, "iou_threshold": threshold})
        for nms in choices.choose_nms([PLAIN_NMS, "diou"], definition, cfg)
        for offset in NMS_SWEEP_OFFSETS
        if 0 < (threshold := round(nms.config["iou_threshold"] + offset, 6)) < 1
    ]
