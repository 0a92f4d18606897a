"""A formula's overlap as the ``iou_calculator`` of an assigner."""

from typing import Any

import torch
from mmdet.structures.bbox import bbox_overlaps, get_box_tensor
from torch import Tensor

from mmdet_diou import formulas
from mmdet_diou.errors import UserError
from mmdet_diou.models.options import refuse_stray_keys
from mmdet_diou.ops import box_overlap, inputs
from mmdet_diou.registry import TASK_UTILS

_LEFT_BY = dict.fromkeys(("scale", "dtype"), "mmdet's BboxOverlaps2D")
# Negative overlaps are squeezed to below this, which no threshold tells from 0.
_NEARLY_ZERO = 1e-12


@TASK_UTILS.register_module()
class Overlaps:
    """Takes the place of mmdet's ``BboxOverlaps2D``.

    Args:
        kind: the formula.
        first: ``"pred"`` or ``"target"``: what the assigner passes first. They differ in that, so
            it is needed for a formula that is not symmetric.
        signed: keeps negative overlaps. mmdet's assigners expect none: ``MaxIoUAssigner`` would
            ignore such priors rather than call them background, and others take a logarithm. So
            by default those are moved to just above 0, in their order.
        options: the formula's own.
    """

    def __init__(
        self,
        kind: formulas.Kind = "iou",
        first: str | None = None,
        signed: bool = False,
        **options: Any,
    ) -> None:
        self.formula, self.options, self.signed = formulas.lookup(kind), options, signed
        stray = [key for key in options if key not in self.formula.options]
        refuse_stray_keys(self, stray, _LEFT_BY, self.formula.options)
        if not self.formula.bind(**options).symmetric and first is None:
            raise UserError(
                f"{self.formula.name} tells prediction from target, so mmdet_diou.Overlaps must "
                "know which the assigner passes first. Set first='target' for MaxIoUAssigner and "
                "GridAssigner, and first='pred' for ATSS, SimOTA, TaskAligned and DynamicSoftLabel."
            )
        self.target_first = inputs.choose("first", first or "pred", {"pred": False, "target": True})

    def __call__(
        self, bboxes1: Any, bboxes2: Any, mode: str = "iou", is_aligned: bool = False
    ) -> Tensor:
        a, b = _corners(bboxes1), _corners(bboxes2)
        if mode != "iou":  # "iof" asks how much of a box lies in an ignored region.
            return bbox_overlaps(a, b, mode, is_aligned)
        if self.target_first:
            overlaps = box_overlap(b, a, self.formula, is_aligned, **self.options)
            overlaps = overlaps if is_aligned else overlaps.transpose(-1, -2).contiguous()
        else:
            overlaps = box_overlap(a, b, self.formula, is_aligned, **self.options)
        if self.signed:
            return overlaps
        # Were they all 0, an object that no prior overlaps well would tie for every prior.
        return torch.where(overlaps < 0, _NEARLY_ZERO / (1 + overlaps.abs()), overlaps)

    def __repr__(self) -> str:
        return f"Overlaps({self.formula.name})"


def _corners(boxes: Any) -> Tensor:
    """As mmdet's calculator, this takes a score as a fifth number, and no boxes as shape (0,)."""
    boxes = get_box_tensor(boxes)
    if boxes.shape[-1] == 0:
        return boxes.new_zeros(0, 4)
    return boxes[..., :4] if boxes.shape[-1] == 5 else boxes
