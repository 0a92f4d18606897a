"""The experiment as one would write it with torchvision's losses and autograd."""

import itertools

import torch
from torchvision import ops
from torchvision.ops._utils import _loss_inter_union

RATIOS = (1 / 4, 1 / 3, 1 / 2, 1, 2, 3, 4)
AREAS = (0.5, 0.67, 0.75, 1, 1.33, 1.5, 2)


def iou_loss(pred, target, eps=0):
    shared, union = _loss_inter_union(pred, target)
    return 1 - shared / (union + eps)


LOSSES = {
    "iou": iou_loss,
    "giou": ops.generalized_box_iou_loss,
    "diou": ops.distance_box_iou_loss,
    "ciou": ops.complete_box_iou_loss,
}


def all_cases(start_points, dtype=torch.float64):
    """Anchors and targets, each (343 × points, 4) of cx, cy, w, h, grouped by start point."""
    sizes = torch.tensor(
        [
            [(area * ratio) ** 0.5, (area / ratio) ** 0.5, target**0.5, target**-0.5]
            for target, area, ratio in itertools.product(RATIOS, AREAS, RATIOS)
        ],
        dtype=dtype,
    )
    centres = torch.as_tensor(start_points, dtype=dtype).repeat_interleave(len(sizes), 0)
    sizes = sizes.repeat(len(start_points), 1)
    anchors = torch.cat([centres, sizes[:, :2]], 1)
    return anchors, torch.cat([torch.full_like(centres, 10), sizes[:, 2:]], 1)


def corners(boxes):
    return ops.box_convert(boxes, "cxcywh", "xyxy")


def descend_by_autograd(loss, boxes, targets, steps):
    """The error sum at the start and after each step, and the final boxes."""
    goals = corners(targets)
    sums = [(boxes - targets).abs().sum().item()]
    for step in range(1, steps + 1):
        rate = 0.1 if step <= 0.8 * steps else 0.01 if step <= 0.9 * steps else 0.001
        moving = boxes.detach().requires_grad_()
        pred = corners(moving)
        (slopes,) = torch.autograd.grad(loss(pred, goals).sum(), moving)
        boxes = boxes - rate * (1 + iou_loss(pred.detach(), goals))[:, None] * slopes
        sums.append((boxes - targets).abs().sum().item())
    return sums, boxes
