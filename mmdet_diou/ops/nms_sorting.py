"""The sorting that compiled NMS starts with, in time linear in the number of boxes."""

import numpy as np

from mmdet_diou.geometry import Number
from mmdet_diou.jit import scalars
from mmdet_diou.jit.decorators import inlined, njit
from mmdet_diou.ops.nms_lanes import leading_zeros
from mmdet_diou.ops.pair_kernels import box_at, padded

_LOW_HALF = 2**32 - 1
# Fewer keys than this are sorted by narrower digits.
_FEW = 2048
# For a plain False, numba would compile the sort a second time.
_EXACTLY = np.False_
# Labels up to this far above the number of boxes serve as class numbers as they are.
_SPARE_CLASSES = 2048
_EXPONENT_BIAS = 1023
# Widths within a factor of 2 ** _SIZE_BITS count as alike, and so do heights. Finer classes would
# cost more than they save, since each class that could hold a match takes a search of its own.
_SIZE_BITS = 8
# A centre is placed in a grid of 2 ** _CELL_BITS cells a side, which repeats beyond that.
_CELL_BITS = 24
# Cells and sizes are counted from numbers of alternating bits. Small ones of either sign then share
# their high bits, which the sort skips.
_FIRST_CELL, _FIRST_SIZE = 0x555555, 0x15


@njit
def stable_order(keys: np.ndarray, roughly: bool) -> np.ndarray:
    """A radix argsort of int64 keys, read as unsigned, that skips the bits that all keys share.

    Each item holds an index in its low half, and 32 bits of that index's key in its high half, so
    that a pass reads memory in order. ``roughly`` sorts by the two highest digits alone.
    """
    count = len(keys)
    width = 5 if count < 64 else 7 if count < _FEW else 11
    digits = (1 << width) - 1
    items, spare = np.empty(count, np.int64), np.empty(count, np.int64)
    places = np.empty(digits + 1, np.int64)
    differing = 0
    for i in range(count):
        items[i] = i
        differing |= keys[i] ^ keys[0]
    bit, loaded = max(0, 64 - leading_zeros(differing) - 2 * width) if roughly else 0, -32
    while bit < 64:
        if not (differing >> bit) & 1:
            bit += 1
            continue
        if bit >= loaded + 32:
            loaded = bit
            for i in range(count):
                index = items[i] & _LOW_HALF
                items[i] = np.int64(np.uint64(keys[index]) >> np.uint64(bit)) << 32 | index
        shift = np.uint64(32 + bit - loaded)
        for digit in range(digits + 1):
            places[digit] = 0
        for i in range(count):
            places[(np.uint64(items[i]) >> shift) & np.uint64(digits)] += 1
        place = 0
        for digit in range(digits + 1):
            place, places[digit] = place + places[digit], place
        for i in range(count):
            bucket = (np.uint64(items[i]) >> shift) & np.uint64(digits)
            spare[np.uint64(places[bucket])] = items[i]
            places[bucket] += 1
        items, spare = spare, items
        bit = min(bit + width, loaded + 32)
    for i in range(count):
        items[i] &= _LOW_HALF
    return items


@inlined
def _finish(order: np.ndarray, keys: np.ndarray) -> bool:
    """Sort ``order`` by insertion, unless that takes more than a move for each key."""
    moves = len(order)
    for i in range(1, len(order)):
        index, at = np.uint64(order[i]), i
        while at and np.uint64(keys[np.uint64(order[at - 1])]) > np.uint64(keys[index]):
            order[at], order[at - 1] = order[at - 1], index
            at, moves = at - 1, moves - 1
        if moves < 0:
            return False
    return True


@inlined
def best_first(scores: np.ndarray) -> np.ndarray:
    """As torch's stable descending sort: ties keep their order, and NaN leads."""
    keys = np.empty(len(scores), np.int64)
    for i in range(len(scores)):
        # Adding 0 turns −0 into 0.
        bits = np.float64(scores[i] + 0.0).view(np.int64)
        key = bits if bits < 0 else bits ^ (2**63 - 1)
        keys[i] = key if scores[i] == scores[i] else 0
    # Few scores seldom agree in their first digits, which halves the passes.
    roughly = len(keys) < _FEW
    order = stable_order(keys, roughly)
    return stable_order(keys, _EXACTLY) if roughly and not _finish(order, keys) else order


