"""One record for each family of heads: where its box losses are, and how it calls them.

The swap, the guards, the default weights and the printed "Box loss" all come from these records.
The census in the tests holds each against what :mod:`probe` sees the head do.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any


class Feed(Enum):
    """What a head hands to its box loss."""

    BOXES = "boxes"
    DELTAS = "encoded deltas"
    BY_FLAG = "boxes with reg_decoded_bbox=True, else encoded deltas"
    ANY = "whatever the loss takes"
    NOTHING = "nothing"


@dataclass(frozen=True)
class Family:
    """How one class of head, and its subclasses, use their box losses.

    Attributes:
        keys: The head's arguments that hold box losses. The last is on the final boxes.
        unit: Of the boxes that the loss is fed.
        strides_with: A flag of the head's that makes that unit strides.
        reduction: The one that the head needs of its loss, where it does not average.
        decoded: The one value of ``reg_decoded_bbox`` with which the head is right, if it has one.
        test_keys: Which of :data:`TEST_KEYS` it reads. It has a final NMS if ``nms`` is one.
        on_boxes: The weight of a loss on boxes, where it takes the place of one on deltas.
        on_deltas: The reverse.
        superseded: Arguments of its stock namesake that it takes, and has no use for.
        built_in: The loss that it has where its config names none and its signature shows none.
        only: The one type of loss with which it is right.
        needs: A module that it imports only when it trains, and the package that has it.
        twin: The head of ours that trains as this one does, and takes any loss.
        limit: Why it takes no other loss than it does.
    """

    feed: Feed
    keys: tuple[str, ...] = ("loss_bbox",)
    unit: str = "pixels"
    strides_with: str | None = None
    reduction: str | None = None
    decoded: bool | None = None
    test_keys: tuple[str, ...] = ("nms", "nms_pre", "score_thr", "max_per_img", "min_bbox_size")
    on_boxes: float = 2.0
    on_deltas: float = 1.0
    superseded: tuple[str, ...] = ()
    built_in: str | None = None
    only: str | None = None
    needs: tuple[str, str] | None = None
    twin: str | None = None
    limit: str = ""

    def as_set(self, settings: Mapping[str, Any]) -> "Family":
        """The record of a head that has these arguments, or attributes."""
        if settings.get("with_reg") is False:
            return replace(self, feed=Feed.NOTHING, keys=(), limit="it has with_reg=False")
        return replace(self, unit="strides") if settings.get(self.strides_with or "") else self


# Heads read these with `.get`, so one that a head does not read is never refused by it.
TEST_KEYS = (*Family.test_keys, "conf_thr", "final_score_thr", "nms_pre_per_class")
# How the names of the arguments that may hold a box loss begin.
LOSS_KEYS = ("loss_bbox", "loss_iou")
_WITHOUT_NMS = ("max_per_img",)

_ANCHORS = Family(Feed.BY_FLAG)
_BOXES = Family(Feed.BOXES)
_DECODED = Family(Feed.BOXES, decoded=True)
_PAA = replace(_DECODED, needs=("sklearn", "scikit-learn"))
_IN_STRIDES = Family(Feed.BOXES, unit="strides")
_FCOS = Family(Feed.BOXES, strides_with="norm_on_bbox")
_DELTAS = Family(Feed.DELTAS, decoded=False)
# mmdet's own Faster R-CNN configs give IoU and GIoU the weight 10.
_ROI = Family(Feed.BY_FLAG, test_keys=("nms", "score_thr", "max_per_img"), on_boxes=10.0)
# Their `loss_bbox` is an L1 loss on fractions of the image, and stays.
_QUERIES = Family(Feed.BOXES, keys=("loss_iou",), test_keys=_WITHOUT_NMS)
_SMOOTH_L1 = "mmdet_diou.SmoothL1Loss"


def _without_loss(limit: str, **more: Any) -> Family:
    return Family(Feed.NOTHING, keys=(), limit=limit, **more)


_BUCKETS = _without_loss("it sorts each side of a box into buckets")
_CORNERS = _without_loss("it learns heat maps of corners")
_SSD = _without_loss("its smooth L1 is fixed in its code")

# A class is listed if it computes its loss or its targets itself. Its subclasses that do neither
# have its record. Names without a package are mmdet's.
HEADS: Mapping[str, Family] = {
    "mmdet_diou.YOLOV3Head": Family(
        Feed.ANY,
        test_keys=(*Family.test_keys, "conf_thr", "final_score_thr"),
        on_boxes=5.0,
        on_deltas=5.0,
        superseded=("loss_xy", "loss_wh"),
        built_in="mmdet_diou.MSELoss",
    ),
    "mmdet_diou.SSDHead": Family(
        Feed.ANY,
        test_keys=(*Family.test_keys, "nms_pre_per_class"),
        on_boxes=5.0,
        built_in=_SMOOTH_L1,
    ),
    "mmdet_diou.Shared2FCBBoxHead": replace(
        _ROI, feed=Feed.ANY, on_boxes=12.0, built_in="SmoothL1Loss"
    ),
    "mmdet_diou.RPNHead": Family(Feed.ANY),
    "AnchorHead": _ANCHORS,
    "RPNHead": _ANCHORS,
    "StageCascadeRPNHead": _ANCHORS,
    "GuidedAnchorHead": _ANCHORS,
    "GARPNHead": _ANCHORS,
    "YOLACTHead": replace(_ANCHORS, test_keys=Family.test_keys[1:]),
    "FSAFHead": replace(_DECODED, reduction="none"),
    "ATSSHead": _DECODED,
    "ATSSVLFusionHead": _DECODED,
    "PAAHead": _PAA,
    "LADHead": _PAA,
    "DDODHead": replace(_BOXES, decoded=False),
    "TOODHead": replace(_IN_STRIDES, decoded=True),
    "GFLHead": _IN_STRIDES,
    "LDHead": _IN_STRIDES,
    "FCOSHead": _FCOS,
    "AutoAssignHead": _BOXES,
    "CondInstBboxHead": _FCOS,
    "CenterNetUpdateHead": _IN_STRIDES,
    "YOLOFHead": _BOXES,
    "RTMDetHead": _BOXES,
    "RTMDetInsHead": _BOXES,
    "VFNetHead": replace(_BOXES, keys=("loss_bbox", "loss_bbox_refine")),
    "YOLOXHead": replace(_BOXES, reduction="sum", test_keys=("nms", "score_thr")),
    # Its own loss is smooth L1 on corners, so a loss on coordinates suits it as well.
    "RepPointsHead": Family(
        Feed.ANY, keys=("loss_bbox_init", "loss_bbox_refine"), unit="strides", on_boxes=1.0
    ),
    "FoveaHead": replace(_DELTAS, limit="it regresses the logarithms of distances"),
    "FreeAnchorRetinaHead": replace(
        _DELTAS, decoded=None, limit="it turns each coordinate's loss into a likelihood"
    ),
    "PISARetinaHead": replace(_DELTAS, limit="PISA ranks its samples by their deltas"),
    "DETRHead": _QUERIES,
    "DeformableDETRHead": _QUERIES,
    "ConditionalDETRHead": _QUERIES,
    "DINOHead": _QUERIES,
    "DDQDETRHead": _QUERIES,
    "GroundingDINOHead": _QUERIES,
    "BBoxHead": _ROI,
    "DIIHead": _QUERIES,
    "MultiInstanceBBoxHead": replace(
        _DELTAS,
        reduction="none",
        test_keys=("score_thr", "max_per_img"),
        limit="it matches two predictions to each proposal by their deltas",
    ),
    "SSDHead": replace(_SSD, twin="mmdet_diou.SSDHead"),
    "PISASSDHead": _SSD,
    "YOLOV3Head": _without_loss(
        "it has one loss for centres and one for sizes. Set its type to mmdet_diou.YOLOV3Head, "
        "which assigns objects as Darknet does and takes any loss",
        test_keys=(*Family.test_keys, "conf_thr"),
    ),
    "CenterNetHead": _without_loss("it learns centres and sizes apart", test_keys=_WITHOUT_NMS),
    "CornerHead": _CORNERS,
    "CentripetalHead": _CORNERS,
    "SABLRetinaHead": _BUCKETS,
    "SABLHead": replace(_BUCKETS, test_keys=_ROI.test_keys),
}

# What a RoI head, which calls the box head, changes in that head's record.
ROI_HEADS: Mapping[str, Mapping[str, Any]] = {
    "StandardRoIHead": {},
    "CascadeRoIHead": {},
    "HybridTaskCascadeRoIHead": {},
    "SCNetRoIHead": {},
    "SparseRoIHead": {},
    "MultiInstanceRoIHead": {},
    "GridRoIHead": {},
    "MaskScoringRoIHead": {},
    "PointRendRoIHead": {},
    "PISARoIHead": dict(feed=Feed.DELTAS, decoded=False, limit=HEADS["PISARetinaHead"].limit),
    "DynamicRoIHead": dict(
        feed=Feed.DELTAS,
        decoded=False,
        only="SmoothL1Loss",
        limit="Dynamic R-CNN tunes smooth L1's beta while it trains",
    ),
}


def _name(kind: type) -> str:
    package = kind.__module__.partition(".")[0]
    return kind.__name__ if package == "mmdet" else f"{package}.{kind.__name__}"


def listed_ancestor(kind: type, table: Mapping[str, Any]) -> tuple[str | None, bool]:
    """The nearest class of ``table`` from which ``kind`` descends, and whether it speaks for it.

    It does not if a class between them has a method of its own for a loss or for targets.
    """
    speaks = True
    for ancestor in kind.__mro__:
        if _name(ancestor) in table:
            return _name(ancestor), speaks
        methods = [name for name, value in vars(ancestor).items() if callable(value)]
        speaks &= not any("loss" in name or "target" in name for name in methods)
    return None, False


@dataclass(frozen=True)
class Loss:
    """What matters of a box loss to a head. ``None`` is where the loss does not tell."""

    name: str
    takes_boxes: bool | None
    reduction: str | None = None
    in_pixels: bool = False


def misfit(family: Family, head: str, place: str, decoded: bool | None, loss: Loss) -> str | None:
    """Why the ``head`` at the key ``place`` would train wrongly with ``loss``, if it would.

    ``decoded`` is its ``reg_decoded_bbox``.
    """
    why = f": {family.limit}" if family.limit else ""
    if family.only and not loss.name.endswith(family.only):
        return f"{place} takes no loss but {family.only}{why}."
    if loss.takes_boxes and family.feed is Feed.BY_FLAG and not decoded:
        return (
            f"{loss.name} takes boxes, but {head} would feed it encoded deltas. "
            f"Add reg_decoded_bbox=True to {place}."
        )
    if family.feed is (Feed.DELTAS if loss.takes_boxes else Feed.BOXES) and (
        loss.takes_boxes is not None
    ):
        others = "mse,smoothl1" if loss.takes_boxes else "iou,giou,diou,ciou"
        return (
            f"{head} feeds its loss {family.feed.value}, which {loss.name} does not take{why}. "
            f"Use losses that do, such as `--losses {others}`."
        )
    if None not in (decoded, family.decoded) and decoded != family.decoded:
        return f"{head} is right only with reg_decoded_bbox={family.decoded}. Set that in {place}."
    if family.reduction and loss.reduction not in (None, family.reduction):
        return (
            f"{head} does its own averaging, so {loss.name} would come out at the wrong scale. "
            f"Give it reduction={family.reduction!r} in {place}."
        )
    if loss.in_pixels and family.unit != "pixels":
        return (
            f"{loss.name} measures in pixels, but {head} feeds its loss boxes in {family.unit}. "
            "Use a loss that does not depend on scale, or a head that works in pixels, such as "
            "ATSS's or RTMDet's."
        )
    return None


def misplaced(family: Family, head: str, place: str, key: str) -> str:
    """The message for a box loss under a ``key`` that is none of the family's."""
    if not family.keys:
        return f"{place}.{key} would do nothing in {head}: {family.limit}."
    right = " and ".join(f"{place}.{each}" for each in family.keys)
    return f"{head} feeds no boxes to {place}.{key}. Its box loss is {right}."
