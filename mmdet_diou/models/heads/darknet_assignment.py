"""Darknet's assignment of objects to YOLOv3's priors, for a whole batch at once."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from mmdet_diou import geometry
from mmdet_diou.models.heads import kernels
from mmdet_diou.models.heads.objects import Objects
from mmdet_diou.models.heads.priors import PriorGrid, Slots, select_slots
from mmdet_diou.ops.pair_tensors import corners


@lru_cache(maxsize=12)
def _anchor_tables(grid: PriorGrid) -> tuple[Tensor, Tensor]:
    """Each anchor's size; and its level's stride, last cell and step in prior index from one cell
    to the next, all as x and y, followed by its prior index in the first cell."""
    sizes, layouts = [], []
    for level, (rows, columns) in enumerate(grid.map_sizes):
        anchors = grid.generator.base_anchors[level].tolist()
        strides, first = grid.generator.strides[level], sum(grid.level_sizes[:level])
        steps = len(anchors), len(anchors) * columns
        for index, (x1, y1, x2, y2) in enumerate(anchors):
            sizes.append((x2 - x1, y2 - y1))
            layouts.append((*strides, columns - 1, rows - 1, *steps, first + index))
    return grid.boxes.new_tensor(sizes), grid.levels.new_tensor(layouts)


def assign_by_shape(grid: PriorGrid, objects: Objects, num_images: int) -> tuple[Slots, Tensor]:
    """Give each object the anchor nearest its shape, in the cell of its centre.

    Returns the positive slots and the index of each one's object. Of equally good anchors the
    first wins; of objects that want one slot the last does, as in Darknet.
    """
    anchor_sizes, layouts = _anchor_tables(grid)
    low, high = objects.boxes.split(2, dim=1)
    sizes = (high - low)[:, None]
    shared = torch.minimum(sizes, anchor_sizes).prod(2)
    anchors = (shared / (sizes.prod(2) + anchor_sizes.prod(1) - shared)).argmax(1)

    strides, last_cells, steps, firsts = layouts[anchors].split(2, dim=1)
    # A centre on the image's right or bottom edge belongs to the last cell, not the one past it.
    cells = torch.minimum(((low + high) * 0.5 / strides).long().clamp_(min=0), last_cells)
    priors = torch.cat([firsts, cells * steps], 1).sum(1)

    keys = priors.add(objects.images, alpha=len(grid))
    indices = torch.arange(len(keys), device=keys.device)
    owners = keys.new_zeros(num_images * len(grid)).scatter_reduce_(0, keys, indices, "amax")
    return select_slots(grid, num_images, objects.images, priors, owners[keys] == indices)


def overlaps_an_object(boxes: Tensor, objects: Objects, threshold: float) -> Tensor:
    """Which of (B, N, 4) boxes have an IoU above ``threshold`` with an object of their image."""
    hits = boxes.new_zeros(boxes.shape[:2])
    for _, chunk in objects.chunks(boxes.shape[1]):
        own_image = corners(boxes[chunk.images])
        overlaps = geometry.iou(torch, corners(chunk.boxes[:, None]), own_image)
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
            outputs.detach().numpy(), anchors.numpy(), stride, boxes, images, threshold, near
        )
        marks.append(near.reshape(len(near), -1))
    return torch.from_numpy(np.concatenate(marks, axis=1))
