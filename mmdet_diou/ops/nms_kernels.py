"""Compiled NMS, for any formula, in memory linear in the number of boxes.

Boxes are visited best first, and each is tested against the kept boxes of its class alone. If the
formula is never above IoU, vector instructions test IoU first, and the formula runs on the few
boxes that pass. Where a class then keeps many boxes, the visit starts again with a spatial index.
Any other formula runs on every kept box of the class.

numba drops the branches that an argument of None rules out. So the index and the variants are
compiled only for those who use them.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import carray, extending

from mmdet_diou import geometry
from mmdet_diou.geometry import INFINITY, ZERO, Box, Number
from mmdet_diou.jit import scalars
from mmdet_diou.jit.decorators import inlined, njit
from mmdet_diou.ops import nms_calls, nms_index, nms_lanes, nms_sorting, nms_variants
from mmdet_diou.ops.nms_index import SEARCHES, Index
from mmdet_diou.ops.nms_lanes import LANE_BITS, boxes_passing, prefetch, prefetch_block
from mmdet_diou.ops.nms_variants import MERGE_OVERLAP, SCORE_PENALTY, WEIGHTED
from mmdet_diou.ops.pair_kernels import LANES, box_at, padded

# Whenever a class has kept a multiple of the first number, the visit is given up for the index if
# the class is on course to keep more than the second. Fewer are quicker to test one and all.
_LOOK_EVERY, _CROWD = 512, 2048

# For code that makes no array. numba would otherwise count references, atomically, for each box.
_UNCOUNTED: Any = {**scalars.JIT_OPTIONS, "_nrt": False}
_uncounted = extending.register_jitable(**_UNCOUNTED)


class _Test(NamedTuple):
    loop: int
    options: np.ndarray
    never_above_iou: bool
    threshold: Number
    # A kept box bears on a later one only if their IoU is above this.
    least_iou: Number
    # The kept boxes, and room for the formula's results on one block.
    kept: np.ndarray
    values: np.ndarray


class _Revision(NamedTuple):
    variant: int
    # The overlap above which a kept box counts.
    floor: Number
    # Room for the kept columns near a box, and for a block of their boxes.
    sources: np.ndarray
    near: np.ndarray
    # For each kept column, its box's row in the input.
    owners: np.ndarray


@inlined
def _any_above(test: _Test, table: np.ndarray, block: int, lane: int, count: int, box: Box) -> bool:
    """Run the formula on ``count`` boxes of a block, and say whether one suppresses ``box``."""
    start = 4 * LANES * block + lane
    nms_calls.overlaps(test.loop, test.options, table, start, count, box, test.values)
    above = False
    for j in range(count):
        above |= test.values[j] > test.threshold
    return above


@inlined
def _block_suppresses(test: _Test, block: int, box: Box) -> bool:
    passing = boxes_passing(test.kept, block, box, test.threshold)
    while passing:
        if _any_above(test, test.kept, block, nms_lanes.trailing_zeros(passing), 1, box):
            return True
        passing &= passing - 1
    return False


@inlined
def _list_suppresses(test: _Test, start: int, end: int, box: Box) -> bool:
    """Whether a kept box from column ``start`` to ``end`` suppresses ``box``."""
    block, last = start >> LANE_BITS, (end - 1) >> LANE_BITS
    while block <= last:
        if test.never_above_iou:
            # A loop of its own, as one with a call in it could not keep the box in registers.
            while block < last and not boxes_passing(test.kept, block, box, test.threshold):
                block += 1
            if _block_suppresses(test, block, box):
                return True
        elif _any_above(test, test.kept, block, 0, min(LANES, end - LANES * block), box):
            return True
        block += 1
    return False


@inlined
def _note_near(test: _Test, block: int, box: Box, sources: np.ndarray, count: int) -> int:
    """Add to the ``count`` in ``sources`` the block's columns that may bear on ``box``."""
    passing = boxes_passing(test.kept, block, box, test.least_iou)
    # Few pass, and unpredictably. So the first is noted, and counted if real, with no branch.
    while True:
        sources[np.uint64(count)] = LANES * block + nms_lanes.trailing_zeros(passing)
        count += passing != 0
        passing &= passing - 1
        if not passing:
            return count


