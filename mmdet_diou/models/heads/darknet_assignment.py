"""Darknet's assignment of objects to YOLOv3's priors, for a whole batch at once."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor

from mmdet_diou.models.heads import kernels
from mmdet_diou.models.heads.objects import Objects
from mmdet_diou.models.heads.priors import PriorGrid, Slots, select_slots


@lru_cache(maxsize=12)
def _anchor_tables(grid: PriorGrid) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """For each anchor: its size, its level's stride and last cell, the steps in prior index from
    one cell to the next, all four as (x, y); and its prior index in the first cell."""
    sizes, strides, last_cells, steps, firsts = [], [], [], [], []
    for level, (rows, columns) in enumerate(grid.map_sizes):
        anchors = grid.generator.base_anchors[level].tolist()
        for index, (x1, y1, x2, y2) in enumerate(anchors):
            sizes.append((x2 - x1, y2 - y1))
            strides.append(grid.generator.strides[level])
            last_cells.append((columns - 1, rows - 1))
            steps.append((len(anchors), len(anchors) * columns))
            firsts.append(sum(grid.level_sizes[:level]) + index)
    device = grid.boxes.device
    return (
        torch.tensor(sizes, device=device),
        torch.tensor(strides, device=device),
        torch.tensor(last_cells, device=device),
        torch.tensor(steps, device=device),
        torch.tensor(firsts, device=device),
    )


def assign_by_shape(grid: PriorGrid, objects: Objects, num_images: int) -> tuple[Slots, Tensor]:
    """Give each object the anchor nearest its shape, in the cell of its centre.

    Returns the positive slots and the index of each one's object. Of equally good anchors the
    first wins; of objects that want one slot the last does, as in Darknet.
    """
    anchor_sizes, strides, last_cells, steps, firsts = _anchor_tables(grid)
    low, high = objects.boxes.split(2, dim=1)
    sizes = (high - low)[:, None]
    shared = torch.minimum(sizes, anchor_sizes).prod(2)
    anchors = (shared / (sizes.prod(2) + anchor_sizes.prod(1) - shared)).argmax(1)

    # A centre on the image's right or bottom edge belongs to the last cell, not the one past it.
    cells = ((low + high) * 0.5 / strides[anchors]).long().clamp_(min=0)
    cells = torch.minimum(cells, last_cells[anchors])
    priors = firsts[anchors] + (cells * steps[anchors]).sum(1)

    keys, order = (priors * num_images + objects.images).sort(stable=True)
    is_last = keys.diff(append=keys.new_full((1,), -1)) != 0
    slots, chosen = select_slots(grid, num_images, objects.images[order], priors[order], is_last)
    return slots, order[chosen]


def overlaps_an_object(boxes: Tensor, objects: Objects, threshold: float) -> Tensor:
    """Which of (B, N, 4) boxes have an IoU above ``threshold`` with an object of their image."""
    hits = boxes.new_zeros(boxes.shape[:2])
    for _, chunk in objects.chunks(boxes.shape[1]):
        overlaps = bbox_overlaps(chunk.boxes[:, None], boxes[chunk.images])[:, 0]
        hits.index_add_(0, chunk.images, (overlaps > threshold).to(hits.dtype))
    return hits > 0


def predicts_an_object(
    levels: Sequence[Tensor],
    grid: PriorGrid,
    strides: Sequence[int],
    objects: Objects,
    threshold: float,
) -> Tensor:
    """:func:`overlaps_an_object` on the CPU, straight from each level's (B, A, 4, H, W) outputs."""
    boxes, images = objects.boxes.numpy(), objects.images.numpy()
    marks = []
    for outputs, anchors, stride in zip(levels, grid.generator.base_anchors, strides, strict=True):
        near = np.zeros((len(outputs), *outputs.shape[3:], len(anchors)), bool)
        kernels.mark_boxes_near_objects(
            outputs.numpy(), anchors.numpy(), stride, boxes, images, threshold, near
        )
        marks.append(near.reshape(len(near), -1))
    return torch.from_numpy(np.concatenate(marks, axis=1))
