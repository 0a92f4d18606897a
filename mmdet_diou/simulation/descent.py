"""The compiled loop: many boxes descend one loss towards one target."""

import numpy as np
from numpy.typing import NDArray

from mmdet_diou import geometry
from mmdet_diou.geometry import CIOU, DIOU, GIOU, IOU, Box
from mmdet_diou.jit import scalars
from mmdet_diou.jit.decorators import inlined, njit
from mmdet_diou.simulation.paper_gradient import paper_gradient
from mmdet_diou.simulation.true_gradient import corners, true_gradient

Floats = NDArray[np.float64]


@inlined
def _step(
    kind: int, as_paper: bool, boxes: Floats, target: Box, rate: float, errors: Floats
) -> None:
    goal = corners(target)
    for i in range(len(errors)):
        x, y, w, h = boxes[0, i], boxes[1, i], boxes[2, i], boxes[3, i]
        pred = corners((x, y, w, h))
        slopes = paper_gradient(kind, pred, goal) if as_paper else true_gradient(kind, pred, goal)
        size = rate * (2 - geometry.iou(scalars, geometry.ordered(scalars, pred), goal))
        x, y = x - size * slopes[0], y - size * slopes[1]
        w, h = w - size * slopes[2], h - size * slopes[3]
        boxes[0, i], boxes[1, i], boxes[2, i], boxes[3, i] = x, y, w, h
        errors[i] = (
            abs(x - target[0]) + abs(y - target[1]) + abs(w - target[2]) + abs(h - target[3])
        )


@inlined
def _step_of_kind(
    kind: int, as_paper: bool, boxes: Floats, target: Box, rate: float, errors: Floats
) -> None:
    # A vector loop computes every branch inside it. Constants give each loss a loop of its own.
    if kind == IOU:
        _step(IOU, as_paper, boxes, target, rate, errors)
    elif kind == GIOU:
        _step(GIOU, as_paper, boxes, target, rate, errors)
    elif kind == DIOU:
        _step(DIOU, as_paper, boxes, target, rate, errors)
    else:
        _step(CIOU, as_paper, boxes, target, rate, errors)


@inlined
def _total(errors: Floats) -> float:
    """Four running sums, since a single one would have each addition wait for the last."""
    a = b = c = d = 0.0
    whole = len(errors) - len(errors) % 4
    for i in range(0, whole, 4):
        a, b, c, d = a + errors[i], b + errors[i + 1], c + errors[i + 2], d + errors[i + 3]
    return a + b + c + d + errors[whole:].sum()


@njit
def descend(
    kind: int, as_paper: bool, boxes: Floats, target: Box, rates: Floats
) -> tuple[Floats, Floats]:
    """Move ``boxes``, (4, N) of ``cx, cy, w, h``, in place by one step for each of ``rates``.

    Returns their L1 distance from ``target`` twice: summed over the boxes after each step, and for
    each box after the last.
    """
    sums, errors = np.empty(len(rates)), np.empty(boxes.shape[1])
    for step, rate in enumerate(rates):
        if as_paper:
            _step_of_kind(kind, True, boxes, target, rate, errors)
        else:
            _step_of_kind(kind, False, boxes, target, rate, errors)
        sums[step] = _total(errors)
    return sums, errors
