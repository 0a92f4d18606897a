"""Matching one class's detections to its objects, at every threshold and size range in one pass.

AP needs the precision only at each true positive, so nothing is kept for a detection, and the
many that overlap no object cost a count each.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmdet_diou import geometry, scalars
from mmdet_diou.compiled import inlined, njit

# An area made from corners is a rounding error away from the width × height of a COCO file, which
# would move a box of exactly 32 × 32 out of one of the two ranges that hold it.
_AREA_SLACK = 1e-7


@inlined
def _box(boxes: NDArray, row: int) -> geometry.Box:
    return boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]


@inlined
def _area(box: geometry.Box, pixel: float) -> float:
    width, height = geometry.sides(box)
    return (width + pixel) * (height + pixel)


@inlined
def _overlap(
    found: geometry.Box, true: geometry.Box, pixel: float, giou: bool, is_crowd: bool
) -> float:
    shared = geometry.intersection(scalars, found, true, pixel)
    if shared <= 0:
        return 0.0  # or less with GIoU, which is as far below every threshold
    union = _area(found, pixel) if is_crowd else _area(found, pixel) + _area(true, pixel) - shared
    if giou:
        enclosing = geometry.enclosing_area(scalars, found, true, pixel)
        return geometry.giou_from(scalars, shared, union, enclosing)
    return geometry.iou_from(scalars, shared, union)


@inlined
def _choose_as_voc(candidates: NDArray, overlaps: NDArray, count: int, threshold: float) -> Any:
    """The object of most overlap, the first of equals, even if it is taken or difficult."""
    best = 0
    for slot in range(1, count):
        if overlaps[slot] > overlaps[best]:
            best = slot
    return candidates[best] if overlaps[best] >= threshold else -1


@inlined
def _choose_as_coco(
    candidates: NDArray,
    overlaps: NDArray,
    count: int,
    threshold: float,
    taken: NDArray,
    counted: NDArray,
    bit: int,
    size: int,
) -> Any:
    """The free object of most overlap, the last of equals; an ignored one only if no other fits."""
    best, best_overlap, best_counts = -1, 0.0, False
    for slot in range(count):
        candidate = candidates[slot]
        if overlaps[slot] >= threshold and not taken[candidate] & bit:
            counts = counted[size, candidate]
            if counts > best_counts or (counts == best_counts and overlaps[slot] >= best_overlap):
                best, best_overlap, best_counts = candidate, overlaps[slot], counts
    return best


@njit
def match_class(
    ranked: NDArray,
    boxes: NDArray,
    images: NDArray,
    objects: tuple[NDArray, NDArray, NDArray, NDArray],
    thresholds: NDArray,
    size_ranges: NDArray,
    caps: NDArray,
    rules: tuple[float, bool, bool],
    per_image: NDArray,
) -> tuple[NDArray, NDArray, NDArray, int]:
    """Walk down the rows ``ranked`` of ``boxes`` and ``images``, best score first.

    ``objects`` are the class's boxes, ascending image indices, ignore flags, and whether each
    counts in each size range. ``caps`` ascend, and the last limits the detections of an image.
    ``per_image`` is (images, 3) zeros to work in, and is left as zeros.

    Returns the precision at each true positive (range, threshold, object), the number of those
    (range, threshold), their number under each cap (cap, threshold), and how many the cap cut.
    """
    true_boxes, true_images, ignored, counted = objects
    pixel, giou, as_coco = rules
    first, end, seen = 0, 1, 2
    for row in range(len(true_images)):
        image = true_images[row]
        if per_image[image, end] == 0:
            per_image[image, first] = row
        per_image[image, end] = row + 1

    shape = (len(size_ranges), len(thresholds))
    precisions = np.zeros((shape[0], shape[1], len(true_images)))
    hits = np.zeros(shape, np.int64)
    hits_under_cap = np.zeros((len(caps), shape[1]), np.int64)
    # False positives are the detections in a size range, less those that matched an object.
    in_range = np.zeros(shape[0], np.int64)
    matched_in_range = np.zeros(shape, np.int64)
    taken = np.zeros(len(true_images), np.int64)  # a bit for each range and threshold
    candidates = np.empty(len(true_images), np.int64)
    overlaps = np.empty(len(true_images))
    cut = 0

    for row in ranked:
        image = images[row]
        rank = per_image[image, seen]
        per_image[image, seen] = rank + 1
        if rank >= caps[-1]:
            cut += 1
            continue
        box = _box(boxes, row)
        count, largest = 0, 0.0
        for candidate in range(per_image[image, first], per_image[image, end]):
            is_crowd = as_coco and ignored[candidate]
            overlap = _overlap(box, _box(true_boxes, candidate), pixel, giou, is_crowd)
            if overlap >= thresholds[0]:
                candidates[count], overlaps[count] = candidate, overlap
                largest = max(largest, overlap)
                count += 1
        area = geometry.area(box)
        for size in range(shape[0]):
            inside = (area >= size_ranges[size, 0] - _AREA_SLACK) & (
                area <= size_ranges[size, 1] + _AREA_SLACK
            )
            in_range[size] += inside
            for step in range(shape[1]):
                threshold = thresholds[step]
                if threshold > largest:
                    break
                bit = 1 << (size * shape[1] + step)
                if as_coco:
                    chosen = _choose_as_coco(
                        candidates, overlaps, count, threshold, taken, counted, bit, size
                    )
                else:
                    chosen = _choose_as_voc(candidates, overlaps, count, threshold)
                if chosen < 0 or taken[chosen] & bit:
                    continue
                matched_in_range[size, step] += inside
                if not ignored[chosen]:
                    taken[chosen] |= bit
                if counted[size, chosen]:
                    found = hits[size, step] + 1
                    false = in_range[size] - matched_in_range[size, step]
                    precisions[size, step, found - 1] = found / (found + false)
                    hits[size, step] = found
                    if size == 0:
                        for cap in range(len(caps)):
                            hits_under_cap[cap, step] += rank < caps[cap]

    for row in ranked:
        per_image[images[row], seen] = 0
    for image in true_images:
        per_image[image, first] = per_image[image, end] = 0
    return precisions, hits, hits_under_cap, cut
