"""Faster R-CNN's RoI box head with a box loss of the config's choice."""

from typing import Any

import torch
from mmdet.models.roi_heads import bbox_heads as stock
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_diou.errors import UserError, suggest
from mmdet_diou.models.heads.loss_inputs import summed_loss, takes_boxes
from mmdet_diou.models.heads.priors import at_least_float32
from mmdet_diou.registry import MODELS

_LOSS_FRAMES = ("proposal", "pixels")


@MODELS.register_module()
class Shared2FCBBoxHead(stock.Shared2FCBBoxHead):
    """mmdet's ``Shared2FCBBoxHead``, with the same layers and arguments, and any box loss.

    Args:
        loss_bbox: Any box loss, summed over the foreground and divided by all sampled RoIs.
        reg_decoded_bbox: Whether that loss takes boxes, for a loss that does not say.
        loss_frame: Where a loss on boxes is taken. In ``"proposal"``, the DIoU paper's frame, each
            proposal is the unit square; ``"pixels"`` is mmdet's. IoU and GIoU are the same in
            both, DIoU and CIoU are not. The default is the first, unless the loss is in pixels.
    """

    def __init__(
        self,
        *args: Any,
        reg_decoded_bbox: bool | None = None,
        loss_frame: str | None = None,
        **kwargs: Any,
    ) -> None:
        if loss_frame not in (None, *_LOSS_FRAMES):
            hint = suggest(str(loss_frame), _LOSS_FRAMES)
            raise UserError(f"Unknown loss_frame {loss_frame!r}. {hint}")
        super().__init__(*args, **kwargs)
        in_pixels = getattr(self.loss_bbox, "in_pixels", False)
        if in_pixels and loss_frame == "proposal":
            raise UserError(
                f"{self.loss_bbox} depends on the unit of length, so it cannot be taken in the "
                "proposal's frame. Remove loss_frame from the head, or set it to 'pixels'."
            )
        self.loss_frame = loss_frame or ("pixels" if in_pixels else "proposal")
        self.loss_takes_boxes = takes_boxes(self.loss_bbox, reg_decoded_bbox)
        # This makes mmdet's targets boxes in pixels; the proposal's frame starts from deltas.
        self.reg_decoded_bbox = self.loss_takes_boxes and self.loss_frame == "pixels"

    def loss(
        self,
        cls_score: Tensor | None,
        bbox_pred: Tensor | None,
        rois: Tensor,
        labels: Tensor,
        label_weights: Tensor,
        bbox_targets: Tensor,
        bbox_weights: Tensor,
        reduction_override: str | None = None,
    ) -> dict[str, Tensor]:
        """``loss_cls``, ``acc`` and ``loss_bbox`` of the sampled RoIs."""
        targets = labels, label_weights, bbox_targets, bbox_weights
        losses = super().loss(cls_score, None, rois, *targets, reduction_override)
        if cls_score is not None and not len(cls_score):
            losses.update(loss_cls=cls_score.sum(), acc=rois.new_zeros(1))
        if bbox_pred is None:
            return losses

        rows = ((labels >= 0) & (labels < self.num_classes)).nonzero()[:, 0]
        by_class = bbox_pred.unflatten(1, (-1, self.bbox_coder.encode_size))
        pred = at_least_float32(by_class[rows, 0 if self.reg_class_agnostic else labels[rows]])
        target, weight = bbox_targets[rows], bbox_weights[rows]
        if self.reg_decoded_bbox:
            pred = self._decode(rois[rows, 1:], pred)
        elif self.loss_takes_boxes:
            unit_squares = torch.zeros_like(target)
            unit_squares[:, 2:] = 1
            pred, target = self._decode(unit_squares, pred), self._decode(unit_squares, target)

        if reduction_override is None:
            losses["loss_bbox"] = summed_loss(self.loss_bbox, pred, target, weight, len(labels))
        else:
            losses["loss_bbox"] = self.loss_bbox(
                pred, target, weight, avg_factor=len(labels), reduction_override=reduction_override
            )
        return losses

    def _decode(self, proposals: Tensor, deltas: Tensor) -> Tensor:
        return get_box_tensor(self.bbox_coder.decode(proposals, deltas))

    def _predict_by_feat_single(
        self, roi: Tensor, cls_score: Tensor, bbox_pred: Tensor | None, *args: Any, **kwargs: Any
    ) -> InstanceData:
        deltas = None if bbox_pred is None else at_least_float32(bbox_pred)
        scores = at_least_float32(cls_score)
        return super()._predict_by_feat_single(roi, scores, deltas, *args, **kwargs)
