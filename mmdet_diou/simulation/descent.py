"""The compiled loop: many boxes descend one loss towards one target."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmdet_diou import geometry
from mmdet_diou.formulas import Bound, Formula, Pair, programs
from mmdet_diou.formulas.tape import Tape
from mmdet_diou.geometry import Box
from mmdet_diou.jit import generated, scalars
from mmdet_diou.jit.decorators import inlined
from mmdet_diou.simulation.paper_gradient import paper_gradient
from mmdet_diou.simulation.true_gradient import true_gradient

Floats = NDArray[np.float64]


@inlined
def corners(box: Box) -> Box:
    """``x1, y1, x2, y2`` of ``cx, cy, w, h``."""
    x, y, width, height = box
    return x - 0.5 * width, y - 0.5 * height, x + 0.5 * width, y + 0.5 * height


@inlined
def _total(errors: Floats) -> float:
    """Four running sums, since a single one would have each addition wait for the last."""
    a = b = c = d = 0.0
    whole = len(errors) - len(errors) % 4
    for i in range(0, whole, 4):
        a, b, c, d = a + errors[i], b + errors[i + 1], c + errors[i + 2], d + errors[i + 3]
    for i in range(whole, len(errors)):
        a += errors[i]
    return a + b + c + d


def _descent_loop(pair: Any) -> Callable[..., None]:
    def steps(
        boxes: Floats, target: Box, options: Any, rates: Floats, sums: Floats, errors: Floats
    ) -> None:
        goal = corners(target)
        for step in range(len(rates)):
            rate = rates[step]
            for i in range(len(errors)):
                x, y, w, h = boxes[0, i], boxes[1, i], boxes[2, i], boxes[3, i]
                by_x, by_y, by_w, by_h, iou = pair(corners((x, y, w, h)), goal, 1.0, options)
                size = rate * (2 - iou)
                x, y, w, h = x - size * by_x, y - size * by_y, w - size * by_w, h - size * by_h
                boxes[0, i], boxes[1, i], boxes[2, i], boxes[3, i] = x, y, w, h
                off_centre = abs(x - target[0]) + abs(y - target[1])
                errors[i] = off_centre + abs(w - target[2]) + abs(h - target[3])
            sums[step] = _total(errors)

    return steps


def _mean_loop(pair: Any) -> Callable[..., float]:
    def mean(boxes: Floats, target: Box, options: Any, terms: Floats) -> float:
        for i in range(len(terms)):
            box = corners((boxes[0, i], boxes[1, i], boxes[2, i], boxes[3, i]))
            terms[i] = pair(geometry.ordered(scalars, box), corners(target), 1.0, options)[0]
        return _total(terms) / len(terms)

    return mean


@functools.cache
def _step_kernel(formula: Formula, as_paper: bool) -> Any:
    tape = Tape()
    slopes = (paper_gradient if as_paper else true_gradient)(tape, formula)
    given = Pair.on(tape)
    iou = Pair(given.pred.in_order(), given.target.in_order()).iou
    return generated.specialised(_descent_loop, tape.graph([*slopes, iou]))


class Descent:
    """Gradient descent on one loss. The boxes of one call are its batch, for any running mean."""

    def __init__(self, loss: Bound, as_paper: bool) -> None:
        self._loss, self._steps = loss, _step_kernel(loss.formula, as_paper)
        self._means = [
            generated.specialised(_mean_loop, programs.value_of(graph))
            for graph in loss.formula.means
        ]

    def run(
        self, boxes: Floats, target: Box, rates: Floats, path: list[Floats] | None = None
    ) -> tuple[Floats, Floats]:
        """Move ``boxes``, (4, N) of ``cx, cy, w, h``, in place by one step for each of ``rates``.

        Returns their L1 distance from ``target`` twice: summed over the boxes after each step, and
        for each box after the last. ``path``, if given, gains a copy of the boxes at each step.
        """
        sums, errors = np.empty(len(rates)), np.empty(boxes.shape[1])
        values = self._loss.values
        stride = 1 if self._means or path is not None else len(rates)
        for step in range(0, len(rates), stride):
            if self._means and rates[step]:
                values = self._with_means_moved(values, boxes, target, errors)
            now = slice(step, step + stride)
            self._steps(boxes, target, values, rates[now], sums[now], errors)
            if path is not None:
                path.append(boxes.copy())
        return sums, errors

    def _with_means_moved(
        self, values: tuple[float, ...], boxes: Floats, target: Box, scratch: Floats
    ) -> tuple[float, ...]:
        first = len(values) - len(self._means)
        means = zip(values[first:], self._loss.momenta, self._means, strict=True)
        moved = (m + rate * (mean(boxes, target, values, scratch) - m) for m, rate, mean in means)
        return (*values[:first], *moved)
