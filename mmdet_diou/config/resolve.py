"""From a config's name, ``--data`` and ``--cfg-options`` to the whole config of one run."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from mmdet_diou.config import binding, length
from mmdet_diou.config.load import load_config
from mmdet_diou.config.nested import at, parts
from mmdet_diou.config.run_config import RunConfig


def _has_fast_bfloat16() -> bool:
    return torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported()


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
    for stage in binding.dataset_configs(cfg):
        # Workers that outlive an epoch carry random state that no checkpoint holds.
        cfg[f"{stage}_dataloader"].pop("persistent_workers", None)
    if (cfg.get("randomness") or {}).get("seed") is None:
        cfg.randomness = {**(cfg.get("randomness") or {}), "seed": 0}
    if cfg.get("amp") == "auto":
        cfg.amp = _has_fast_bfloat16()
    binding.add_own_metric(cfg)


def _fit_warm_up(cfg: RunConfig) -> list[str]:
    """An inherited warm-up was counted for COCO, and may be longer than a run on other data."""
    epochs, loader = at(cfg, "train_cfg.max_epochs"), cfg.get("train_dataloader")
    source = binding.own_sources(cfg, ("train",)).get("train")
    if cfg.presets or cfg.set_by_user("param_scheduler") or not (source and type(epochs) is int):
        return []
    repeats = math.prod(part["times"] for part in parts(loader) if "times" in part)
    images = len(source.load().image_ids) * repeats
    return length.shorten_warm_up(cfg, epochs * math.ceil(images / loader.get("batch_size", 1)))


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
    # What `options` say outright wins over what is found in the data.
    explicit = {key: at(cfg, key) for key in sorted(cfg.option_keys)}
    if data is not None:
        binding.point_at(cfg, Path(data))
        cfg.merge_from_dict(
            {k: v for k, v in explicit.items() if "_dataloader." in k or "_evaluator." in k}
        )
    notes = binding.bind(cfg, tuning, trained)
    cfg.merge_from_dict(
        {k: v for k, v in explicit.items() if k.startswith("model.") or "pipeline" in k}
    )
    if trained is None:
        notes += [*cfg.reading_notes, *_fit_warm_up(cfg)]
    cfg.data_notes = notes
    _add_safeguards(cfg)
    return cfg
