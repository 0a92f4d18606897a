"""DIoU-NMS as a component that ``test_cfg.nms`` can name."""

from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from mmdet_diou import formulas
from mmdet_diou.errors import UserError
from mmdet_diou.formulas import Kind
from mmdet_diou.models.options import refuse_stray_keys
from mmdet_diou.ops import inputs, suppress
from mmdet_diou.ops.nms_variants import VARIANTS
from mmdet_diou.ops.suppression import check_options
from mmdet_diou.registry import TASK_UTILS

_LEFT_BY = dict.fromkeys(("sigma", "min_score", "method"), "soft NMS")


@TASK_UTILS.register_module()
class DIoUNMS:
    """NMS that spares a box whose centre is far from the kept box's (Zheng et al., AAAI 2020).

    With ``kind``, it is NMS by the overlap of any formula.

    Args:
        iou_threshold, beta, kind, variant: as in :func:`mmdet_diou.ops.suppress`.
        class_agnostic: lets a box suppress those of other classes.
        max_num: if positive, the most boxes to return.
        score_threshold: if positive, boxes that score no higher are left out beforehand.
        offset: 1 counts ``x2`` and ``y2`` as pixels inside the box.
        split_thr: mmcv's guard on memory. It changes no result, and memory is bounded without it.
        options: those of the formula ``kind``.
    """

    def __init__(
        self,
        iou_threshold: float | None = None,
        beta: float | None = None,
        kind: Kind = "diou",
        variant: str = "greedy",
        class_agnostic: bool = False,
        max_num: int = -1,
        score_threshold: float = 0.0,
        offset: int = 0,
        split_thr: int | None = None,
        **options: Any,
    ) -> None:
        formula = formulas.lookup(kind)
        stray = {key: value for key, value in options.items() if key not in formula.options}
        refuse_stray_keys(self, stray, _LEFT_BY, formula.options)
        if iou_threshold is None:
            raise UserError(
                f"mmdet_diou.{type(self).__name__} needs an iou_threshold, such as 0.45."
            )
        check_options(iou_threshold, formula, beta, **options)
        inputs.choose("variant", variant, VARIANTS)
        if not isinstance(max_num, (int, Integral)):
            raise UserError(f"max_num must be a whole number (-1 for no limit), not {max_num!r}.")
        if not isinstance(score_threshold, (float, Real)):
            raise UserError(f"score_threshold must be a number, not {score_threshold!r}.")
        if offset not in (0, 1):
            raise UserError(f"offset must be 0 or 1, not {offset!r}.")
        self.iou_threshold: float = iou_threshold
        self.beta: float | None = beta
        # A bare name is looked up at each call, since a notebook may define its formula anew.
        self.kind: Kind = kind if isinstance(kind, str) and ":" not in kind else formula
        self.options: dict[str, Any] = options
        self.variant: str = variant
        self.class_agnostic: bool = class_agnostic
        self.max_num: int = int(max_num)
        self.score_threshold: float = float(score_threshold)
        self.offset: int = offset

    @property
    def moves_boxes(self) -> bool:
        return self.variant == "weighted"

    def __call__(
        self, boxes: Tensor, scores: Tensor, labels: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """As mmcv's ``batched_nms``: (K, 5) boxes with their scores, and their indices."""
        labels = None if self.class_agnostic else labels
        passing = None
        if self.score_threshold > 0:
            passing = (scores > self.score_threshold).nonzero()[:, 0]
            boxes, scores = boxes[passing], scores[passing]
            labels = None if labels is None else labels[passing]
        if self.offset:
            pixel = torch.tensor([0.0, 0.0, 1.0, 1.0], device=boxes.device)
            given, boxes = boxes, boxes + pixel
        boxes, scores, keep = suppress(
            boxes,
            scores,
            self.iou_threshold,
            labels,
            self.kind,
            self.beta,
            variant=self.variant,
            max_num=self.max_num,
            **self.options,
        )
        if self.offset:
            boxes = boxes - pixel if self.moves_boxes else given[keep]
        keep = keep if passing is None else passing[keep]
        return torch.cat([boxes, scores.unsqueeze(1)], 1), keep


@TASK_UTILS.register_module()
class NMS(DIoUNMS):
    """Plain NMS, with :class:`DIoUNMS`'s options other than ``beta`` and ``kind``."""

    def __init__(self, iou_threshold: float | None = None, **options: Any) -> None:
        foreign = {key: value for key, value in options.items() if key in ("beta", "kind")}
        refuse_stray_keys(self, foreign, dict.fromkeys(foreign, "mmdet_diou.DIoUNMS"))
        super().__init__(iou_threshold, kind="iou", **options)
