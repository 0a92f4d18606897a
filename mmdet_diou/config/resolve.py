"""From a config's name, ``--data`` and ``--cfg-options`` to the whole config of one run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from mmdet_diou.config import binding
from mmdet_diou.config.load import RunConfig, load_config


def _has_fast_bfloat16() -> bool:
    return torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported()


def _add_safeguards(cfg: Config) -> None:
    """Give any config, a stock one too, what the shipped ones have for a run that loses nothing."""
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


def resolve(
    source: str | Path,
    data: Path | None = None,
    options: Mapping[str, Any] | None = None,
    tuning: bool = False,
    trained: dict[str, Any] | None = None,
) -> RunConfig:
    """The whole config of a run, its data checked. See :func:`datasets.binding.bind`.

    ``cfg.data_notes`` holds what the user should be told about the data.
    """
    cfg = load_config(source, options)
    # What `options` say outright wins over what is found in the data.
    explicit = {
        key: value
        for key, value in (options or {}).items()
        if key != "fit_to_data" and not key.startswith("fit_to_data.")
    }
    if data is not None:
        binding.point_at(cfg, Path(data))
        cfg.merge_from_dict(
            {k: v for k, v in explicit.items() if "_dataloader." in k or "_evaluator." in k}
        )
    cfg.data_notes = binding.bind(cfg, tuning, trained)
    cfg.merge_from_dict(
        {k: v for k, v in explicit.items() if k.startswith("model.") or "pipeline" in k}
    )
    _add_safeguards(cfg)
    return cfg
