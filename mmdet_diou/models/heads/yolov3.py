"""YOLOv3's head with Darknet's assignment and a box loss of the config's choice."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from mmdet.models import dense_heads as stock
from mmdet.models.task_modules import YOLOBBoxCoder
from mmdet.registry import MODELS as MMDET_MODELS
from mmdet.structures.bbox import get_box_tensor
from mmengine.logging import print_log
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_diou.models.heads.darknet_assignment import (
    assign_by_shape,
    overlaps_an_object,
    predicts_an_object,
)
from mmdet_diou.models.heads.detections import best_first, cap, finish_image, thinned_overall
from mmdet_diou.models.heads.loss_inputs import summed_loss, takes_boxes
from mmdet_diou.models.heads.objects import Objects
from mmdet_diou.models.heads.priors import (
    PriorGrid,
    prior_grid,
    read_channel,
    read_slots,
    read_slots_and_channel,
    slots_by_image,
)
from mmdet_diou.ops import inputs
from mmdet_diou.registry import MODELS

# Each prior's outputs are x, y, w, h, objectness, then the classes.
_OBJECTNESS = 4
# Nine million times the anchor: past any real box, while its area stays finite in float32.
_MAX_LOG_SCALE = 16.0


@MODELS.register_module()
class YOLOV3Head(stock.YOLOV3Head):
    """mmdet's ``YOLOV3Head``, with the same layers and arguments, trained as Darknet trains it.

    Each of the three losses is a sum over the batch, divided by its number of images.

    Args:
        loss_bbox: Any box loss; MSE by default. One that takes deltas gets the encoded box,
            weighted by 2 − wh, with w and h as fractions of the input.
        reg_decoded_bbox: Whether that loss takes boxes, for a loss that does not say.
        train_cfg: ``ignore_iou_thr`` (0.5) is the IoU with an object above which a predicted box
            is not taught that it is background.
        test_cfg: mmdet's keys, and ``final_score_thr``: a threshold on objectness × class.
    """

    def __init__(
        self,
        *args: Any,
        loss_bbox: dict | None = None,
        reg_decoded_bbox: bool | None = None,
        train_cfg: dict | None = None,
        **kwargs: Any,
    ) -> None:
        superseded = [key for key in ("loss_xy", "loss_wh") if kwargs.pop(key, None)]
        super().__init__(*args, **kwargs)
        del self.loss_xy, self.loss_wh
        self.train_cfg = train_cfg or {}
        self.loss_bbox = MMDET_MODELS.build(loss_bbox or dict(type="mmdet_diou.MSELoss"))
        self.reg_decoded_bbox = takes_boxes(self.loss_bbox, reg_decoded_bbox)

        if superseded:
            names = " and ".join(superseded)
            print_log(f"YOLOV3Head: {names} superseded by loss_bbox.", "current")
        if assigner := self.train_cfg.get("assigner"):
            name = assigner["type"]
            print_log(f"YOLOV3Head: {name} superseded by Darknet's assignment.", "current")

    def loss_by_feat(
        self,
        pred_maps: Sequence[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[dict],
        batch_gt_instances_ignore: list[InstanceData | None] | None = None,
    ) -> dict[str, Tensor]:
        """``loss_cls``, ``loss_conf`` and ``loss_bbox`` of a batch, each a scalar."""
        num_images, device = len(batch_gt_instances), pred_maps[0].device
        grid = prior_grid(self.prior_generator, pred_maps)
        objects = Objects.of(batch_gt_instances, device)
        labels = torch.cat([instances.labels for instances in batch_gt_instances]).long()
        slots, matched = assign_by_shape(grid, objects, num_images)
        outputs, objectness = read_slots_and_channel(pred_maps, self.num_attrib, slots, _OBJECTNESS)
        box_outputs, _, class_logits = outputs.split([4, 1, self.num_classes], dim=1)

        is_object = torch.zeros_like(objectness)
        is_object[slots.images, slots.priors] = is_object.new_ones(())
        ignored = Objects.of(batch_gt_instances_ignore, device)
        excused = self._near_an_object(
            pred_maps, grid, Objects(*map(torch.cat, zip(objects, ignored, strict=True)))
        )
        is_taught = torch.where(excused, is_object, 1.0)

        other_class = self.one_hot_smoother / self.num_classes
        class_targets = torch.full_like(class_logits, other_class)
        class_targets.scatter_(1, labels[matched, None], 1 - self.one_hot_smoother + other_class)

        box_inputs = self._box_loss_inputs(grid, slots.priors, box_outputs, objects.boxes[matched])
        return dict(
            loss_cls=summed_loss(self.loss_cls, class_logits, class_targets, None, num_images),
            loss_conf=summed_loss(self.loss_conf, objectness, is_object, is_taught, num_images),
            loss_bbox=summed_loss(self.loss_bbox, *box_inputs, num_images),
        )

    def _box_loss_inputs(
        self, grid: PriorGrid, priors: Tensor, outputs: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The positives' prediction, target and weight, in the form that ``loss_bbox`` takes."""
        if self.reg_decoded_bbox:
            return self._decode(grid, priors, outputs), targets, None
        offsets, log_scales = outputs.split(2, dim=1)
        encoded = torch.cat([offsets.sigmoid(), log_scales], 1)
        rows, columns = grid.map_sizes[-1]
        input_area = rows * columns * self.featmap_strides[-1] ** 2
        areas = (targets[:, 2:] - targets[:, :2]).prod(1, keepdim=True) / input_area
        # The clamp keeps the weight positive for a box that reaches far outside the input.
        weights = (2 - areas.clamp(max=1)).expand(-1, 4)
        strides = _frames(grid, tuple(self.featmap_strides))[priors, -1]
        return encoded, self.bbox_coder.encode(grid.boxes[priors], targets, strides), weights

    @torch.no_grad()
    def _near_an_object(
        self, pred_maps: Sequence[Tensor], grid: PriorGrid, objects: Objects
    ) -> Tensor:
        """(B, N): which priors predict a box too like an object's to be called background."""
        threshold = float(self.train_cfg.get("ignore_iou_thr", 0.5))
        levels = [each.unflatten(1, (-1, self.num_attrib))[:, :, :4].float() for each in pred_maps]
        if inputs.runs_compiled(levels[0]) and type(self.bbox_coder) is YOLOBBoxCoder:
            return predicts_an_object(levels, grid, self.featmap_strides, objects, threshold)
        outputs = torch.cat([level.permute(0, 3, 4, 1, 2).flatten(1, 3) for level in levels], 1)
        return overlaps_an_object(self._decode(grid, slice(None), outputs), objects, threshold)

    def _decode(self, grid: PriorGrid, priors: Tensor | slice, outputs: Tensor) -> Tensor:
        """Boxes in pixels, from the (..., 4) raw outputs of the given priors."""
        frames = _frames(grid, tuple(self.featmap_strides))[priors]
        centres, half_sides, strides = frames.split(2, dim=1)
        offsets, log_scales = outputs.split(2, dim=-1)
        offsets, log_scales = offsets.sigmoid(), log_scales.clamp(max=_MAX_LOG_SCALE)
        if type(self.bbox_coder) is not YOLOBBoxCoder:
            encoded = torch.cat([offsets, log_scales], -1)
            return get_box_tensor(self.bbox_coder.decode(grid.boxes[priors], encoded, strides))
        # The coder's arithmetic, in a third of its operations.
        centres, half_sides = centres + (offsets - 0.5) * strides, half_sides * log_scales.exp()
        return torch.cat([centres - half_sides, centres + half_sides], -1)

    @torch.no_grad()
    def predict_by_feat(
        self,
        pred_maps: Sequence[Tensor],
        batch_img_metas: list[dict],
        cfg: dict | None = None,
        rescale: bool = False,
        with_nms: bool = True,
    ) -> list[InstanceData]:
        """Each image's detections. ``pred_maps`` stay as they are, so they can be used again."""
        cfg = self.test_cfg if cfg is None else cfg
        final_threshold, limit = cfg.get("final_score_thr"), cap(cfg, "nms_pre")
        grid = prior_grid(self.prior_generator, pred_maps)

        # Objectness bounds the final score, so it rules out most priors before anything is read.
        objectness = read_channel(pred_maps, self.num_attrib, _OBJECTNESS).sigmoid()
        likely = objectness >= max(cfg.get("conf_thr", 0), final_threshold or 0)
        slots, counts = slots_by_image(grid, likely)
        images, priors = slots.images, slots.priors
        outputs = read_slots(pred_maps, self.num_attrib, slots)
        boxes = self._decode(grid, priors, outputs[:, :4])

        per_image = (each.split(counts) for each in (boxes, objectness[images, priors], outputs))
        detections = []
        for img_meta, image_boxes, confidence, image_outputs in zip(
            batch_img_metas, *per_image, strict=True
        ):
            class_scores = image_outputs[:, _OBJECTNESS + 1 :].sigmoid()
            scores = class_scores * confidence[:, None]
            passes = class_scores > cfg.get("score_thr", 0)
            if final_threshold is not None:
                passes &= scores > final_threshold
            # mmdet ranks by the class score alone.
            ranking = class_scores if final_threshold is None else scores
            rows, labels = thinned_overall(passes, ranking, limit).nonzero().unbind(1)
            if not with_nms or (limit is not None and len(rows) > limit):
                best = best_first(ranking[rows, labels], limit)
                rows, labels = rows[best], labels[best]
            candidates = image_boxes[rows], scores[rows, labels], labels
            detections.append(finish_image(*candidates, img_meta, cfg, rescale, with_nms))
        return detections


@lru_cache(maxsize=12)
def _frames(grid: PriorGrid, strides: tuple[int, ...]) -> Tensor:
    """(N, 5): each prior's centre, half of its width and height, and its stride."""
    low, high = grid.boxes.split(2, dim=1)
    stride = grid.boxes.new_tensor(strides)[grid.levels, None]
    return torch.cat([(low + high) * 0.5, (high - low) * 0.5, stride], 1)
