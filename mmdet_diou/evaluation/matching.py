"""Matching one class's detections to its objects, at every threshold and size range in one pass.

Each pair of a size range and a threshold is a matching of its own, called a lane here. A lane is
one bit of an integer, so a detection is matched in all of them at once. AP needs the precision only
at each true positive, so all that is kept for a detection is one integer, its outcome.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mmdet_diou import geometry
from mmdet_diou.jit import scalars
from mmdet_diou.jit.decorators import inlined, njit

# An area made from corners is a rounding error away from the width × height of a COCO file, which
# would move a box of exactly 32 × 32 out of one of the two ranges that hold it.
_AREA_SLACK = 1e-7

# An outcome has a bit for each threshold at which the detection is a hit, and from the bit FALSE on
# one for each at which it is a false positive. With neither, it is ignored at that threshold.
FALSE = 16
CUT = -1  # the outcome of a detection beyond the cap


class Matches(NamedTuple):
    """What became of a run's detections and of the N objects, for objects of any size."""

    # For each class that has objects: its detections' rows, best first, and their outcomes.
    ranked: dict[int, tuple[NDArray[np.intp], NDArray[np.int32]]]
    found_at: NDArray[np.int64]  # (N,) a bit for each threshold at which the object is found
    fits: NDArray[np.float64]  # (N,) its overlap with the detection that finds it at 0.5, or 0


@inlined
def _area(box: geometry.Box, pixel: float) -> float:
    width, height = geometry.sides(box)
    return (width + pixel) * (height + pixel)


@inlined
def overlap_above(
    floor: float, found: geometry.Box, true: geometry.Box, pixel: float, giou: bool, is_crowd: bool
) -> float:
    """The overlap, or 0 for a pair that is plainly under ``floor``, as most are."""
    shared = geometry.intersection(scalars, found, true, pixel)
    union = _area(found, pixel) if is_crowd else _area(found, pixel) + _area(true, pixel) - shared
    if shared <= 0.998 * floor * union or shared <= 0:  # GIoU is never above IoU
        return 0.0
    if giou:
        enclosing = geometry.enclosing_area(scalars, found, true, pixel)
        return geometry.giou_from(scalars, shared, union, enclosing)
    return geometry.iou_from(scalars, shared, union)


