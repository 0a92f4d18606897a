"""Let mmcv's ``batched_nms``, which every mmdet head calls, use an NMS from ``TASK_UTILS``.

mmcv knows no registry, keeps classes apart by shifting coordinates (wrong below zero and in half
precision), and discards the boxes that an op returns. A registered NMS is called instead as
``nms(boxes, scores, labels)`` and returns what ``batched_nms`` does. mmcv's own types pass through.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from mmengine.registry import TASK_UTILS
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_diou import formulas
from mmdet_diou.errors import UserError

_MOVED = "_mmdet_diou_moved_boxes"


def _build(options: tuple[tuple[str, Any], ...]) -> Callable[..., tuple[Tensor, Tensor]]:
    config = dict(options)
    name = config["type"]
    with TASK_UTILS.switch_scope_and_registry(config.get("_scope_")) as registry:
        if isinstance(name, str) and registry.get(name) is None:
            raise UserError(
                f"Unknown NMS type {name!r}. DIoU-NMS is 'mmdet_diou.DIoUNMS' and plain NMS is "
                "'mmdet_diou.NMS'; mmcv's own are 'nms' and 'soft_nms'."
            )
        return registry.build(config)


# Heads pass the config anew for each image, and building takes longer than a small NMS.
_build_once = functools.lru_cache(maxsize=64)(_build)


def _component(config: dict[str, Any]) -> Callable[..., tuple[Tensor, Tensor]]:
    # A user's formula is stored in a config as a dict, which could not be a key of the cache.
    if isinstance(config.get("kind"), dict) and (formula := formulas.of_config(config)):
        config = {**config, "kind": formula}
    options = tuple(config.items())
    try:
        hash(options)
    except TypeError:
        return _build(options)
    return _build_once(options)


def _select_moved_boxes(select: Callable[..., InstanceData]) -> Callable[..., InstanceData]:
    """Make ``results[keep]`` hold the boxes as the NMS that returned ``keep`` moved them.

    Dense heads, the RPN and their copies in other projects take only the scores from the NMS's
    output, and select the boxes from its input. Overwriting that input would reach them too, but
    would corrupt it for every other caller.
    """

    @functools.wraps(select)
    def __getitem__(results: InstanceData, item: Any) -> InstanceData:
        selected = select(results, item)
        if hasattr(item, _MOVED):
            given, moved = getattr(item, _MOVED)
            boxes = results.get("bboxes")
            if boxes is given:
                selected.bboxes = moved.to(given.dtype).contiguous()
            elif getattr(boxes, "tensor", None) is given:
                selected.bboxes = type(boxes)(moved)
        return selected

    return __getitem__


def repair(module: ModuleType) -> None:
    stock = module.batched_nms

    def is_registered(nms_type: Any) -> bool:
        if isinstance(nms_type, str):
            # mmcv evaluates the name in its own module.
            return nms_type.partition(".")[0] not in vars(module)
        return inspect.isclass(nms_type)

    @functools.wraps(stock)
    def batched_nms(
        boxes: Tensor,
        scores: Tensor,
        idxs: Tensor | None,
        nms_cfg: dict[str, Any] | None,
        class_agnostic: bool = False,
    ) -> tuple[Tensor, Tensor]:
        if nms_cfg is None or not is_registered(nms_type := nms_cfg.get("type")):
            return stock(boxes, scores, idxs, nms_cfg, class_agnostic)
        # A ConfigDict's own `items` is slow, since it looks for lazy imports in every value.
        config = dict(dict.items(nms_cfg), type=nms_type)
        config.pop("split_thr", None)
        labels = None if config.pop("class_agnostic", class_agnostic) else idxs
        nms = _component(config)
        detections, keep = nms(boxes, scores, labels)
        if getattr(nms, "moves_boxes", True):
            setattr(keep, _MOVED, (boxes, detections[:, :-1]))
        return detections, keep

    InstanceData.__getitem__ = _select_moved_boxes(InstanceData.__getitem__)
    # Modules that are loaded already have imported the function by name.
    for loaded in list(sys.modules.values()):
        if isinstance(loaded, ModuleType) and vars(loaded).get("batched_nms") is stock:
            vars(loaded)["batched_nms"] = batched_nms
