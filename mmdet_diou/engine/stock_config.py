"""Translate a run's config into one that detects the same with MMDetection's own types alone.

What only training reads is left out. Each difference that remains becomes a note.
"""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

import mmcv.ops
from mmengine.registry import MODELS, TASK_UTILS, TRANSFORMS

from mmdet_diou.config.nested import parts, walk
from mmdet_diou.errors import UserError

Part = dict[str, Any]

_SCOPE = "mmdet_diou"
_STOCK_PACKAGES = ("mmdet", "mmcv", "mmengine", "torch")
# mmdet's dense heads cut with [:limit], so their -1 would lose the last box.
_NO_LIMIT = 10**9
# Our subclasses of stock classes of the same names, with the arguments that ours add.
_ADDED_ARGUMENTS = {
    "YOLOV3Head": ("loss_bbox", "reg_decoded_bbox"),
    "SSDHead": ("loss_bbox", "reg_decoded_bbox"),
    "RPNHead": (),
    "Shared2FCBBoxHead": ("loss_frame",),
    "SingleRoIExtractor": (),
    "BN": (),
}
# A loss of ours with its options, and mmdet's equal of it.
_EQUAL_LOSSES: list[tuple[Part, Part]] = [
    ({"kind": "mse"}, {"type": "MSELoss"}),
    ({"kind": "iou"}, {"type": "IoULoss", "mode": "linear"}),
    ({"kind": "giou"}, {"type": "GIoULoss"}),
    ({"kind": "diou"}, {"type": "DIoULoss"}),
    ({"kind": "ciou", "alpha_gate": True}, {"type": "CIoULoss"}),
]
_NMS_OPTIONS = ("iou_threshold", "class_agnostic", "max_num", "score_threshold", "offset")
_OPENCV_LEVELS = (0, 65535)  # its black and white in an image of 16 bits
_CHANGES_DETECTIONS = "This changes the detections: "


def own_name(part: Any) -> str | None:
    """``"NMS"`` for a part of type ``mmdet_diou.NMS``, and None for what is not ours."""
    name = part.get("type") if isinstance(part, dict) else None
    if isinstance(name, str) and _SCOPE in (name.partition(".")[0], part.get("_scope_")):
        return name.rpartition(".")[2]
    return None


def _is_stock(part: Part) -> bool:
    """Whether mmdet has this type without any ``custom_imports``."""
    if hasattr(mmcv.ops, part["type"]):  # where NMS and RoI layers are looked up
        return True
    for root in (MODELS, TASK_UTILS, TRANSFORMS):
        with root.switch_scope_and_registry("mmdet") as registry:
            if found := registry.get(part["type"]):
                return getattr(found, "__module__", "").partition(".")[0] in _STOCK_PACKAGES
    return False


def foreign_types(node: Any) -> list[str]:
    """The types below ``node`` that come from neither mmdet nor us."""
    return sorted({part["type"] for part in parts(node) if "type" in part and not _is_stock(part)})


def translate_model(model: Part) -> list[str]:
    """Rewrite ``model`` in place, and return the notes."""
    notes: list[str] = []
    for part in (model, *parts(model)):
        _drop_training(part)
    for part in (model, *parts(model)):
        notes += _translate_nms(part)
    for part in (model, *parts(model)):
        notes += _translate_test_settings(part)
        if (name := own_name(part)) in _ADDED_ARGUMENTS:
            notes += _translate_subclass(part, name)
        for key, loss in part.items():
            if _is_loss_to_replace(key, loss):
                notes += _translate_loss(loss)
    return list(dict.fromkeys(notes))


def refuse_what_is_ours(config: Part) -> None:
    for key, part in walk(config):
        if name := own_name(part):
            raise UserError(
                f"{key} is mmdet_diou.{name}, and plain MMDetection has nothing to take its place. "
                "Send the run's folder instead, to be used with mmdet-diou."
            )


def cut_absolute_paths(config: Part) -> Iterator[str]:
    for part in parts(config):
        for key, value in part.items():
            if isinstance(value, str) and _is_absolute(value):
                part[key] = PureWindowsPath(value).name
                yield f"{key} named a file on this machine. Send {part[key]!r} along."


def reading_notes(levels: Sequence[float] | None) -> Iterator[str]:
    if levels and tuple(levels) != _OPENCV_LEVELS:
        yield (
            f"{_CHANGES_DETECTIONS}mmdet does not scale images of more than 8 bits as the run did. "
            f"Convert them to 8 bits first, with {levels[0]:g} as black and {levels[1]:g} as white."
        )


def _is_absolute(text: str) -> bool:
    return PurePosixPath(text).is_absolute() or PureWindowsPath(text).is_absolute()


def _drop_training(part: Part) -> None:
    """The first weights too: they may lie at a path, or on a hub that only we can read."""
    for key in part.keys() & {"train_cfg", "batch_augments", "init_cfg", "pretrained"}:
        part[key] = None


