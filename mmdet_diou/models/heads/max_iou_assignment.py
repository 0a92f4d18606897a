"""mmdet's ``MaxIoUAssigner`` for a whole batch at once, with the same result."""

import numpy as np
import torch
from mmdet.models.task_modules import BaseAssigner, BboxOverlaps2D, MaxIoUAssigner
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor

from mmdet_diou.models.heads import kernels
from mmdet_diou.models.heads.objects import Objects
from mmdet_diou.ops import inputs

# What a prior holds when it is not matched with the index of an object.
BACKGROUND = -1
IGNORED = -2


def can_assign_batch(assigner: BaseAssigner) -> bool:
    """Whether :func:`assign_batch` does what ``assigner`` does. A subclass may do anything."""
    return (
        type(assigner) is MaxIoUAssigner
        and type(assigner.iou_calculator) is BboxOverlaps2D
        and assigner.iou_calculator.dtype is None
        and assigner.perm_repeat_gt_cfg is None
    )


def assign_batch(
    assigner: MaxIoUAssigner, priors: Tensor, usable: Tensor, objects: Objects, ignored: Objects
) -> Tensor:
    """(B, N): each prior's object, as an index into ``objects``, or BACKGROUND or IGNORED.

    ``priors`` is (N, 4), and ``usable`` (B, N) says which of them take part in each image.
    """
    # The overlap that stands in for a prior's own: -1 in an ignored region, as in mmdet, and
    # lower still for an unusable prior, which mmdet never shows to its assigner.
    overrides = torch.where(usable, 0.0, -2.0)
    if assigner.ignore_iof_thr > 0 and len(ignored.boxes):
        covered = _in_ignored_region(assigner, priors, ignored, len(usable))
        overrides.masked_fill_(covered & usable, -1.0)
    best_overlaps, best_objects, claims = _match(assigner, priors, overrides, objects)

    band = assigner.neg_iou_thr
    low, high = band if isinstance(band, tuple | list) else (0.0, band)
    # In an image with no object, which alone has no best object, every prior is background.
    is_background = (best_overlaps >= low) & (best_overlaps < high) | (best_objects < 0)
    # True counts as 1, which turns IGNORED (-2) into BACKGROUND (-1).
    matched = (is_background & usable).int().add_(IGNORED)
    matched = torch.where(best_overlaps >= assigner.pos_iou_thr, best_objects, matched)
    return torch.where(claims >= 0, claims, matched) if assigner.match_low_quality else matched


def _in_ignored_region(
    assigner: MaxIoUAssigner, priors: Tensor, ignored: Objects, num_images: int
) -> Tensor:
    hits = priors.new_zeros(num_images, len(priors))
    for _, chunk in ignored.chunks(len(priors)):
        if assigner.ignore_wrt_candidates:
            shares = bbox_overlaps(priors, chunk.boxes, mode="iof").T
        else:
            shares = bbox_overlaps(chunk.boxes, priors, mode="iof")
        hits.index_add_(0, chunk.images, (shares > assigner.ignore_iof_thr).to(hits.dtype))
    return hits > 0


def _match(
    assigner: MaxIoUAssigner, priors: Tensor, overrides: Tensor, objects: Objects
) -> tuple[Tensor, Tensor, Tensor]:
    """For each prior: its best overlap, the first object that gives it, and the last object whose
    own best prior it is. An index is -1 where there is no such object.

    A small object lies wholly inside many priors of one size, and float32 rounding decides which
    is its best. So the overlaps are mmdet's own, to the bit.
    """
    best_overlaps = torch.full_like(overrides, -torch.inf)
    best_objects = torch.full_like(overrides, -1, dtype=torch.int32)
    claims = best_objects.clone()
    if inputs.runs_compiled(priors):
        given = (each.numpy() for each in (priors.T.contiguous(), overrides.contiguous(), *objects))
        outputs = (each.numpy() for each in (best_overlaps, best_objects, claims))
        rules = np.float32(assigner.min_pos_iou), bool(assigner.gt_max_assign_all)
        kernels.match_priors(*given, *rules, *outputs)
        return best_overlaps, best_objects, claims

    for start, chunk in objects.chunks(len(priors)):
        override = overrides[chunk.images]
        overlaps = torch.where(override < 0, override, bbox_overlaps(chunk.boxes, priors))
        images = chunk.images[:, None].expand_as(overlaps)
        indices = torch.arange(start, start + len(overlaps), device=priors.device).int()[:, None]

        raised = best_overlaps.scatter_reduce(0, images, overlaps, "amax")
        past_last = len(objects.boxes)
        ties = torch.where(overlaps == raised[chunk.images], indices, past_last)
        first = torch.full_like(best_objects, past_last).scatter_reduce_(0, images, ties, "amin")
        best_objects = torch.where(raised > best_overlaps, first, best_objects)
        best_overlaps = raised

        peaks, peak_priors = overlaps.max(1, keepdim=True)
        if assigner.gt_max_assign_all:
            at_peak = overlaps == peaks
        else:
            at_peak = torch.arange(len(priors), device=priors.device) == peak_priors
        claimants = torch.where(peaks >= assigner.min_pos_iou, indices, -1)
        claims.scatter_reduce_(0, images, torch.where(at_peak, claimants, -1), "amax")
    return best_overlaps, best_objects, claims
