"""IoU, GIoU, DIoU and CIoU with their gradients: the one source of these formulas.

A box is a tuple ``(x1, y1, x2, y2)``, whose members are numbers or arrays that broadcast. ``xp`` is
the namespace that goes with them: ``numpy``, ``torch``, or :mod:`mmdet_diou.jit.scalars` inside a
compiled kernel. The code branches on ``kind`` alone, never on a coordinate, so a loop over it
vectorises and a GPU never has to report back.

GIoU: Rezatofighi et al., CVPR 2019. DIoU and CIoU: Zheng et al., AAAI 2020.
"""

import math
from typing import Any

import numpy as np

Namespace = Any
Number = Any
Pair = tuple[Number, Number]
Box = tuple[Number, Number, Number, Number]

# GATED_CIOU is CIoU whose aspect term is off at IoU <= 0.5, as in the authors' follow-up.
IOU, GIOU, DIOU, CIOU, GATED_CIOU = range(5)
KINDS = {"iou": IOU, "giou": GIOU, "diou": DIOU, "ciou": CIOU}

# Exact in any precision. A plain literal would make numba widen float32 code to float64.
ZERO, HALF, ONE, TWO, INFINITY = np.array([0, 0.5, 1, 2, np.inf], np.float32)
NEGLIGIBLE = np.float32(2.0**-100)
_ASPECT_SCALE = 4 / math.pi**2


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


def _distance_terms(xp: Namespace, a: Box, b: Box, enclosing: Pair) -> tuple[Number, Pair, Number]:
    offset_x = HALF * ((a[0] - b[0]) + (a[2] - b[2]))
    offset_y = HALF * ((a[1] - b[1]) + (a[3] - b[3]))
    diagonal = divisor(xp, enclosing[0] * enclosing[0] + enclosing[1] * enclosing[1])
    return (offset_x * offset_x + offset_y * offset_y) / diagonal, (offset_x, offset_y), diagonal


def centre_distance(xp: Namespace, a: Box, b: Box) -> Number:
    """DIoU's R: the squared distance of the centres over the squared enclosing diagonal."""
    return _distance_terms(xp, a, b, enclosing_sides(xp, a, b))[0]


def _aspect_terms(xp: Namespace, kind: int, a: Pair, b: Pair, plain_iou: Number) -> Pair:
    """CIoU's αv for boxes with sides ``a`` and ``b``, and its slope in the angle of ``a``."""
    # The difference of two arctangents as one: half the cost, and defined for flat boxes.
    angle = xp.arctan2(a[0] * b[1] - b[0] * a[1], a[0] * b[0] + a[1] * b[1])
    half_slope = constant(_ASPECT_SCALE, angle) * angle
    v = half_slope * angle
    alpha = v / divisor(xp, ONE - plain_iou + v)
    if kind == GATED_CIOU:
        alpha = xp.where(plain_iou <= HALF, ZERO, alpha)
    return alpha * v, TWO * alpha * half_slope


def overlap(xp: Namespace, kind: int, a: Box, b: Box, beta: Number = ONE) -> Number:
    """The overlap of the given kind, for boxes whose corners are in order.

    ``beta`` is DIoU-NMS's exponent on the centre distance.
    """
    shared = intersection(xp, a, b)
    union = area(a) + area(b) - shared
    if kind == GIOU:
        return giou_from(xp, shared, union, enclosing_area(xp, a, b))
    value = plain_iou = iou_from(xp, shared, union)
    if kind >= DIOU:
        distance = centre_distance(xp, a, b)
        value = value - (distance if beta == 1 else distance**beta)
    if kind >= CIOU:
        value = value - _aspect_terms(xp, kind, sides(a), sides(b), plain_iou)[0]
    return value


def _edge_gradients(
    xp: Namespace, given: Pair, own: Pair, other: Pair, slopes: tuple[Number, ...]
) -> Pair:
    """The chain rule on one axis, from slopes in four lengths to slopes in the two edges.

    An edge that lies inside the other box's moves the shared side, and one outside it moves the
    enclosing side. Level with it, it counts half for each, so equal boxes have no gradient.
    """
    by_side, by_shared, by_enclosing, by_shift = slopes
    level = by_side + HALF * (by_shared + by_enclosing)
    inside = HALF * (by_shared - by_enclosing)
    low = by_shift - (level + inside * xp.sign(own[0] - other[0]))
    high = by_shift + (level + inside * xp.sign(other[1] - own[1]))
    inverted = given[0] > given[1]
    return xp.where(inverted, high, low), xp.where(inverted, low, high)


def loss_and_gradient(xp: Namespace, kind: int, pred: Box, target: Box) -> tuple[Number, Box]:
    """1 − overlap, and its gradient in the four coordinates of ``pred``, with CIoU's α held fixed.

    Corners may be in either order. The loss is symmetric: swap the boxes for the target's gradient.
    Each ``by_…`` below is the slope of the loss in that quantity.
    """
    a, b = ordered(xp, pred), ordered(xp, target)
    (width, height), target_sides = sides(a), sides(b)
    shared_x, shared_y = shared_sides(xp, a, b)
    shared_x, shared_y = positive_part(xp, shared_x), positive_part(xp, shared_y)
    shared = shared_x * shared_y
    union = width * height + target_sides[0] * target_sides[1] - shared
    value = plain_iou = iou_from(xp, shared, union)
    per_union = ONE / divisor(xp, union)
    by_union = plain_iou * per_union
    by_span_x = by_span_y = by_shift_x = by_shift_y = constant(0.0, value)

    if kind != IOU:
        span_x, span_y = enclosing_sides(xp, a, b)
        if kind == GIOU:
            enclosing = span_x * span_y
            value = giou_from(xp, shared, union, enclosing)
            per_enclosing = ONE / divisor(xp, enclosing)
            by_union = by_union - per_enclosing
            by_enclosing = union * per_enclosing * per_enclosing
            by_span_x, by_span_y = by_enclosing * span_y, by_enclosing * span_x
        else:
            distance, offset, diagonal = _distance_terms(xp, a, b, (span_x, span_y))
            value = value - distance
            per_diagonal = ONE / diagonal
            by_shift_x, by_shift_y = offset[0] * per_diagonal, offset[1] * per_diagonal
            stretch = -TWO * distance * per_diagonal
            by_span_x, by_span_y = stretch * span_x, stretch * span_y

    by_width, by_height = by_union * height, by_union * width
    if kind >= CIOU:
        aspect, by_angle = _aspect_terms(xp, kind, (width, height), target_sides, plain_iou)
        value = value - aspect
        turn = by_angle / divisor(xp, width * width + height * height)
        by_width, by_height = by_width + turn * height, by_height - turn * width

    by_shared = xp.where(shared > ZERO, -(per_union + by_union), ZERO)
    slopes_x = (by_width, by_shared * shared_y, by_span_x, by_shift_x)
    slopes_y = (by_height, by_shared * shared_x, by_span_y, by_shift_y)
    x1, x2 = _edge_gradients(xp, (pred[0], pred[2]), (a[0], a[2]), (b[0], b[2]), slopes_x)
    y1, y2 = _edge_gradients(xp, (pred[1], pred[3]), (a[1], a[3]), (b[1], b[3]), slopes_y)
    return ONE - value, (x1, y1, x2, y2)