def _translate_nms(settings: Part) -> Iterator[str]:
    if not (name := own_name(ours := settings.get("nms", {}))):
        return
    stock = settings["nms"] = {"type": "nms"} | {k: ours[k] for k in _NMS_OPTIONS if k in ours}
    if stock.get("class_agnostic"):
        stock["split_thr"] = _NO_LIMIT  # beyond it, mmcv keeps the classes apart all the same
    kind = ours.get("kind", "diou" if name == "DIoUNMS" else "iou")
    variant = ours.get("variant", "greedy")
    if (kind, variant) != ("iou", "greedy"):
        yield (
            f"{_CHANGES_DETECTIONS}mmcv has no {variant} NMS by {kind}, so plain NMS takes its "
            "place, at the same threshold."
        )


def _translate_test_settings(detector: Part) -> Iterator[str]:
    """The keys that our dense heads read, and mmdet's do not or read otherwise."""
    test_cfg = detector.get("test_cfg") or {}
    if own_name(detector.get("rpn_head")):
        _spell_out_no_limit(test_cfg.get("rpn", {}), ["max_per_img"])
    if not own_name(detector.get("bbox_head")) or not test_cfg:
        return
    _spell_out_no_limit(test_cfg, ["nms_pre", "max_per_img"])

    if (per_class := test_cfg.pop("nms_pre_per_class", None) or -1) >= 0:
        yield (
            f"{_CHANGES_DETECTIONS}mmdet has no nms_pre_per_class. Where a class has over "
            f"{per_class} candidates in an image, those that score lower now enter NMS too."
        )
    if (lowest := test_cfg.pop("final_score_thr", None)) is not None:
        # A product of two scores passes only where both do. mmcv's NMS then looks at the product.
        for key in ("conf_thr", "score_thr"):
            test_cfg[key] = max(test_cfg.get(key, 0), lowest)
        nms = test_cfg.get("nms") or {}
        if nms.get("type", "nms") == "nms":
            nms["score_threshold"] = max(nms.get("score_threshold", 0), lowest)
        else:
            yield f"{_CHANGES_DETECTIONS}with this NMS, boxes below final_score_thr may remain."
        if test_cfg["nms_pre"] != _NO_LIMIT:
            yield f"{_CHANGES_DETECTIONS}mmdet's nms_pre ranks by class score, without objectness."


def _spell_out_no_limit(settings: Part, keys: Sequence[str]) -> None:
    for key in keys:
        if settings.get(key) is None or settings[key] < 0:
            settings[key] = _NO_LIMIT


def _translate_subclass(head: Part, name: str) -> Iterator[str]:
    if "loss_bbox" in _ADDED_ARGUMENTS[name] and head.get("loss_bbox"):
        loss = _loss_label(head["loss_bbox"])
        yield f"mmdet's {name} takes no box loss, so {loss} is left out. No detection changes."
    head["type"] = name
    for key in (*_ADDED_ARGUMENTS[name], "_scope_"):
        head.pop(key, None)


def _is_loss_to_replace(key: str, loss: Any) -> bool:
    """Ours, and a user's box loss, whose module a colleague does not have."""
    if not (key.startswith("loss") and isinstance(loss, dict) and "type" in loss):
        return False
    return bool(own_name(loss)) or (
        key.startswith(("loss_bbox", "loss_iou")) and not _is_stock(loss)
    )


def _loss_label(loss: Part) -> str:
    return f"the loss {loss.get('kind') or str(loss.get('type')).rpartition('.')[2]!r}"


def _translate_loss(loss: Part) -> Iterator[str]:
    label, name = _loss_label(loss), own_name(loss)
    shared = {key: loss.pop(key) for key in ("loss_weight", "reduction") if key in loss}
    ours = {"kind": (name or "").removesuffix("Loss").lower()}
    ours |= {key: value for key, value in loss.items() if key not in ("type", "_scope_")}
    stock = next((stock for equal, stock in _EQUAL_LOSSES if name and equal == ours), None)
    if name == "SmoothL1Loss":
        stock = {"type": name, "beta": loss.get("beta", 1.0)}
    if stock is None:
        stock = {"type": "CIoULoss" if ours["kind"] == "ciou" else "GIoULoss"}
        yield (
            f"mmdet has no equal of {label}, so its {stock['type']} takes the place. "
            "No detection changes."
        )
    loss.clear()
    loss.update(stock | shared)


def for_testing(model: Part, pipeline: list[Part], loader: Part, classes: Sequence[str]) -> Part:
    """A whole config around ``model``, for COCO data that the reader has to point it at."""
    annotations = "data/annotations.json"
    has_masks = any("mask_head" in part for part in (model, *parts(model)))
    return {
        "default_scope": "mmdet",
        "model": model,
        "test_dataloader": {
            "batch_size": loader.get("batch_size", 1),
            "sampler": {"type": "DefaultSampler", "shuffle": False},
            "dataset": {
                "type": "CocoDataset",
                # CocoDataset's own palette has too few colours beyond 80 classes.
                "metainfo": {"classes": tuple(classes), "palette": None},
                "ann_file": annotations,
                "data_prefix": {"img": "data/images/"},
                "test_mode": True,
                "pipeline": pipeline,
            },
        },
        "test_evaluator": {
            "type": "CocoMetric",
            "ann_file": annotations,
            "metric": ["bbox", "segm"] if has_masks else "bbox",
        },
        "test_cfg": {"type": "TestLoop"},
        "default_hooks": {"visualization": {"type": "DetVisualizationHook"}},
        "visualizer": {"type": "DetLocalVisualizer", "name": "visualizer"},
    }
