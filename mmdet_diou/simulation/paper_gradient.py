"""The update behind the DIoU paper's published simulation, which is not its losses' gradient.

The authors' MATLAB (github.com/Zzh-tju/DIoU) departs from the true gradient in four ways, numbered
here as in docs/simulation.md. Nothing trains with this.
"""

from mmdet_diou.formulas import Formula, Number, Pair, Value, lookup, maximum, minimum, where
from mmdet_diou.formulas.tape import Tape
from mmdet_diou.simulation.true_gradient import true_gradient

# In cx, cy, w, h.
Slopes = tuple[Number, Number, Number, Number]


def _overhangs(pair: Pair, axis: int) -> tuple[Value, Value]:
    """For the prediction's low and high edge: whether it lies outside the target's."""
    pred, target = pair.pred.corners, pair.target.corners
    return pred[axis] < target[axis], pred[axis + 2] > target[axis + 2]


def _enclosure_slopes(tape: Tape, pair: Pair) -> Slopes:
    """Of GIoU's penalty 1 − U/C."""
    (left, right), (top, bottom) = _overhangs(pair, 0), _overhangs(pair, 1)
    pred, target, enclosing = pair.pred, pair.target, pair.enclosing
    # Departure 2: a gap between the boxes counts as a negative overlap, not as none.
    shared_x = minimum(pred.x2, target.x2) - maximum(pred.x1, target.x1)
    shared_y = minimum(pred.y2, target.y2) - maximum(pred.y1, target.y1)
    per_enclosing = 1 / enclosing.area
    fill = (pred.area + target.area - shared_x * shared_y) * per_enclosing
    by_x, by_y = fill * enclosing.h - shared_y, fill * enclosing.w - shared_x
    # Departure 1: an edge moves by the whole change of size, not by half of it.
    return (
        per_enclosing * by_x * (right - left),
        per_enclosing * by_y * (bottom - top),
        per_enclosing * (by_x * (left + right) + 2 * (shared_y - pred.h)),
        per_enclosing * (by_y * (top + bottom) + 2 * (shared_x - pred.w)),
    )


def _distance_slopes(tape: Tape, pair: Pair) -> Slopes:
    """Of DIoU's penalty R."""
    spans = pair.enclosing.w, pair.enclosing.h
    per_diagonal = 1 / (spans[0] ** 2 + spans[1] ** 2)
    stretch = 2 * pair.distance * per_diagonal

    def in_centre_and_size(axis: int, offset: Value) -> tuple[Value, Value]:
        own, other = spans[axis], spans[1 - axis]
        low, high = _overhangs(pair, axis)
        # Departure 3: both enclosing sides are taken to change with this axis; the sign is turned
        # for the centre, and for the size where the box overhangs the target at both ends.
        growth = 0.5 * (low + high)
        return (
            2 * offset * per_diagonal + stretch * (own + other) * (high - low),
            -stretch * (own * where(low & high, -1, growth) + other * growth),
        )

    (x, w), (y, h) = in_centre_and_size(0, pair.dx), in_centre_and_size(1, pair.dy)
    return x, y, w, h


def _aspect_slopes(tape: Tape, pair: Pair) -> Slopes:
    """Of CIoU's αv, which is CIoU less DIoU."""
    with_aspect, without = (true_gradient(tape, lookup(name)) for name in ("ciou", "diou"))
    # Departure 4: the slope lacks its factor 1 / (w² + h²).
    factor = pair.pred.w**2 + pair.pred.h**2
    return 0, 0, factor * (with_aspect[2] - without[2]), factor * (with_aspect[3] - without[3])


_PENALTIES = {
    "iou": (),
    "giou": (_enclosure_slopes,),
    "diou": (_distance_slopes,),
    "ciou": (_distance_slopes, _aspect_slopes),
}


def paper_gradient(tape: Tape, formula: Formula) -> list[Value]:
    """What the authors descend for one of their four losses, in ``cx, cy, w, h``."""
    x, y, w, h = true_gradient(tape, lookup("iou"))
    slopes = [x, y, 2 * w, 2 * h]  # Departure 1.
    for penalty in _PENALTIES[formula.name]:
        slopes = [a + b for a, b in zip(slopes, penalty(tape, Pair.on(tape)), strict=True)]
    return slopes