@inlined
def _revise(
    test: _Test, revision: _Revision, count: int, row: int, box: Box, score: Number, out: np.ndarray
) -> bool:
    """Apply a variant to ``box`` and the kept boxes noted, and say whether one suppresses it."""
    suppressed, squares = False, geometry.constant(0.0, score)
    for first in range(0, count, LANES):
        length = min(LANES, count - first)
        for j in range(length):
            nms_lanes.put(revision.near, j, nms_lanes.get(test.kept, revision.sources[first + j]))
        suppressed |= _any_above(test, revision.near, 0, 0, length, box)
        for j in range(length):
            overlap, other = test.values[j], nms_lanes.get(revision.near, j)
            if revision.variant == SCORE_PENALTY:
                squares += scalars.where(overlap > revision.floor, overlap * overlap, ZERO)
            elif overlap > revision.floor and revision.variant == WEIGHTED:
                weight, owner = overlap * score, revision.owners[revision.sources[first + j]]
                for side in range(4):
                    out[owner, side] += weight * (box[side] - other[side])
                out[owner, 4] += weight
            elif overlap > revision.floor:
                distance = geometry.centre_distance(scalars, other, box)
                out[row, 0] *= nms_variants.penalty(scalars, revision.variant, overlap, distance)
    if revision.variant == SCORE_PENALTY:
        # The product of its factors is one such factor, which spares an exponential for each.
        out[row, 0] = nms_variants.penalty(scalars, revision.variant, math.sqrt(squares), ZERO)
    return suppressed


@inlined
def _takes_part(box: Box) -> bool:
    """A box with no area, or one that is not finite, is kept and bears on no other."""
    return ZERO < geometry.area(box) < INFINITY


@inlined
def _search(
    test: _Test,
    index: Index,
    boxes: np.ndarray,
    classes: np.ndarray,
    starts: np.ndarray,
    row: int,
    slot: int,
    one_will_do: bool,
) -> None:
    """List in ``slot`` the blocks to test a box against, and start to fetch them.

    A list that ends before it starts says that the box is suppressed.
    """
    box, group = geometry.ordered(scalars, box_at(boxes, row)), classes[np.uint64(row)]
    queue, own = index.blocks[slot], index.columns[np.uint64(row)] >> LANE_BITS
    head, tail = 1, 0
    # What suppresses a box is mostly in its own block, which spares greedy NMS the search.
    if _takes_part(box) and not (one_will_do and _block_suppresses(test, own, box)):
        head, tail = nms_index.search(
            index.tree, index.levels, starts[group], starts[group + 1], box, test.least_iou, queue
        )
        for at in range(head, min(tail, head + 4)):
            prefetch_block(test.kept, queue[np.uint64(at)], 4)
    index.found[slot, 0], index.found[slot, 1] = head, tail


