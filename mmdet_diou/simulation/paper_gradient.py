"""The update behind the DIoU paper's published simulation, which is not its losses' gradient.

The authors' MATLAB (github.com/Zzh-tju/DIoU) departs from the true gradient in four ways, numbered
here as in docs/simulation.md. Nothing trains with this.
"""

from mmdet_diou import geometry
from mmdet_diou.geometry import CIOU, DIOU, GIOU, IOU, Box, Pair
from mmdet_diou.jit import scalars
from mmdet_diou.jit.decorators import inlined
from mmdet_diou.simulation.true_gradient import true_gradient


@inlined
def _overhangs(pred: Box, target: Box, axis: int) -> Pair:
    """1 or 0 for the low and the high edge of ``pred``: whether it lies outside the target's."""
    return 1.0 * (pred[axis] < target[axis]), 1.0 * (pred[axis + 2] > target[axis + 2])


@inlined
def _enclosure_slopes(pred: Box, target: Box) -> Box:
    """Of GIoU's penalty 1 − U/C."""
    left, right = _overhangs(pred, target, 0)
    top, bottom = _overhangs(pred, target, 1)
    width, height = geometry.sides(pred)
    span_x, span_y = geometry.enclosing_sides(scalars, pred, target)
    # Departure 2: a gap between the boxes counts as a negative overlap, not as none.
    shared_x, shared_y = geometry.shared_sides(scalars, pred, target)
    union = width * height + geometry.area(target) - shared_x * shared_y
    per_enclosing = 1 / (span_x * span_y)
    fill = union * per_enclosing
    by_x, by_y = fill * span_y - shared_y, fill * span_x - shared_x
    # Departure 1: an edge moves by the whole change of size, not by half of it.
    return (
        per_enclosing * by_x * (right - left),
        per_enclosing * by_y * (bottom - top),
        per_enclosing * (by_x * (left + right) + 2 * (shared_y - height)),
        per_enclosing * (by_y * (top + bottom) + 2 * (shared_x - width)),
    )


@inlined
def _distance_slopes_on_axis(pred: Box, target: Box, axis: int) -> Pair:
    """Of DIoU's penalty R, in the centre and the size on one axis."""
    spans = geometry.enclosing_sides(scalars, pred, target)
    own, other = spans[axis], spans[1 - axis]
    per_diagonal = 1 / (own * own + other * other)
    stretch = 2 * geometry.centre_distance(scalars, pred, target) * per_diagonal
    twice_offset = pred[axis] + pred[axis + 2] - target[axis] - target[axis + 2]
    low, high = _overhangs(pred, target, axis)
    # Departure 3: both enclosing sides are taken to change with this axis; the sign is turned for
    # the centre, and for the size where the box overhangs the target at both ends.
    growth = 0.5 * (low + high)
    own_growth = -1.0 if growth == 1 else growth
    return (
        twice_offset * per_diagonal + stretch * (own + other) * (high - low),
        -stretch * (own * own_growth + other * growth),
    )


@inlined
def paper_gradient(kind: int, pred: Box, target: Box) -> Box:
    """What the authors descend, in ``cx, cy, w, h``. Both boxes are given by their corners."""
    x, y, w, h = true_gradient(IOU, pred, target)
    w, h = 2 * w, 2 * h  # Departure 1.
    if kind == GIOU:
        by_x, by_y, by_w, by_h = _enclosure_slopes(pred, target)
        x, y, w, h = x + by_x, y + by_y, w + by_w, h + by_h
    if kind >= DIOU:
        by_x, by_w = _distance_slopes_on_axis(pred, target, 0)
        by_y, by_h = _distance_slopes_on_axis(pred, target, 1)
        x, y, w, h = x + by_x, y + by_y, w + by_w, h + by_h
    if kind == CIOU:
        # Departure 4: the slope of αv, which is CIoU's less DIoU's, lacks its 1 / (w² + h²).
        with_aspect, without = true_gradient(CIOU, pred, target), true_gradient(DIOU, pred, target)
        width, height = geometry.sides(pred)
        scale = width * width + height * height
        w += scale * (with_aspect[2] - without[2])
        h += scale * (with_aspect[3] - without[3])
    return x, y, w, h
