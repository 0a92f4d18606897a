"""Areas, IoU and GIoU for code that needs no formula: assignment, evaluation and NMS's first test.

A box is a tuple ``(x1, y1, x2, y2)``, whose members are numbers or arrays that broadcast. ``xp`` is
the namespace that goes with them: ``numpy``, ``torch``, or :mod:`mmdet_diou.jit.scalars` inside a
compiled kernel. Nothing branches on a coordinate, so a loop over this code vectorises and a GPU
never has to report back. The losses are in :mod:`mmdet_diou.formulas`.
"""

from typing import Any

import numpy as np

from mmdet_diou.formulas import graph

Namespace = Any
Number = Any
Pair = tuple[Number, Number]
Box = tuple[Number, Number, Number, Number]

# Exact in any precision. A plain literal would make numba widen float32 code to float64.
ZERO, HALF, ONE, TWO, INFINITY = np.array([0, 0.5, 1, 2, np.inf], np.float32)
NEGLIGIBLE = np.float32(graph.NEGLIGIBLE)


def constant(value: float, like: Number) -> Number:
    """``value``, which compiled code takes in the precision of ``like``."""
    return value


def divisor(xp: Namespace, value: Number) -> Number:
    """``value``, or infinity where it vanishes, so that the quotient there is 0.

    Adding an epsilon instead would make the result depend on the unit of length.
    """
    return xp.where(value <= NEGLIGIBLE, INFINITY, value)


def positive_part(xp: Namespace, value: Number) -> Number:
    return xp.where(value < ZERO, ZERO, value)


def ordered(xp: Namespace, box: Box) -> Box:
    """The box that two corners span, whichever way round they are."""
    x1, y1, x2, y2 = box
    return xp.minimum(x1, x2), xp.minimum(y1, y2), xp.maximum(x1, x2), xp.maximum(y1, y2)


def sides(box: Box) -> Pair:
    return box[2] - box[0], box[3] - box[1]


def area(box: Box) -> Number:
    width, height = sides(box)
    return width * height


def shared_sides(xp: Namespace, a: Box, b: Box) -> Pair:
    """Width and height of the intersection; negative by the gap where the boxes are apart."""
    return (
        xp.minimum(a[2], b[2]) - xp.maximum(a[0], b[0]),
        xp.minimum(a[3], b[3]) - xp.maximum(a[1], b[1]),
    )


def enclosing_sides(xp: Namespace, a: Box, b: Box) -> Pair:
    """Width and height of the smallest box that holds both."""
    return (
        xp.maximum(a[2], b[2]) - xp.minimum(a[0], b[0]),
        xp.maximum(a[3], b[3]) - xp.minimum(a[1], b[1]),
    )


def intersection(xp: Namespace, a: Box, b: Box, pixel: Number = ZERO) -> Number:
    """The shared area. ``pixel`` is added to each side: 1 in PASCAL VOC's convention."""
    width, height = shared_sides(xp, a, b)
    return positive_part(xp, width + pixel) * positive_part(xp, height + pixel)


def enclosing_area(xp: Namespace, a: Box, b: Box, pixel: Number = ZERO) -> Number:
    width, height = enclosing_sides(xp, a, b)
    return (width + pixel) * (height + pixel)


def iou_from(xp: Namespace, shared: Number, union: Number) -> Number:
    return shared / divisor(xp, union)


def giou_from(xp: Namespace, shared: Number, union: Number, enclosing: Number) -> Number:
    return iou_from(xp, shared, union) - (enclosing - union) / divisor(xp, enclosing)


def iou(xp: Namespace, a: Box, b: Box) -> Number:
    """The IoU of boxes whose corners are in order."""
    shared = intersection(xp, a, b)
    return iou_from(xp, shared, area(a) + area(b) - shared)


def centre_distance(xp: Namespace, a: Box, b: Box) -> Number:
    """DIoU's R: the squared distance of the centres over the squared enclosing diagonal."""
    offset_x = HALF * ((a[0] - b[0]) + (a[2] - b[2]))
    offset_y = HALF * ((a[1] - b[1]) + (a[3] - b[3]))
    width, height = enclosing_sides(xp, a, b)
    squared_offset = offset_x * offset_x + offset_y * offset_y
    return squared_offset / divisor(xp, width * width + height * height)
