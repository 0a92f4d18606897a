"""Keep an inherited schedule in step with the length of the run.

MMDetection's configs count in epochs and steps. Cut RTMDet from 300 epochs to 30 and, left alone,
its rate would never fall, its last stage never come, and on a small data set its warm-up never end.
"""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from mmdet_diou.config.nested import at, is_under

_LONGEST_WARM_UP = 0.1  # of the run
_SHORTEST_WARM_UP = 100  # steps; with fewer, the stock rates diverge


def _schedulers(cfg: Any) -> list[Any]:
    listed = cfg.get("param_scheduler") or []
    return [each for each in (listed if isinstance(listed, list) else [listed]) if "type" in each]


def _rescale_schedulers(cfg: Any, by_epoch: bool, scaled: Callable[[float], int]) -> None:
    for each in _schedulers(cfg):
        if each.get("by_epoch", True) != by_epoch or "FractionLR" in str(each["type"]):
            continue
        each.update(
            {k: scaled(each[k]) for k in ("begin", "end", "T_max", "step_size") if k in each}
        )
        if "milestones" in each:
            each["milestones"] = [scaled(milestone) for milestone in each["milestones"]]
    _drop_empty_phases(cfg)


def _drop_empty_phases(cfg: Any) -> None:
    if isinstance(phases := cfg.get("param_scheduler"), list):
        cfg.param_scheduler = [p for p in phases if p.get("begin", 0) < p.get("end", math.inf)]


def rescale(cfg: Any, before: Mapping[str, Any], kept: Collection[str]) -> list[str]:
    """Move what ``before`` timed for its own length to ``cfg``'s, but for the ``kept`` keys.

    Returns:
        What the user should be told.
    """
    unit = "max_epochs" if at(cfg, "train_cfg.max_epochs") else "max_iters"
    old, new = at(before, f"train_cfg.{unit}"), at(cfg, f"train_cfg.{unit}")
    if old == new or not all(isinstance(each, int) and each > 0 for each in (old, new)):
        return []

    def scaled(moment: float) -> int:
        return max(round(moment * new / old), 1) if moment > 0 else 0

    def is_free(key: str) -> bool:
        return at(cfg, key) is not None and not any(is_under(each, key) for each in kept)

    unscaled = cfg.to_dict()
    if is_free("param_scheduler"):
        _rescale_schedulers(cfg, unit == "max_epochs", scaled)
    if is_free("train_cfg.dynamic_intervals"):
        changes = cfg.train_cfg.dynamic_intervals
        cfg.train_cfg.dynamic_intervals = [(scaled(start), every) for start, every in changes]
    hooks = [f"custom_hooks.{index}" for index in range(len(cfg.get("custom_hooks") or ()))]
    moments = [("model.train_cfg", "initial_epoch"), *((hook, "switch_epoch") for hook in hooks)]
    if (at(cfg, "train_cfg.val_begin") or 1) > 1:  # 1 means from the start, at any length
        moments.append(("train_cfg", "val_begin"))
    for place, name in moments:
        if is_free(f"{place}.{name}"):
            at(cfg, place)[name] = scaled(at(cfg, place)[name])
    for hook in hooks:
        if is_free(f"{hook}.num_last_epochs"):
            at(cfg, hook).num_last_epochs = new - scaled(old - at(cfg, hook).num_last_epochs)
    if cfg.to_dict() == unscaled:
        return []
    return [f"The schedule was written for {unit} = {old}, and is rescaled to {new}."]


def fit_warm_up(cfg: Any, steps_per_epoch: int, was_rescaled: bool) -> list[str]:
    """Cut a warm-up in steps to its share of the run, and keep a rescaled one in epochs safe."""
    first, *later = _schedulers(cfg) or [{}]
    is_warm_up = str(first.get("type")).endswith(("LinearLR", "WarmupLR")) and "end" in first
    if not is_warm_up or first.get("begin"):
        return []
    by_epoch, old = first.get("by_epoch", True), first["end"]
    if by_epoch:
        new = max(old, math.ceil(_SHORTEST_WARM_UP / steps_per_epoch)) if was_rescaled else old
    else:
        share = round(_LONGEST_WARM_UP * steps_per_epoch * cfg.train_cfg.max_epochs)
        new = min(old, max(share, _SHORTEST_WARM_UP))
    if new == old:
        return []
    first["end"] = new
    for phase in later:
        follows = phase.get("by_epoch", True) == by_epoch and "milestones" not in phase
        if follows and old <= phase.get("begin", 0) <= max(old, new):
            phase["begin"] = new
    _drop_empty_phases(cfg)
    unit = "epochs" if by_epoch else "steps"
    return [f"An epoch has {steps_per_epoch} steps, so the warm-up takes {new} {unit}, not {old}."]