@njit
def match_class(
    boxes: NDArray,
    images: NDArray,
    objects: tuple[NDArray, NDArray, NDArray, NDArray],
    image_count: int,
    thresholds: NDArray,
    size_ranges: NDArray,
    caps: NDArray,
    rules: tuple[float, bool, bool],
) -> tuple[NDArray, NDArray, NDArray, int, tuple[NDArray, NDArray, NDArray]]:
    """Walk down the detections ``boxes`` in ``images``, which come best score first.

    ``objects`` are boxes, ascending image indices, ignore flags, and whether each counts in each
    size range. ``thresholds`` ascend from 0.5. ``caps`` ascend, and the last limits the detections
    of an image. ``rules`` are the pixel to add, whether to use GIoU, and whether to choose as COCO.

    Returns the precision at each true positive (range, object, threshold), the number of those
    (range, threshold), their number under each cap (cap, threshold), how many the cap cut, and
    the outcomes, ``found_at`` and ``fits`` of :class:`Matches`.
    """
    true_boxes, true_images, ignored, counted = objects
    pixel, giou, as_coco = rules
    sizes, steps = len(size_ranges), len(thresholds)
    all_steps = (1 << steps) - 1
    in_every_size = 0  # times a set of steps, gives those steps' lanes
    for size in range(sizes):
        in_every_size |= 1 << (size * steps)

    first, end, seen = 0, 1, 2
    per_image = np.zeros((image_count, 3), np.int32)
    counts_in = np.zeros(len(true_images), np.int64)
    for row in range(len(true_images)):
        image = true_images[row]
        if per_image[image, end] == 0:
            per_image[image, first] = row
        per_image[image, end] = row + 1
        for size in range(sizes):
            counts_in[row] |= (all_steps * counted[row, size]) << (size * steps)

    precisions = np.zeros((sizes, len(true_images), steps))
    hits = np.zeros((sizes, steps), np.int64)
    hits_under_cap = np.zeros((len(caps), steps), np.int64)
    # False positives are the detections in a size range, less those that matched an object.
    in_range = np.zeros(sizes, np.int64)
    matched_in_range = np.zeros((sizes, steps), np.int64)
    taken_in = np.zeros(len(true_images), np.int64)
    candidates = np.empty(len(true_images), np.int64)
    overlaps = np.empty(len(true_images))
    outcomes = np.empty(len(images), np.int32)
    fits = np.zeros(len(true_images))
    cut = 0

    for row in range(len(images)):
        image = images[row]
        rank = per_image[image, seen]
        per_image[image, seen] = rank + 1
        if rank >= caps[-1]:
            cut += 1
            outcomes[row] = CUT
            continue
        box = (boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3])

        # The objects in order of preference. COCO takes the last of equals, and goes on to the
        # next best when one is taken. VOC takes the first of equals, and tries no other.
        count = 0
        for n in range(per_image[image, first], per_image[image, end]):
            true_box = (true_boxes[n, 0], true_boxes[n, 1], true_boxes[n, 2], true_boxes[n, 3])
            overlap = overlap_above(0.5, box, true_box, pixel, giou, as_coco and ignored[n])
            if overlap < thresholds[0] or (not as_coco and count and overlap <= overlaps[0]):
                continue
            slot = count if as_coco else 0
            count = slot + 1
            while slot and overlaps[slot - 1] <= overlap:
                candidates[slot], overlaps[slot] = candidates[slot - 1], overlaps[slot - 1]
                slot -= 1
            candidates[slot], overlaps[slot] = n, overlap

        # An object that does not count is matched only in lanes where none that counts is.
        matched = true_positive = 0
        for counting in range(1, -1, -1):
            for slot in range(count):
                n = candidates[slot]
                met = 0
                for step in range(steps):
                    met |= (overlaps[slot] >= thresholds[step]) << step
                lanes = met * in_every_size & ~(matched | taken_in[n])
                lanes &= counts_in[n] if counting else ~counts_in[n]
                matched |= lanes
                true_positive |= lanes * counting
                if not ignored[n]:
                    taken_in[n] |= lanes
                if lanes & counting:
                    fits[n] = overlaps[slot]

        area = geometry.area(box)
        for size in range(sizes):
            low, high = size_ranges[size, 0] - _AREA_SLACK, size_ranges[size, 1] + _AREA_SLACK
            inside = (area >= low) & (area <= high)
            in_range[size] += inside
            if size == 0:
                false_at = ~matched & all_steps * inside
                outcomes[row] = true_positive & all_steps | false_at << FALSE
            if not (matched >> (size * steps)) & all_steps:
                continue
            for step in range(steps):
                lane = size * steps + step
                matched_in_range[size, step] += inside & (matched >> lane)
                if (true_positive >> lane) & 1:
                    found = hits[size, step] + 1
                    false = in_range[size] - matched_in_range[size, step]
                    precisions[size, found - 1, step] = found / (found + false)
                    hits[size, step] = found
        if true_positive:
            for cap in range(len(caps)):
                for step in range(steps):
                    hits_under_cap[cap, step] += (rank < caps[cap]) & (true_positive >> step)
    for row in range(len(true_images)):
        taken_in[row] &= counts_in[row] & all_steps
    return precisions, hits, hits_under_cap, cut, (outcomes, taken_in, fits)


@njit
def interpolate(precisions: NDArray, totals: NDArray, recalls: NDArray) -> tuple[NDArray, NDArray]:
    """The best precision at each of ``recalls`` or beyond, and the area under that curve.

    ``precisions`` are :func:`match_class`'s, and ``totals`` the objects in each size range. The
    results are (range, recall, threshold) and (range, threshold); NaN for a range with no object.
    """
    sizes, _, steps = precisions.shape
    samples = np.full((sizes, len(recalls), steps), np.nan)
    areas = np.zeros((sizes, steps))
    for size in range(sizes):
        total, point = totals[size], len(recalls) - 1
        best = np.zeros(steps)
        for found in range(total, 0, -1):
            for step in range(steps):
                best[step] = max(best[step], precisions[size, found - 1, step])
                areas[size, step] += best[step]
            while point >= 0 and (found == 1 or (found - 1) / total < recalls[point]):
                for step in range(steps):
                    samples[size, point, step] = best[step]
                point -= 1
        for step in range(steps):
            areas[size, step] /= total
    return samples, areas


def average_precision(
    precisions: NDArray, totals: NDArray, recalls: NDArray | None
) -> tuple[NDArray, NDArray]:
    """AP (range, threshold) over ``recalls``, or the whole area for None; and the curves."""
    curves, areas = interpolate(precisions, totals, np.empty(0) if recalls is None else recalls)
    return (areas if recalls is None else curves.sum(axis=1) / len(recalls)), curves
