"""The baseline losses, on each encoded coordinate by itself: squared error and smooth L1."""

import numpy as np
import torch
from torch import Tensor

from mmdet_diou.geometry import HALF, TWO, ZERO, Namespace, Number, Pair, constant
from mmdet_diou.jit import scalars
from mmdet_diou.jit.decorators import inlined, njit
from mmdet_diou.ops import inputs
from mmdet_diou.ops.closed_form import FromArrays, FromTensors
from mmdet_diou.ops.loss import REDUCTIONS, fit_weight

# In place of smooth L1's beta, which is never negative.
SQUARED = -1.0
# beta, the weight, a factor on all numbers, and whether they are summed.
_Options = tuple[float, Tensor | None, float, bool]


def scaled_delta_loss(
    pred: Tensor, target: Tensor, beta: float, weight: Tensor | None, reduction: str, factor: float
) -> Tensor:
    """``factor`` times the loss of each number. ``weight`` may lack the last dimension."""
    if pred.shape != target.shape:
        pred, target = inputs.broadcast(pred, target)
    if inputs.choose("reduction", reduction, REDUCTIONS) == "mean":
        factor /= max(1, pred.numel())
    summed = reduction != "none"
    if weight is not None:
        weight = fit_weight(weight, pred.shape)
        if weight.ndim < pred.ndim:
            weight = weight.unsqueeze(-1).expand(pred.shape)
        if weight.requires_grad:
            losses = weight * scaled_delta_loss(pred, target, beta, weight != 0, "none", factor)
            return losses.sum() if summed else losses
    options = beta, weight, factor, summed
    if inputs.runs_compiled(pred):
        return FromArrays.apply(pred, target, _in_loops, options)
    return FromTensors.apply(pred, target, _on_tensors, options)


@inlined
def _loss_and_slope(xp: Namespace, beta: Number, error: Number, weight: Number) -> Pair:
    error = xp.where(weight == ZERO, ZERO, error)
    if beta < 0:
        return weight * (error * error), weight * (TWO * error)
    linear = abs(error) >= beta
    slope = xp.where(linear, xp.sign(error), error / beta)
    return weight * xp.where(linear, abs(error) - HALF * beta, HALF * error * slope), weight * slope


@njit
def _fill(
    beta: float,
    pred: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    factor: float,
    losses: np.ndarray,
    slopes: np.ndarray,
) -> None:
    for i in range(len(pred)):
        error = pred[i] - target[i]
        scale = constant(factor, error) * weight[i] if len(weight) else constant(factor, error)
        losses[i], slopes[i] = _loss_and_slope(scalars, constant(beta, error), error, scale)


# These losses are symmetric, so neither function asks which of the two is the target.
def _in_loops(
    own: Tensor, other: Tensor, _: bool, options: _Options
) -> tuple[np.ndarray, np.ndarray]:
    beta, weight, factor, summed = options
    dtype = inputs.working_dtype(own, other)
    first, second = inputs.flat_array(own, dtype), inputs.flat_array(other, dtype)
    weights = first[:0] if weight is None else inputs.flat_array(weight, dtype)
    slopes = np.empty(own.shape, first.dtype)
    losses = np.empty_like(slopes)
    _fill(beta, first, second, weights, factor, losses.ravel(), slopes.ravel())
    return (np.asarray(losses.sum()) if summed else losses), slopes


def _on_tensors(own: Tensor, other: Tensor, _: bool, options: _Options) -> tuple[Tensor, Tensor]:
    beta, weight, factor, summed = options
    dtype = inputs.working_dtype(own, other)
    errors = own.to(dtype) - other.to(dtype)
    scale = errors.new_full((), factor) if weight is None else weight.to(dtype) * factor
    losses, slopes = _loss_and_slope(torch, beta, errors, scale)
    return (losses.sum() if summed else losses), slopes