@inlined
def classes_and_starts(labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each box's class, numbered from 0, and where each class starts when they lie side by side.

    Classes are padded to whole vectors, and a last entry says where they end. ``labels`` is empty
    for a single class.
    """
    classes = np.empty(count, np.int32)
    highest = 0
    for i in range(count):
        label = labels[i] if len(labels) else 0
        classes[i] = label
        highest |= label
    if not 0 <= highest <= count + _SPARE_CLASSES:
        order, highest = stable_order(labels, _EXACTLY), 0
        for i in range(count):
            highest += i > 0 and labels[order[i]] != labels[order[i - 1]]
            classes[order[i]] = highest
    starts = np.empty(highest + 2, np.int64)
    for group in range(len(starts)):
        starts[group] = 0
    if highest == 0:
        starts[1] = count
    else:
        for i in range(count):
            starts[np.uint64(classes[i] + 1)] += 1
    for group in range(highest + 1):
        starts[group + 1] = starts[group] + padded(starts[group + 1])
    return classes, starts


def _hilbert_steps() -> np.ndarray:
    """Hilbert's curve as a machine that reads four bits of x and of y at a time.

    Its state says whether the square at hand is transposed (1) and whether it is upside down (2).
    At ``state << 8 | x << 4 | y`` stands ``next state << 8 | place along the curve``.
    """
    state, x, y = np.indices((4, 16, 16)).reshape(3, -1)
    place = np.zeros_like(state)
    for bit in (3, 2, 1, 0):
        right, up = ((each >> bit & 1) ^ (state >> 1) for each in (x, y))
        right, up = np.where(state & 1, (up, right), (right, up))
        place = place << 2 | (3 * right) ^ up
        state = state ^ np.where(up, 0, 1 + 2 * right)
    return (state << 8 | place).astype(np.int16)


_HILBERT_STEPS = _hilbert_steps()


@inlined
def _exponent(low: Number, high: Number) -> Number:
    return (np.float64(abs(high - low)).view(np.int64) >> 52) - _EXPONENT_BIAS


@inlined
def _size_and_cell(low: Number, high: Number, typical: int) -> tuple[Number, Number]:
    """On one axis: the size class, and the centre in quarters of that class's middle size."""
    size = (_exponent(low, high) - typical + _SIZE_BITS // 2) // _SIZE_BITS
    unit = typical + size * _SIZE_BITS - 2
    per_unit = np.int64((_EXPONENT_BIAS - unit) << 52).view(np.float64)
    # Clamping also takes NaN to a number.
    cell = scalars.minimum(scalars.maximum((low + high) / 2 * per_unit, -(2.0**60)), 2.0**60)
    return (_FIRST_SIZE + size) & 63, _FIRST_CELL + np.int64(cell)


@inlined
def spatial_order(boxes: np.ndarray) -> np.ndarray:
    """By width and height, and then along Hilbert's curve, on which neighbours lie close.

    Nothing depends on the extent of the scene, so a far-off box disturbs no other. Sizes are kept
    apart because a huge box would draw every search to the boxes beside it in this order.
    """
    count = len(boxes) // 4
    widths = heights = 0
    for i in range(count):
        x1, y1, x2, y2 = box_at(boxes, i)
        widths += min(max(_exponent(x1, x2), -32), 32)
        heights += min(max(_exponent(y1, y2), -32), 32)
    typical_width, typical_height = round(widths / count), round(heights / count)
    keys = np.empty(count, np.int64)
    for i in range(count):
        x1, y1, x2, y2 = box_at(boxes, i)
        width, x = _size_and_cell(x1, x2, typical_width)
        height, y = _size_and_cell(y1, y2, typical_height)
        key, step = width << 6 | height, 0
        for bit in range(_CELL_BITS - 4, -4, -4):
            step = _HILBERT_STEPS[np.uint64(step & ~255 | (x >> bit & 15) << 4 | y >> bit & 15)]
            key = key << 8 | step & 255
        keys[i] = key
    return stable_order(keys, _EXACTLY)
