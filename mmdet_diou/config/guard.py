"""Hold any Runner, mmengine's own too, to the family records.

Our commands have seen to all this when they read the config. Under a plain Runner, a loss on boxes
that is fed deltas would train without a word to a few AP, and Faster R-CNN would pass over
``test_cfg.nms``.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

import wrapt
from mmengine.config import ConfigDict

from mmdet_diou.config import families, heads, places
from mmdet_diou.config.families import HEADS, LOSS_KEYS, ROI_HEADS, Family
from mmdet_diou.config.nested import at
from mmdet_diou.errors import UserError


def _family(head: Any, roi_head: Any = None) -> Family | None:
    name, speaks = families.listed_ancestor(type(head), HEADS)
    if name is None or not speaks:
        return None
    caller, _ = families.listed_ancestor(type(roi_head), ROI_HEADS)
    return replace(HEADS[name].as_set(vars(head)), **ROI_HEADS.get(caller or "", {}))


def check_box_losses(model: Any) -> None:
    """Refuse a built model in which a loss that says what it takes is fed something else."""
    modules = dict(model.named_modules())
    for name, head in modules.items():
        declaring = {
            key: loss
            for key, loss in head.named_children()
            if key.startswith(LOSS_KEYS) and hasattr(loss, "takes_boxes")
        }
        family = declaring and _family(head, modules.get(name.partition(".bbox_head")[0]))
        if not family:
            continue
        kind, place = type(head).__name__, f"model.{name.removeprefix('module.')}"
        for key, loss in declaring.items():
            if key in family.keys:
                decoded = getattr(head, "reg_decoded_bbox", None)
                fault = families.misfit(family, kind, place, decoded, heads.loss_of(loss))
            else:
                fault = families.misplaced(family, kind, place, key) if loss.takes_boxes else None
            if fault:
                raise UserError(fault)


def _train(train: Callable[[], Any], runner: Any, args: tuple, kwargs: dict) -> Any:
    check_box_losses(runner.model)
    return train(*args, **kwargs)


def _build_model(build: Callable[[Any], Any], runner: Any, args: tuple, kwargs: dict) -> Any:
    model = args[0] if args else kwargs["model"]
    if not isinstance(model, dict) or "mmdet_diou." not in repr(model):
        return build(model)
    model = ConfigDict(copy.deepcopy(model))
    places.move_to_their_places(model)
    key = f"{heads.test_place(model)}.nms"
    has_our_nms = str(at(model, f"{key}.type")).startswith("mmdet_diou.")
    built = build(model)
    if has_our_nms and (stages := heads.final_places(model)):
        head = built.get_submodule(stages[-1])
        if (family := _family(head)) and "nms" not in family.test_keys:
            raise UserError(f"{type(head).__name__} has no NMS to choose: remove model.{key}.")
    return built


def repair(runner: ModuleType) -> None:
    wrapt.wrap_function_wrapper(runner, "Runner.build_model", _build_model)
    wrapt.wrap_function_wrapper(runner, "Runner.train", _train)
