"""SSD's head with a box loss of the config's choice."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models import dense_heads as stock
from mmdet.models import losses as stock_losses
from mmdet.models.task_modules import PseudoSampler
from mmdet.registry import MODELS as MMDET_MODELS
from mmengine.structures import InstanceData
from torch import Tensor

from mmdet_diou.models.heads.background import background_losses, may_score_above
from mmdet_diou.models.heads.detections import (
    best_first,
    cap,
    decode_batch,
    finish_image,
    thinned,
    thinned_overall,
)
from mmdet_diou.models.heads.loss_inputs import anchor_box_loss, takes_boxes
from mmdet_diou.models.heads.max_iou_assignment import (
    BACKGROUND,
    IGNORED,
    assign_batch,
    can_assign_batch,
)
from mmdet_diou.models.heads.objects import Objects
from mmdet_diou.models.heads.priors import (
    PriorGrid,
    prior_grid,
    read_slots,
    select_slots,
    slots_by_image,
    usable_priors,
)
from mmdet_diou.models.losses import SmoothL1Loss
from mmdet_diou.registry import MODELS


@MODELS.register_module()
class SSDHead(stock.SSDHead):
    """mmdet's ``SSDHead``, with the same layers, arguments and assignment, and any box loss.

    Args:
        loss_bbox: Any box loss, summed over the positives and divided by their number. The
            default is the stock head's: smooth L1 with ``train_cfg.smoothl1_beta``.
        reg_decoded_bbox: Whether that loss takes boxes, for a loss that does not say.
        test_cfg: mmdet's keys, and ``nms_pre_per_class``: how many of each class enter NMS.
    """

    def __init__(
        self,
        *args: Any,
        loss_bbox: dict | None = None,
        reg_decoded_bbox: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        loss_bbox = loss_bbox or dict(type="mmdet_diou.SmoothL1Loss")
        self.loss_bbox = MMDET_MODELS.build(loss_bbox)
        self.reg_decoded_bbox = takes_boxes(self.loss_bbox, reg_decoded_bbox)
        is_smooth_l1 = isinstance(self.loss_bbox, SmoothL1Loss | stock_losses.SmoothL1Loss)
        if is_smooth_l1 and "beta" not in loss_bbox:
            self.loss_bbox.beta = (self.train_cfg or {}).get("smoothl1_beta", self.loss_bbox.beta)

    def loss_by_feat(
        self,
        cls_scores: Sequence[Tensor],
        bbox_preds: Sequence[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[dict],
        batch_gt_instances_ignore: list[InstanceData | None] | None = None,
    ) -> dict[str, Tensor]:
        """``loss_cls`` and ``loss_bbox`` of a batch, each a scalar."""
        num_images, device = len(batch_gt_instances), cls_scores[0].device
        grid = prior_grid(self.prior_generator, cls_scores)
        objects = Objects.of(batch_gt_instances, device)
        matched, divisor = self._assign(
            grid, objects, batch_gt_instances, batch_img_metas, batch_gt_instances_ignore
        )

        is_positive = matched >= 0
        positives = is_positive.sum(1)
        negatives = (positives * self.train_cfg.get("neg_pos_ratio", 3)).long()
        taught = positives + torch.minimum(negatives, (matched == BACKGROUND).sum(1))
        positive_counts, taught_counts = torch.stack([positives, taught]).tolist()
        if divisor is None:
            # As in mmdet, an image with no positive counts as one.
            divisor = sum(max(count, 1) for count in positive_counts)

        # One ranking puts each image's positives first and its hardest negatives next.
        hardness = background_losses(cls_scores, self.cls_out_channels)
        hardness.masked_fill_(is_positive, torch.inf).masked_fill_(matched == IGNORED, -torch.inf)
        ranked = hardness.topk(max(taught_counts), dim=1).indices
        wanted = torch.arange(ranked.shape[1], device=device) < taught[:, None]
        images = torch.arange(num_images, device=device)[:, None]
        slots, _ = select_slots(grid, num_images, images, ranked, wanted)
        matched = matched[slots.images, slots.priors]

        # BACKGROUND, as an index, reads the label at the end.
        by_image = [instances.labels for instances in batch_gt_instances]
        labels = torch.cat([*by_image, matched.new_full((1,), self.num_classes)]).long()[matched]
        logits = read_slots(cls_scores, self.cls_out_channels, slots)
        class_losses = F.cross_entropy(logits, labels, reduction="none")
        if (positive_weight := self.train_cfg.get("pos_weight", -1)) > 0:
            class_losses = class_losses * torch.where(matched >= 0, positive_weight, 1.0)

        rows = (matched < 0).byte().argsort(stable=True)[: sum(positive_counts)]
        deltas = read_slots(bbox_preds, self.bbox_coder.encode_size, slots).index_select(0, rows)
        anchors, targets = grid.boxes[slots.priors[rows]], objects.boxes[matched[rows]]
        return dict(
            loss_cls=class_losses.sum() / divisor,
            loss_bbox=anchor_box_loss(self, anchors, deltas, targets, divisor),
        )

    def _assign(
        self,
        grid: PriorGrid,
        objects: Objects,
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[dict],
        batch_ignored: list[InstanceData | None] | None,
    ) -> tuple[Tensor, int | None]:
        """(B, N) matches as ``assign_batch`` gives them, and the sampler's divisor if it ran."""
        usable = usable_priors(grid, batch_img_metas, self.train_cfg.get("allowed_border", -1))
        if can_assign_batch(self.assigner) and type(self.sampler) is PseudoSampler:
            ignored = Objects.of(batch_ignored, usable.device)
            return assign_batch(self.assigner, grid.boxes, usable, objects, ignored), None

        matched = torch.full_like(usable, IGNORED, dtype=torch.long)
        first_object = divisor = 0
        for image, instances in enumerate(batch_gt_instances):
            indices = usable[image].nonzero()[:, 0]
            priors = InstanceData(priors=grid.boxes[indices])
            ignore = batch_ignored[image] if batch_ignored else None
            assignment = self.assigner.assign(priors, instances, ignore)
            sample = self.sampler.sample(assignment, priors, instances)
            matched[image, indices[sample.neg_inds]] = BACKGROUND
            matched[image, indices[sample.pos_inds]] = first_object + sample.pos_assigned_gt_inds
            first_object += len(instances)
            divisor += sample.avg_factor
        return matched, divisor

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
        """Each image's detections."""
        cfg = self.test_cfg if cfg is None else cfg
        threshold = cfg.get("score_thr", 0)
        grid = prior_grid(self.prior_generator, cls_scores)

        likely = may_score_above(cls_scores, self.cls_out_channels, threshold)
        slots, counts = slots_by_image(grid, likely)
        all_scores = read_slots(cls_scores, self.cls_out_channels, slots).softmax(1)[:, :-1]
        deltas = read_slots(bbox_preds, self.bbox_coder.encode_size, slots)
        all_boxes = decode_batch(
            self.bbox_coder, grid.boxes[slots.priors], deltas, counts, batch_img_metas
        )

        per_image = all_boxes, all_scores.split(counts), grid.levels[slots.priors].split(counts)
        detections = []
        for img_meta, boxes, scores, levels in zip(batch_img_metas, *per_image, strict=True):
            rows, labels = _candidates(scores, levels, cfg, ranked=not with_nms)
            candidates = boxes.index_select(0, rows), scores[rows, labels], labels
            detections.append(finish_image(*candidates, img_meta, cfg, rescale, with_nms))
        return detections


def _candidates(scores: Tensor, levels: Tensor, cfg: dict, ranked: bool) -> tuple[Tensor, Tensor]:
    """The rows and labels in one image's (R, C) scores that go on to NMS."""
    per_class, per_level = cap(cfg, "nms_pre_per_class"), cap(cfg, "nms_pre")
    passes = scores > cfg.get("score_thr", 0)
    if per_class is not None:
        passes = thinned(passes, scores, per_class)
    elif per_level is not None and passes.count_nonzero() > 8 * per_level:
        sizes = levels.bincount().tolist()
        parts = zip(passes.split(sizes), scores.split(sizes), strict=True)
        passes = torch.cat([thinned_overall(*part, per_level) for part in parts])

    rows, labels = passes.nonzero().unbind(1)
    if per_class is not None and len(rows) > per_class:
        best = best_first(scores[rows, labels], per_class, labels)
        rows, labels = rows[best], labels[best]
    if ranked or (per_level is not None and len(rows) > per_level):
        best = best_first(scores[rows, labels], per_level, levels[rows])
        rows, labels = rows[best], labels[best]
    return rows, labels
