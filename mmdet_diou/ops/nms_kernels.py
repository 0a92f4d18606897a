"""Compiled NMS, in memory linear in the number of boxes.

Boxes are visited best first, and each is tested against the kept boxes of its class alone. Those
lie side by side, a row for each coordinate, so that one vector instruction tests many. No kind of
overlap exceeds IoU, so the vector loop needs only IoU, and the full formula runs on its few hits.
"""

import math

import numpy as np

from mmdet_diou import geometry
from mmdet_diou.geometry import DIOU, HALF, ONE, ZERO, Box, Number
from mmdet_diou.jit import scalars
from mmdet_diou.jit.decorators import inlined, njit
from mmdet_diou.ops import nms_variants
from mmdet_diou.ops.pair_kernels import LANES, box_at, padded

# Kept boxes tested before looking whether one was a hit.
_STRIDE = 256


@inlined
def _stable_order(keys: np.ndarray) -> np.ndarray:
    """A radix argsort of int64 keys, read as unsigned, that skips the bits that all keys share."""
    order, spare = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    places = np.empty(256, np.int64)
    differing = 0
    for i in range(len(keys)):
        order[i] = i
        differing |= keys[i] ^ keys[0]
    shift = 0
    while shift < 64:
        if not (differing >> shift) & 1:
            shift += 1
            continue
        for digit in range(256):
            places[digit] = 0
        for i in range(len(keys)):
            places[(keys[i] >> shift) & 255] += 1
        place = 0
        for digit in range(256):
            place, places[digit] = place + places[digit], place
        for i in range(len(keys)):
            index = order[i]
            digit = (keys[np.uint64(index)] >> shift) & 255
            spare[np.uint64(places[digit])] = index
            places[digit] += 1
        order, spare = spare, order
        shift += 8
    return order


@inlined
def _best_first(scores: np.ndarray) -> np.ndarray:
    """As torch's stable descending sort: ties keep their order, and NaN leads."""
    keys = np.empty(len(scores), np.int64)
    for i in range(len(scores)):
        # Adding 0 turns −0 into 0.
        bits = np.float64(scores[i] + 0.0).view(np.int64)
        key = bits if bits < 0 else bits ^ (2**63 - 1)
        keys[i] = key if scores[i] == scores[i] else 0
    return _stable_order(keys)


