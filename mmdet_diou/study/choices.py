"""From the names that a user types to whole ``loss_bbox`` and ``nms`` settings."""

import hashlib
import importlib.util
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmdet_diou.config import edit
from mmdet_diou.config.edit import box_loss
from mmdet_diou.config.load import load_config
from mmdet_diou.errors import UserError, suggest
from mmdet_diou.study.definition import Definition
from mmdet_diou.study.plan import PLAIN_NMS, Loss, Nms

LOSS_TYPES = {
    "mse": "mmdet_diou.MSELoss",
    "smoothl1": "mmdet_diou.SmoothL1Loss",
    "iou": "mmdet_diou.IoULoss",
    "giou": "mmdet_diou.GIoULoss",
    "diou": "mmdet_diou.DIoULoss",
    "ciou": "mmdet_diou.CIoULoss",
}

# Name: the overlap and the variant of mmdet_diou.DIoUNMS.
NMS_VARIANTS = {
    PLAIN_NMS: ("iou", "greedy"),
    "diou": ("diou", "greedy"),
    **{
        variant + suffix: (kind, variant)
        for variant in ("weighted", "score_penalty", "score_penalty_distance")
        for kind, suffix in (("iou", ""), ("diou", "_diou"))
    },
}

_DETECTOR_OF_HEAD = {
    "mmdet_diou.YOLOV3Head": "yolov3",
    "mmdet_diou.SSDHead": "ssd",
    "mmdet_diou.Shared2FCBBoxHead": "faster_rcnn",
}
_OVERLAP_LOSSES = {LOSS_TYPES[name] for name in ("iou", "giou", "diou", "ciou")}


def loss_name(typed: str, definition: Definition) -> str:
    """One of ours in any case, one of the study's own, or the registered type of any other."""
    if typed in definition.own_losses:
        return typed
    if typed.casefold() in LOSS_TYPES:
        return typed.casefold()
    if "Loss" in typed or "." in typed:
        return typed
    raise UserError(
        f"There is no loss {typed!r}. {suggest(typed, [*LOSS_TYPES, *definition.own_losses])} "
        "Any other is named by its registered type, such as mmdet.EIoULoss."
    )


def choose_losses(names: Sequence[str], definition: Definition, cfg: Any) -> list[Loss]:
    if not names:
        raise UserError("A study needs at least one loss, such as `--losses mse,ciou`.")
    names = _distinct([loss_name(name, definition) for name in names], "loss")
    weights = {loss_name(name, definition): value for name, value in definition.weights.items()}
    losses = [_loss(name, definition, cfg) for name in names]
    return [loss.weighted(checked_weight(weights.get(loss.name, loss.weight))) for loss in losses]


def checked_weight(weight: Any) -> float:
    try:
        if 0 < float(weight) < math.inf:
            return float(weight)
    except (TypeError, ValueError):
        pass
    raise UserError(f"A loss's weight is a number above 0, not {weight!r}.")


def swept_weights(loss: Loss, typed: Iterable[str]) -> list[float]:
    """``5`` is that weight, and ``x2`` is twice the loss's own."""
    weights = (
        loss.weight * checked_weight(text[1:]) if text[0] in "xX×" else checked_weight(text)
        for text in typed
    )
    return sorted({float(f"{weight:.6g}") for weight in weights})


def choose_nms(names: Sequence[str], definition: Definition, cfg: Any) -> list[Nms]:
    """Each variant keeps the config's threshold, unless the study's ``own_nms`` sets another."""
    base = edit.test_settings(cfg)["nms"]
    shared = {key: base[key] for key in ("iou_threshold", "class_agnostic") if key in base}
    chosen = []
    for name in _distinct(names, "NMS variant"):
        if name in definition.own_nms and name != PLAIN_NMS:
            settings = definition.own_nms[name]
        elif name in NMS_VARIANTS:
            kind, variant = NMS_VARIANTS[name]
            settings = {"kind": kind, "variant": variant}
            if kind == "diou":
                settings["beta"] = definition.beta
        else:
            known = [*NMS_VARIANTS, *definition.own_nms]
            raise UserError(f"There is no NMS variant {name!r}. {suggest(name, known)}")
        chosen.append(Nms(name, {"type": "mmdet_diou.DIoUNMS", **shared, **settings}))
    return chosen


def _loss(name: str, definition: Definition, cfg: Any) -> Loss:
    if name in LOSS_TYPES and name not in definition.own_losses:
        weight = _default_weight(name, cfg)
        return Loss(name, {"type": LOSS_TYPES[name], "loss_weight": weight})
    settings = definition.own_losses.get(name, {"type": name})
    if "type" not in settings:
        raise UserError(f"own_losses[{name!r}] needs a `type`, the loss's registered name.")
    # Most losses that people add are of the IoU family, and so on CIoU's scale.
    weight = _default_weight("ciou", cfg)
    modules = _own_modules(definition.custom_imports) | _own_modules(cfg.get("custom_imports", {}))
    return Loss(name, {"loss_weight": weight, **settings}, modules)


def _default_weight(name: str, cfg: Any) -> float:
    """The base config's weight if its loss is on this one's scale, else the nearest preset's."""
    own = box_loss(cfg)
    head = cfg.model.get("bbox_head") or cfg.model.get("roi_head", {}).get("bbox_head")
    detector = _DETECTOR_OF_HEAD.get(head["type"]) if isinstance(head, Mapping) else None
    types = {own["type"], LOSS_TYPES[name]}
    if len(types) == 1 or types <= _OVERLAP_LOSSES or detector is None:
        return own.get("loss_weight", 1.0)
    # YOLOv3 has no config of its own for smooth L1, which is on MSE's scale.
    sibling = "mse" if (detector, name) == ("yolov3", "smoothl1") else name
    presets = [load_config(f"{detector}_{sibling}_{end}") for end in ("voc", "small", "mini")]
    nearest = next((each for each in presets if _backbone(each) == _backbone(cfg)), presets[0])
    return box_loss(nearest)["loss_weight"]


def _backbone(cfg: Any) -> list[Any]:
    return [cfg.model.backbone.get(key) for key in ("type", "depth", "base_channels")]


def _own_modules(custom_imports: Mapping[str, Any]) -> dict[str, str]:
    """A digest of each module's source, so that an edited loss is trained anew."""
    names = custom_imports.get("imports", [])
    digests = {}
    for name in [names] if isinstance(names, str) else names:
        if name.partition(".")[0] == "mmdet_diou":
            continue
        try:
            spec = importlib.util.find_spec(name)
        except ModuleNotFoundError:
            spec = None
        if spec is None or spec.origin is None:
            raise UserError(
                f"custom_imports names the module {name!r}, which is neither installed, nor beside "
                "the study's file, nor in the current folder."
            )
        digests[name] = hashlib.sha256(Path(spec.origin).read_bytes()).hexdigest()
    return digests


def _distinct(names: Sequence[str], what: str) -> Sequence[str]:
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"The {what} {name!r} is named twice. Name each once.")
    return names
