"""A spatial index of kept boxes, so that compiled NMS tests a box against its neighbours alone.

Every box is given a column in the table of kept boxes beforehand, beside boxes of its class, size
and place, and is written there if it is kept. Above that table stands a tree: a column of its level
1 describes the boxes in one block of the table, a column of level 2 one block of level 1, and so
on. A search enters only the blocks that could hold a box of enough IoU. So the choice of columns
decides the speed, and never the result.
"""

from typing import NamedTuple

import numpy as np

from mmdet_diou import geometry
from mmdet_diou.geometry import Box, Number
from mmdet_diou.jit import scalars
from mmdet_diou.jit.decorators import inlined, njit
from mmdet_diou.ops import nms_sorting
from mmdet_diou.ops.nms_lanes import (
    GREATEST_AREA,
    LANE_BITS,
    LEAST_AREA,
    empty_table,
    groups_passing,
    place,
    trailing_zeros,
)
from mmdet_diou.ops.pair_kernels import LANES

# How many searches' results are held at once. At most LANES.
SEARCHES = 8
# Enough for 2³² columns.
_LEVELS = 9


class Index(NamedTuple):
    columns: np.ndarray
    # The levels side by side, and the block at which each starts.
    tree: np.ndarray
    levels: np.ndarray
    # A row for each search, in which it lists blocks, and the part of that row with its result.
    blocks: np.ndarray
    found: np.ndarray
    # One block with the boxes that were kept last, which a search made before them has not seen.
    latest: np.ndarray


def empty_index(boxes: np.ndarray, labels: np.ndarray) -> Index:
    columns, levels, tree = _laid_out(boxes, labels)
    blocks = np.empty((SEARCHES, (len(tree) + 1) * LANES), np.int32)
    found = np.empty((SEARCHES, 2), np.int64)
    return Index(columns, tree, levels, blocks, found, empty_table(1, 4, boxes))


@njit
def _laid_out(boxes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    classes, free = nms_sorting.classes_and_starts(labels, len(boxes) // 4)
    columns, order = np.empty(len(classes), np.uint32), nms_sorting.spatial_order(boxes)
    for i in range(len(order)):
        box = np.uint64(order[i])
        columns[box] = free[np.uint64(classes[box])]
        free[np.uint64(classes[box])] += 1
    levels, blocks = np.empty(_LEVELS, np.int64), 0
    for level in range(1, _LEVELS):
        levels[level] = blocks
        blocks += (free[-1] >> (LANE_BITS * (level + 1))) + 1
    return columns, levels, empty_table(blocks, 6, boxes)


@inlined
def _height(start: int, end: int) -> int:
    """The lowest level, from 1, at which the columns from ``start`` to ``end`` span few blocks."""
    level = 1
    while (end - start) >> (LANE_BITS * level) > 2 * LANES:
        level += 1
    return level


@inlined
def add(tree: np.ndarray, levels: np.ndarray, start: int, end: int, column: int, box: Box) -> None:
    """Note ``box`` in ``column``, for a class that has the columns from ``start`` to ``end``."""
    area = geometry.area(box)
    for level in range(1, _height(start, end) + 1):
        i, j = place(LANES * levels[level] + (column >> (LANE_BITS * level)))
        # These give their second argument where the first is NaN, as it is in an empty group.
        tree[i, 0, j] = scalars.minimum(tree[i, 0, j], box[0])
        tree[i, 1, j] = scalars.minimum(tree[i, 1, j], box[1])
        tree[i, 2, j] = scalars.maximum(tree[i, 2, j], box[2])
        tree[i, 3, j] = scalars.maximum(tree[i, 3, j], box[3])
        tree[i, LEAST_AREA, j] = scalars.minimum(tree[i, LEAST_AREA, j], area)
        tree[i, GREATEST_AREA, j] = scalars.maximum(tree[i, GREATEST_AREA, j], area)


@inlined
def search(
    tree: np.ndarray,
    levels: np.ndarray,
    start: int,
    end: int,
    box: Box,
    floor: Number,
    queue: np.ndarray,
) -> tuple[int, int]:
    """The blocks from column ``start`` to ``end`` where an IoU with ``box`` may pass ``floor``.

    Returns:
        The part of ``queue`` that lists them.
    """
    top, head, tail = _height(start, end), 0, 0
    shift = LANE_BITS * (top + 1)
    for block in range(start >> shift, ((end - 1) >> shift) + 1):
        queue[np.uint64(tail)] = block
        tail += 1
    for level in range(top, 0, -1):
        shift, first, head = LANE_BITS * level, head, tail
        low, high, base = start >> shift, (end - 1) >> shift, levels[level]
        for i in range(first, head):
            block = queue[np.uint64(i)]
            passing = groups_passing(tree, base + block, box, floor)
            while passing:
                below = LANES * block + trailing_zeros(passing)
                queue[np.uint64(tail)] = below
                # A block at either end also describes columns of another class.
                tail += (low <= below) & (below <= high)
                passing &= passing - 1
    return head, tail
