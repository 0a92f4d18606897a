"""From a config's name, ``--data`` and ``--cfg-options`` to the whole config of one run."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdet_diou import formulas
from mmdet_diou.config import binding, length, loaders
from mmdet_diou.config.load import load_config
from mmdet_diou.config.nested import at, parts
from mmdet_diou.config.run_config import RunConfig
from mmdet_diou.config.stage_data import stage_samples
from mmdet_diou.errors import UserError


def _add_safeguards(cfg: RunConfig) -> None:
    """Give any config, a stock one too, what the shipped ones have for a run that loses nothing."""
    if cfg.user_keys == cfg.option_keys:  # a packaged config, perhaps one of mmdet's
        cfg.setdefault("custom_imports", {"imports": ["mmdet_diou"]})
    hooks = cfg.setdefault("default_hooks", {})
    checkpoint = hooks.setdefault("checkpoint", {"type": "CheckpointHook", "interval": 1})
    if checkpoint and checkpoint.get("type", "CheckpointHook") == "CheckpointHook":
        cfg.default_hooks.checkpoint.type = "mmdet_diou.CheckpointHook"
    repeatable = {"type": "mmdet_diou.RepeatableEpochsHook"}
    if repeatable not in (custom := list(cfg.get("custom_hooks") or [])):
        cfg.custom_hooks = [*custom, repeatable]
    for stage in loaders.dataset_configs(cfg):
        # Workers that outlive an epoch carry random state that no checkpoint holds.
        cfg[f"{stage}_dataloader"].pop("persistent_workers", None)
    if (cfg.get("randomness") or {}).get("seed") is None:
        cfg.randomness = {**(cfg.get("randomness") or {}), "seed": 0}
    binding.add_own_metric(cfg)


def _use_torchs_sync_bn(cfg: RunConfig) -> list[str]:
    """mmcv's cannot be built in a single process, nor run without its compiled ops."""
    layers = [part for part in parts(cfg.model) if part.get("type") == "MMSyncBN"]
    for layer in layers:
        layer.type = "SyncBN"
        layer.pop("stats_mode", None)
    return ["torch's SyncBN takes the place of MMSyncBN."] * bool(layers)


def _refuse_other_inputs(cfg: RunConfig) -> None:
    """``--data`` gives images, boxes and masks, and some detectors need more."""
    for step in parts([cfg.get(f"{stage}_dataloader") for stage in loaders.STAGES]):
        if step.get("type") == "LoadProposals":
            needed, cure = "proposals from a file", "Use Faster R-CNN, which makes its own"
        elif step.get("with_seg") or step.get("type") == "LoadPanopticAnnotations":
            needed, cure = "semantic segmentation maps", "Use a detector with no semantic head"
        else:
            continue
        raise UserError(
            f"This config loads {needed}, which --data does not give. {cure}, or leave --data out "
            "and name the data in the config."
        )


def _fit_warm_up(cfg: RunConfig) -> list[str]:
    """An inherited warm-up was counted for COCO, and may be longer than a run on other data."""
    epochs, loader = at(cfg, "train_cfg.max_epochs"), cfg.get("train_dataloader")
    if cfg.presets or cfg.set_by_user("param_scheduler") or not loader or type(epochs) is not int:
        return []
    repeats = math.prod(part["times"] for part in parts(loader) if "times" in part)
    batches = math.ceil(
        len(stage_samples(cfg, "train")) * repeats / (loader.get("batch_size") or 1)
    )
    return length.fit_warm_up(cfg, max(batches, 1), was_rescaled=bool(cfg.reading_notes))


def resolve(
    source: str | Path,
    data: Path | None = None,
    options: Mapping[str, Any] | None = None,
    tuning: bool = False,
    trained: dict[str, Any] | None = None,
) -> RunConfig:
    """The whole config of a run, its data checked. See :func:`binding.bind`.

    ``cfg.data_notes`` holds what the user should be told about the data.
    """
    cfg = load_config(source, options)
    for part in parts(cfg.model):
        formulas.embed(part)  # so that the run's config needs no module of the user's
    asked = {key: at(cfg, key) for key in sorted(cfg.option_keys)}
    if data is not None:
        _refuse_other_inputs(cfg)
        binding.point_at(cfg, Path(data))
        # What `options` say outright of the data sets and metrics wins over what was found.
        cfg.merge_from_dict(
            {k: v for k, v in asked.items() if "_dataloader." in k or "_evaluator." in k}
        )
    notes = binding.bind(cfg, tuning, trained)
    for key, count in asked.items():
        if key.endswith(".num_classes") and at(cfg, key) != count:
            raise UserError(
                f"--cfg-options sets {key}={count}, but there are {at(cfg, key)} classes. To learn "
                'only some, name them: --cfg-options "classes=[cat,dog]".'
            )
    notes += _use_torchs_sync_bn(cfg)
    if trained is None:
        notes += cfg.reading_notes
        if data is not None or loaders.own_sources(cfg, ("train",)):
            notes += _fit_warm_up(cfg)
    cfg.data_notes = notes
    _add_safeguards(cfg)
    return cfg
