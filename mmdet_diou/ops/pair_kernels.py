"""Compiled loops for overlaps and losses, each made around one formula by ``specialised``.

Boxes come as flat arrays, because LLVM vectorises only a stride that it knows. Each pair is given
the power of two that takes it to a size near 1 (see :mod:`mmdet_diou.formulas.units`).
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mmdet_diou import geometry
from mmdet_diou.geometry import ZERO, Box, Number
from mmdet_diou.jit import scalars
from mmdet_diou.jit.decorators import inlined

Loop = Callable[..., None]
Options = tuple[float, ...]

# Rows at a time: few enough that, where positives are rare, most blocks hold at most one.
_BLOCK = 64
# The floats in the widest vector instruction.
LANES = 16
_QUARTER = np.float32(1 / 4)
# Eight coordinates times this add up to at most a quarter of the largest float.
_HEADROOM = np.float32(1 / 32)


@inlined
def padded(count: int) -> int:
    return (count + LANES - 1) & -LANES


@inlined
def box_at(flat: np.ndarray, row: int) -> Box:
    # Unsigned, so that numba adds no test for an index that counts from the end.
    first, one = np.uint64(4 * row), np.uint64(1)
    return flat[first], flat[first + one], flat[first + one + one], flat[first + one + one + one]


@inlined
def _magnitude(box: Box) -> Number:
    low = abs(box[0]) * _HEADROOM + abs(box[1]) * _HEADROOM
    return low + (abs(box[2]) * _HEADROOM + abs(box[3]) * _HEADROOM)


@inlined
def _scale_for(magnitude: Number) -> Number:
    """NaN for an infinite or NaN coordinate, which then shows in every result of the pair."""
    return scalars.inverse_power_of_two(magnitude) + (magnitude - magnitude)


@inlined
def _weighted(value: Number, weight: Number, limit: Number) -> Number:
    value = value * weight
    value = scalars.where(value > limit, limit, scalars.where(value < -limit, -limit, value))
    return scalars.where(weight == ZERO, ZERO, value)


@inlined
def _weighted_span(weights: np.ndarray, count: int) -> tuple[int, int]:
    """The start and the end of a run of rows that holds all those with a weight."""
    first: Number = np.int32(count)
    end: Number = np.int32(0)
    for i in range(count):
        weighted = weights[i] != ZERO
        first = min(first, scalars.where(weighted, np.int32(i), np.int32(count)))
        end = max(end, scalars.where(weighted, np.int32(i + 1), np.int32(0)))
    if end - first <= 2:
        return first, end
    # Whole vectors, since a loop's remainder runs row by row.
    length = min(count, padded(end - first))
    return min(first, count - length), min(first + length, count)


@inlined
def _fill_weights(
    weight: np.ndarray, rows: int, start: int, count: int, common: Number, out: np.ndarray
) -> None:
    """``common`` times the weights of ``count`` rows. Four for a row count as their mean."""
    if len(weight) == 0:
        for i in range(count):
            out[i] = common
    elif len(weight) == rows:
        for i in range(count):
            out[i] = common * weight[np.uint64(start + i)]
    else:
        four = weight[4 * start :]
        for i in range(count):
            w = box_at(four, i)
            out[i] = common * (_QUARTER * ((w[0] + w[1]) + (w[2] + w[3])))


def loss_loop(pair: Any) -> Loop:
    def losses_and_gradients(
        pred: np.ndarray,
        target: np.ndarray,
        weight: np.ndarray,
        options: Options,
        factor: float,
        limit: float,
        losses: np.ndarray,
        gradients: np.ndarray,
    ) -> None:
        """Fill ``losses`` (one for each row, or their sum) and ``gradients`` (capped at ``limit``).

        ``weight`` has no, one or four numbers for each row.
        """
        rows = len(pred) // 4
        weights, values = np.empty(_BLOCK, pred.dtype), np.empty(_BLOCK, pred.dtype)
        sums = np.empty(_BLOCK, np.float64)
        for i in range(_BLOCK):
            sums[i] = 0
        for start in range(0, rows, _BLOCK):
            count, cap = min(_BLOCK, rows - start), scalars.cast(limit, pred[0])
            _fill_weights(weight, rows, start, count, scalars.cast(factor, cap), weights)
            first, end = _weighted_span(weights, count)
            if end - first < count:
                for i in range(count):
                    values[i] = ZERO
                for i in range(4 * count):
                    gradients[np.uint64(4 * start + i)] = ZERO

            offset = 4 * (start + first)
            preds, targets, out = pred[offset:], target[offset:], gradients[offset:]
            for i in range(end - first):
                a, b, row = box_at(preds, i), box_at(targets, i), np.uint64(first + i)
                scale, own = _scale_for(_magnitude(a) + _magnitude(b)), weights[row]
                loss, x1, y1, x2, y2 = pair(a, b, scale, options)
                values[row] = scalars.where(own == ZERO, ZERO, loss * own)
                out[4 * i] = _weighted(x1, own, cap)
                out[4 * i + 1] = _weighted(y1, own, cap)
                out[4 * i + 2] = _weighted(x2, own, cap)
                out[4 * i + 3] = _weighted(y2, own, cap)

            if len(losses) == rows:
                for i in range(count):
                    losses[np.uint64(start + i)] = values[i]
            else:
                for i in range(count):
                    sums[i] += values[i]
        if len(losses) != rows:
            total = 0.0
            for i in range(min(_BLOCK, rows)):
                total += sums[i]
            losses[0] = total

    return losses_and_gradients


def aligned_loop(pair: Any) -> Loop:
    def aligned(first: np.ndarray, second: np.ndarray, options: Options, out: np.ndarray) -> None:
        for i in range(len(out)):
            a, b = box_at(first, i), box_at(second, i)
            scale = _scale_for(_magnitude(a) + _magnitude(b))
            a, b = geometry.ordered(scalars, a), geometry.ordered(scalars, b)
            out[i] = pair(a, b, scale, options)[0]

    return aligned


def pairwise_loop(pair: Any) -> Loop:
    def pairwise(first: np.ndarray, second: np.ndarray, options: Options, out: np.ndarray) -> None:
        """Fill ``out``, of shape (batch, N, M), from batch × N and batch × M boxes."""
        batches, n, m = out.shape
        columns = np.empty((5, m), out.dtype)
        for batch in range(batches):
            for j in range(m):
                box = box_at(second, batch * m + j)
                x1, y1, x2, y2 = geometry.ordered(scalars, box)
                columns[0, j], columns[1, j], columns[2, j], columns[3, j] = x1, y1, x2, y2
                columns[4, j] = _magnitude(box)
            for i in range(n):
                box, row = box_at(first, batch * n + i), out[batch, i]
                a, magnitude = geometry.ordered(scalars, box), _magnitude(box)
                for j in range(len(row)):
                    b = columns[0, j], columns[1, j], columns[2, j], columns[3, j]
                    row[j] = pair(a, b, _scale_for(magnitude + columns[4, j]), options)[0]

    return pairwise