@inlined
def _classes(labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each box's class, numbered from 0; where each class's columns start, and (so far) end."""
    classes = np.empty(count, np.int64)
    bits = 0
    for i in range(count):
        classes[i] = labels[i] if len(labels) else 0
        bits |= classes[i]
    if not 0 <= bits <= count + 2048:
        order, bits = _stable_order(labels), 0
        for i in range(count):
            bits += i > 0 and labels[order[i]] != labels[order[i - 1]]
            classes[order[i]] = bits
    starts, ends = np.empty(bits + 2, np.int64), np.empty(bits + 1, np.int64)
    for group in range(len(ends)):
        ends[group] = 0
    for i in range(count):
        ends[np.uint64(classes[i])] += 1
    starts[0] = 0
    for group in range(len(ends)):
        starts[group + 1] = starts[group] + padded(ends[group])
        ends[group] = starts[group]
    return classes, starts, ends


@inlined
def _column(kept: np.ndarray, column: int) -> Box:
    j = np.uint64(column)
    return kept[0, j], kept[1, j], kept[2, j], kept[3, j]


@inlined
def _append(kept: np.ndarray, column: int, box: Box) -> None:
    # A class's kept boxes are padded to whole vectors with empty boxes, which overlap nothing.
    if column % LANES == 0:
        for row in range(4):
            for j in range(LANES):
                kept[row, np.uint64(column + j)] = ZERO
    at = np.uint64(column)
    kept[0, at], kept[1, at], kept[2, at], kept[3, at] = box


@inlined
def _finite_box(boxes: np.ndarray, row: int) -> Box:
    """The box with its corners in order, or an empty one where it is not finite."""
    x1, y1, x2, y2 = box_at(boxes, row)
    if ((x1 - x1) + (y1 - y1)) + ((x2 - x2) + (y2 - y2)) != ZERO:
        x1 = y1 = x2 = y2 = geometry.constant(0.0, x1)
    return geometry.ordered(scalars, (x1, y1, x2, y2))


@inlined
def _last_hit(kept: np.ndarray, start: int, count: int, box: Box, threshold: Number) -> Number:
    """The last of ``count`` columns from ``start`` whose IoU passes the threshold, or −1."""
    last = np.int32(-1)
    for j in range(count):
        hit = geometry.iou(scalars, _column(kept, start + j), box) > threshold
        last = max(last, scalars.where(hit, np.int32(j), np.int32(-1)))
    return last


@inlined
def _suppresses(kind: int, kept: Box, box: Box, beta: Number, threshold: Number) -> bool:
    if kind == DIOU and HALF < beta < ONE:
        # R ** beta is then below √R, which settles most cases at a fraction of a power's cost.
        root = math.sqrt(geometry.centre_distance(scalars, kept, box))
        if geometry.iou(scalars, kept, box) - root > threshold:
            return True
    return geometry.overlap(scalars, kind, kept, box, beta) > threshold


@njit
def greedy(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    kind: int,
    threshold: float,
    beta: float,
    max_num: int,
) -> np.ndarray:
    """The indices of the first ``max_num`` kept boxes. ``labels`` is empty for a single class."""
    order = _best_first(scores)
    classes, starts, ends = _classes(labels, len(scores))
    kept = np.empty((4, starts[-1]), boxes.dtype)
    total = 0
    for rank in range(len(order)):
        index = order[rank]
        box, group = _finite_box(boxes, index), classes[index]
        limit, power = geometry.constant(threshold, box[0]), geometry.constant(beta, box[0])
        start, end = starts[group], ends[group]
        dropped = False
        while start < end and not dropped:
            hit = _last_hit(kept, start, min(_STRIDE, padded(end - start)), box, limit)
            while hit >= 0:
                if _suppresses(kind, _column(kept, start + hit), box, power, limit):
                    dropped = True
                    break
                hit = _last_hit(kept, start, hit, box, limit)
            start += _STRIDE
        if not dropped:
            _append(kept, end, box)
            ends[group] = end + 1
            order[total] = index
            total += 1
            if total == max_num:
                break
    return order[:total]


@inlined
def _list_flags(
    flags: np.ndarray, words: np.ndarray, count: int, busy: np.ndarray, out: np.ndarray
) -> int:
    """List where the first ``count`` flags are set, and return how many are.

    Few are, and unpredictably. So they are passed over eight to a word, and without a branch.
    """
    busy_words = found = 0
    for word in range(count // 8):
        busy[np.uint64(busy_words)] = word
        busy_words += words[word] != 0
    for i in range(busy_words):
        for j in range(8):
            position = 8 * busy[i] + j
            out[np.uint64(found)] = position
            found += flags[np.uint64(position)] != 0
    return found


@njit
def revise(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    keep: np.ndarray,
    kind: int,
    beta: float,
    variant: int,
    out: np.ndarray,
) -> None:
    """Apply a variant to the result ``keep`` of :func:`greedy`.

    Weighted NMS adds to ``out``, of shape (kept, 5), each kept box's sums of weighted offsets and
    of weights. A score penalty multiplies ``out``, of shape (boxes, 1), by each box's factors.
    """
    order = _best_first(scores)
    classes, starts, ends = _classes(labels, len(scores))
    kept = np.empty((4, starts[-1]), boxes.dtype)
    places, hits = np.empty(starts[-1], np.int64), np.empty(starts[-1], np.int64)
    flags, busy = np.empty(starts[-1], np.uint8), np.empty(starts[-1], np.int64)
    words = flags.view(np.int64)
    weighted = variant == nms_variants.WEIGHTED
    total = 0
    for rank in range(len(order)):
        index = order[rank]
        box, group = _finite_box(boxes, index), classes[index]
        floor = geometry.constant(nms_variants.MERGE_OVERLAP if weighted else 0.0, box[0])
        start, end = starts[group], ends[group]
        for j in range(padded(end - start)):
            flags[j] = geometry.iou(scalars, _column(kept, start + j), box) > floor
        for j in range(_list_flags(flags, words, padded(end - start), busy, hits)):
            other = _column(kept, start + hits[j])
            overlap = geometry.overlap(scalars, kind, other, box, geometry.constant(beta, floor))
            if overlap > floor and weighted:
                weight, place = overlap * scores[index], places[start + hits[j]]
                for side in range(4):
                    out[place, side] += weight * (box[side] - other[side])
                out[place, 4] += weight
            elif overlap > floor:
                distance = geometry.centre_distance(scalars, other, box)
                out[index, 0] *= nms_variants.penalty(scalars, variant, overlap, distance)
        if total < len(keep) and keep[total] == index:
            _append(kept, end, box)
            places[end], ends[group] = total, end + 1
            total += 1