@_uncounted
def _visit(
    boxes: np.ndarray,
    scores: np.ndarray,
    order: np.ndarray,
    classes: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    test: _Test,
    revision: _Revision,
    index: Index | None,
    out: np.ndarray | None,
    most: int,
) -> int:
    """Move the first ``most`` kept boxes to the front of ``order`` and count them, or give −1."""
    count, total, searched = len(order), 0, 0
    for rank in range(count):
        # Scores scatter the visit all over memory, and a large input does not fit the cache.
        coming = order[np.uint64(min(rank + 3 * SEARCHES, count - 1))]
        prefetch(boxes, 4 * coming)
        prefetch(classes, coming)
        row = order[rank]
        box, group = geometry.ordered(scalars, box_at(boxes, row)), classes[np.uint64(row)]
        if index is not None:
            prefetch(index.columns, coming)
            column = index.columns[order[np.uint64(min(rank + 2 * SEARCHES, count - 1))]]
            prefetch_block(test.kept, column >> LANE_BITS, 4)
            prefetch_block(index.tree, column >> (2 * LANE_BITS), 6)
            # Searches run ahead of the visit, so that memory has time to answer. This box's is
            # made again if it may have missed a box that has been kept since.
            stale = boxes_passing(index.latest, 0, box, test.least_iou) != 0
            while stale or searched < min(rank + SEARCHES, count):
                at = rank if stale else searched
                _search(test, index, boxes, classes, starts, order[at], at % SEARCHES, out is None)
                searched, stale = searched + (not stale), False

        if _takes_part(box):
            start, column, suppressed, near = starts[group], ends[group], False, 0
            if index is not None:
                column, slot = np.int64(index.columns[row]), rank % SEARCHES
                head, tail = index.found[slot, 0], index.found[slot, 1]
                suppressed = tail < head
                for at in range(head, tail):
                    block = index.blocks[slot, np.uint64(at)]
                    if out is not None:
                        near = _note_near(test, block, box, revision.sources, near)
                    elif _block_suppresses(test, block, box):
                        suppressed = True
                        break
            elif out is not None:
                for block in range(start >> LANE_BITS, padded(column) >> LANE_BITS):
                    near = _note_near(test, block, box, revision.sources, near)
            else:
                suppressed = _list_suppresses(test, start, column, box)
            if out is not None:
                suppressed = _revise(test, revision, near, row, box, scores[row], out)
                revision.owners[column] = row
            if suppressed:
                continue
            nms_lanes.put(test.kept, column, box)
            ends[group] += 1
            if index is not None:
                nms_index.add(index.tree, index.levels, start, starts[group + 1], column, box)
                nms_lanes.put(index.latest, rank % LANES, box)
            so_far = ends[group] - start
            if index is None and so_far % _LOOK_EVERY == 0 and test.never_above_iou:
                on_course = min(so_far * count // (rank + 1), starts[group + 1] - start, most)
                if on_course > _CROWD:
                    return -1
        order[np.uint64(total)] = row
        total += 1
        if total == most:
            break
    return total


@njit
def kept_indices(
    count: int,
    boxes_at: int,
    scores_at: int,
    labels_at: int,
    loop: int,
    options: np.ndarray,
    never_above_iou: bool,
    threshold: float,
    max_num: int,
    variant: int,
    out: np.ndarray | None,
    index: Index | None,
) -> np.ndarray | None:
    """The first ``max_num`` boxes that greedy NMS keeps; or None, to be called with an ``index``.

    Args:
        boxes_at, scores_at, labels_at: the addresses of ``count`` contiguous rows, since making
            arrays of three tensors takes a seventh of a typical call. Boxes and scores have the
            type of ``options``. Labels are int64, or at 0 for a single class.
        loop, options: the formula, as :func:`nms_calls.overlaps` takes it.
        out: None for greedy NMS. For weighted NMS (boxes, 5), to which each kept box's sums of
            weighted offsets and of weights are added. For a score penalty (boxes, 1), which is
            multiplied by the factors on each score.
    """
    boxes = carray(nms_lanes.pointer(boxes_at), 4 * count, options.dtype)
    scores = carray(nms_lanes.pointer(scores_at), count, options.dtype)
    labels = carray(nms_lanes.pointer(labels_at), count if labels_at else 0, np.int64)
    order = nms_sorting.best_first(scores)
    classes, starts = nms_sorting.classes_and_starts(labels, count)
    ends, values = np.empty(len(starts), np.int64), np.empty(LANES, boxes.dtype)
    for group in range(len(starts)):
        ends[group] = starts[group]
    kept = nms_lanes.empty_table(starts[-1] >> LANE_BITS, 4, boxes)
    limit = geometry.constant(threshold, values[0])
    floor, near, sources, owners = limit, kept, ends, ends
    if out is not None:
        floor = geometry.constant(MERGE_OVERLAP if variant == WEIGHTED else 0.0, limit)
        near = nms_lanes.empty_table(1, 4, boxes)
        sources, owners = np.empty(starts[-1] + 1, np.int64), np.empty(starts[-1], np.int64)
    least_iou = min(limit, floor) if never_above_iou else -INFINITY
    test = _Test(loop, options, never_above_iou, limit, least_iou, kept, values)
    revision = _Revision(variant, floor, sources, near, owners)
    most = max_num if max_num > 0 else count
    total = _visit(boxes, scores, order, classes, starts, ends, test, revision, index, out, most)
    return None if total < 0 else order[:total]
