"""From one image's scored boxes to its detections: the steps that the dense heads share."""

from collections.abc import Mapping, Sequence
from typing import Any

import mmcv.ops
import torch
from mmdet.models.task_modules import BaseBBoxCoder
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

_STOPS_EARLY = ("mmdet_diou.NMS", "mmdet_diou.DIoUNMS")


def cap(cfg: Mapping[str, Any], key: str) -> int | None:
    """The count that ``cfg`` allows under ``key``; absent, None and -1 all mean no cap."""
    limit = cfg.get(key)
    return None if limit is None or limit < 0 else limit


def thinned(passes: Tensor, scores: Tensor, limit: int | None) -> Tensor:
    """The (R, C) mask ``passes``, less some that are not among their column's ``limit`` best.

    Early in training every score passes, and selecting first spares :func:`best_first` most of its
    sorting.
    """
    if (
        not limit
        or len(passes) <= 2 * limit
        or passes.count_nonzero() <= 2 * limit * passes.shape[1]
    ):
        return passes
    best = torch.where(passes, scores, -1.0).topk(limit, dim=0, sorted=False).values
    return passes & (scores >= best.amin(0))


def thinned_overall(passes: Tensor, scores: Tensor, limit: int | None) -> Tensor:
    """:func:`thinned`, with one limit for all columns together."""
    if not limit:
        return passes
    return thinned(passes.reshape(-1, 1), scores.reshape(-1, 1), limit).view_as(passes)


def best_first(scores: Tensor, limit: int | None, groups: Tensor | None = None) -> Tensor:
    """Indices of the ``limit`` best scores in each group, by group and then by falling score.

    Tied scores keep their order.
    """
    order = scores.argsort(descending=True, stable=True)
    if groups is None:
        return order[:limit]
    groups, by_group = groups[order].sort(stable=True)
    order = order[by_group]
    if limit is None:
        return order
    ranks = torch.arange(len(order), device=order.device) - torch.searchsorted(groups, groups)
    return order[ranks < limit]


def decode_batch(
    coder: BaseBBoxCoder, priors: Tensor, deltas: Tensor, counts: list[int], metas: Sequence[dict]
) -> list[Tensor]:
    """Each image's boxes, clipped to it, from rows that come image by image."""
    shapes = [tuple(meta["img_shape"][:2]) for meta in metas]
    if len(set(shapes)) == 1:
        return list(get_box_tensor(coder.decode(priors, deltas, shapes[0])).split(counts))
    per_image = zip(priors.split(counts), deltas.split(counts), shapes, strict=True)
    return [get_box_tensor(coder.decode(*arguments)) for arguments in per_image]


def finish_image(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor,
    img_meta: Mapping[str, Any],
    cfg: Mapping[str, Any],
    rescale: bool,
    with_nms: bool,
) -> InstanceData:
    """Rescale, drop small boxes, suppress and cap, as a ``test_cfg`` of mmdet's asks."""
    if rescale:
        boxes = boxes * boxes.new_tensor([1 / factor for factor in img_meta["scale_factor"]] * 2)
    min_size = cfg.get("min_bbox_size", -1)
    if min_size >= 0:
        large_enough = boxes[:, 2:] - boxes[:, :2] > min_size
        if not large_enough.all():
            kept = large_enough.all(1).nonzero()[:, 0]
            boxes, scores, labels = boxes[kept], scores[kept], labels[kept]
    if with_nms and len(boxes):
        nms, limit = cfg["nms"], cap(cfg, "max_per_img")
        if limit and nms and nms.get("type") in _STOPS_EARLY:
            nms = {"max_num": limit, **nms}
        # Looked up at each call, because this package replaces it with one that knows DIoU-NMS.
        survivors, kept = mmcv.ops.batched_nms(boxes, scores, labels, nms)
        # Some kinds of NMS move boxes or lower scores, so both come from its result.
        boxes, scores, labels = survivors[:limit, :4], survivors[:limit, 4], labels[kept[:limit]]
    return InstanceData(bboxes=boxes, scores=scores, labels=labels)
