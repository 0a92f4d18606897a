"""Faster R-CNN's region proposal head, for a whole batch at once."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import dense_heads as stock
from mmdet.models.task_modules import RandomSampler
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_diou.models.heads.detections import decode_batch, finish_image
from mmdet_diou.models.heads.loss_inputs import anchor_box_loss, summed_loss, takes_boxes
from mmdet_diou.models.heads.max_iou_assignment import BACKGROUND, assign_batch, can_assign_batch
from mmdet_diou.models.heads.objects import Objects
from mmdet_diou.models.heads.priors import (
    at_least_float32,
    prior_grid,
    read_slots,
    select_slots,
    usable_priors,
)
from mmdet_diou.registry import MODELS


@MODELS.register_module()
class RPNHead(stock.RPNHead):
    """mmdet's ``RPNHead``, with the same layers, arguments, samples, losses and proposals.

    It reads only the sampled anchors, decodes in float32 under autocast too, and takes any box
    loss. Anything but ``MaxIoUAssigner`` with ``RandomSampler`` trains by mmdet's own code.
    """

    def __init__(self, *args: Any, reg_decoded_bbox: bool | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.reg_decoded_bbox = takes_boxes(self.loss_bbox, reg_decoded_bbox)

    def loss_by_feat(
        self,
        cls_scores: Sequence[Tensor],
        bbox_preds: Sequence[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[dict],
        batch_gt_instances_ignore: list[InstanceData | None] | None = None,
    ) -> dict[str, Any]:
        """``loss_rpn_cls`` and ``loss_rpn_bbox`` of a batch."""
        samples_anchors = (
            type(self.sampler) is RandomSampler and not self.sampler.add_gt_as_proposals
        )
        if not (samples_anchors and can_assign_batch(self.assigner)):
            batch = batch_gt_instances, batch_img_metas, batch_gt_instances_ignore
            return super().loss_by_feat(cls_scores, bbox_preds, *batch)

        device = cls_scores[0].device
        grid = prior_grid(self.prior_generator, cls_scores)
        objects = Objects.of(batch_gt_instances, device)
        ignored = Objects.of(batch_gt_instances_ignore, device)
        usable = usable_priors(grid, batch_img_metas, self.train_cfg.get("allowed_border", -1))
        matched = assign_batch(self.assigner, grid.boxes, usable, objects, ignored)

        samples = [self._sample(image_matches) for image_matches in matched]
        divisor = sum(max(len(part), 1) for sample in samples for part in sample)
        priors = [torch.cat(sample) for sample in samples]
        images = [torch.full_like(each, image) for image, each in enumerate(priors)]
        slots, _ = select_slots(grid, len(matched), torch.cat(images), torch.cat(priors), None)
        matched = matched[slots.images, slots.priors]

        is_background = matched == BACKGROUND
        positive_weight = self.train_cfg.get("pos_weight", -1)
        weights = torch.where(is_background, 1.0, positive_weight if positive_weight > 0 else 1.0)
        logits = read_slots(cls_scores, self.cls_out_channels, slots)
        rows = (~is_background).nonzero()[:, 0]
        deltas = read_slots(bbox_preds, self.bbox_coder.encode_size, slots).index_select(0, rows)
        anchors, targets = grid.boxes[slots.priors[rows]], objects.boxes[matched[rows]]
        return dict(
            # The one class is label 0, and the background label 1.
            loss_rpn_cls=summed_loss(self.loss_cls, logits, is_background.long(), weights, divisor),
            loss_rpn_bbox=anchor_box_loss(self, anchors, deltas, targets, divisor),
        )

    def _sample(self, matched: Tensor) -> tuple[Tensor, Tensor]:
        """One image's positive and negative anchors, from the random numbers that mmdet draws."""
        sampler = self.sampler

        def at_most(count: int, eligible: Tensor) -> Tensor:
            anchors = eligible.nonzero()[:, 0]
            return anchors if len(anchors) <= count else sampler.random_choice(anchors, count)

        positives = at_most(int(sampler.num * sampler.pos_fraction), matched >= 0)
        room = sampler.num - len(positives)
        if sampler.neg_pos_ub >= 0:
            room = min(room, int(sampler.neg_pos_ub * max(len(positives), 1)))
        return positives, at_most(room, matched == BACKGROUND)

    @torch.no_grad()
    def predict_by_feat(
        self,
        cls_scores: Sequence[Tensor],
        bbox_preds: Sequence[Tensor],
        score_factors: None = None,
        batch_img_metas: Sequence[dict] = (),
        cfg: dict | None = None,
        rescale: bool = False,
        with_nms: bool = True,
    ) -> list[InstanceData]:
        """Each image's proposals."""
        cfg = self.test_cfg if cfg is None else cfg
        grid = prior_grid(self.prior_generator, cls_scores)
        limit, num_images = cfg.get("nms_pre", -1), len(batch_img_metas)
        images = torch.arange(num_images, device=grid.boxes.device)[:, None]
        levels = []
        for logits, deltas, anchors in zip(
            cls_scores, bbox_preds, grid.boxes.split(grid.level_sizes), strict=True
        ):
            logits = at_least_float32(logits).movedim(1, 3).reshape(num_images, len(anchors), -1)
            scores = (logits.sigmoid() if self.use_sigmoid_cls else logits.softmax(2))[:, :, 0]
            deltas = at_least_float32(deltas).movedim(1, 3).reshape(num_images, len(anchors), -1)
            if 0 < limit < len(anchors):
                best = scores.argsort(dim=1, descending=True, stable=True)[:, :limit]
                levels.append((scores.gather(1, best), deltas[images, best], anchors[best]))
            else:
                levels.append((scores, deltas, anchors.expand(num_images, -1, -1)))

        scores, deltas, anchors = (torch.cat(each, 1) for each in zip(*levels, strict=True))
        # Levels are kept apart in NMS, as classes are elsewhere.
        groups = [images.new_full(each[0].shape[1:], level) for level, each in enumerate(levels)]
        level_ids = torch.cat(groups)
        rows = anchors.flatten(0, 1), deltas.flatten(0, 1), [len(level_ids)] * num_images
        boxes = decode_batch(self.bbox_coder, *rows, batch_img_metas)
        proposals = [
            finish_image(image_boxes, image_scores, level_ids, img_meta, cfg, rescale, with_nms)
            for image_boxes, image_scores, img_meta in zip(
                boxes, scores, batch_img_metas, strict=True
            )
        ]
        for each in proposals:
            each.labels = torch.zeros_like(each.labels)
        return proposals
