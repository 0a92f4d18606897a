"""Keep an inherited schedule in step with the length of the run.

MMDetection's configs count in epochs and steps. Cut RTMDet from 300 epochs to 30 and, left alone,
its rate would never fall, its last stage never come, and on a small data set its warm-up never end.
"""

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
    if isinstance(cfg.get("param_scheduler"), list):
        phases = cfg.param_scheduler
        cfg.param_scheduler = [p for p in phases if p.get("begin", 0) < p.get("end", float("inf"))]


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
    for place, name in (
        ("train_cfg", "val_begin"),
        ("model.train_cfg", "initial_epoch"),
        *((hook, name) for hook in hooks for name in ("switch_epoch", "num_last_epochs")),
    ):
        if is_free(f"{place}.{name}") and (part := at(cfg, place))[name] > (name == "val_begin"):
            counts_from_the_end = name == "num_last_epochs"
            part[name] = (
                new - scaled(old - part[name]) if counts_from_the_end else scaled(part[name])
            )
    if cfg.to_dict() == unscaled:
        return []
    return [f"The schedule was written for {unit} = {old}, and is rescaled to {new}."]


def shorten_warm_up(cfg: Any, steps: int) -> list[str]:
    """Cut a warm-up that is counted in steps down to its share of a run of ``steps``."""
    longest = max(_SHORTEST_WARM_UP, round(_LONGEST_WARM_UP * steps))
    for each in _schedulers(cfg):
        warms_up = each["type"] == "LinearLR" and not each.get("by_epoch", True)
        if warms_up and not each.get("begin") and longest < (end := each.get("end", 0)):
            each["end"] = longest
            for later in _schedulers(cfg):
                if later.get("begin") == end and not later.get("by_epoch", True):
                    later["begin"] = longest
            return [f"The run has {steps} steps, so its warm-up takes {longest}, not {end}."]
    return []
