"""The loss of any formula. Value and gradient come from one pass, and make one autograd node."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdet_diou.errors import UserError
from mmdet_diou.formulas import Bound, Kind
from mmdet_diou.jit import generated
from mmdet_diou.ops import fused, inputs, pair_kernels, pair_tensors
from mmdet_diou.ops.closed_form import FromArrays, FromTensors
from mmdet_diou.ops.pair_tensors import Values

REDUCTIONS = {name: name for name in ("none", "mean", "sum")}
# The formula, its values, the weight, a factor on all rows, and whether they are summed.
_Options = tuple[Bound, Values, Tensor | None, float, bool]
# The gradient of a tiny box is huge, and has to fit the precision in which it goes back.
_LARGEST = {
    dtype: torch.finfo(dtype).max
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
}
_NO_WEIGHTS = {torch.float32: np.empty(0, np.float32), torch.float64: np.empty(0, np.float64)}


def box_loss(
    pred: Tensor,
    target: Tensor,
    kind: Kind,
    weight: Tensor | None = None,
    reduction: str = "none",
    **options: Any,
) -> Tensor:
    """A formula's loss for each pair of boxes, differentiable in both.

    Args:
        pred, target: (..., 4) as ``x1, y1, x2, y2``, with the corners in either order.
        kind: the formula: a shipped one such as ``"ciou"``, or your own.
        weight: (...), or (..., 4), which counts as its mean. A row of weight 0 adds exactly 0 to
            value and gradient, whatever it holds.
        reduction: ``"none"``, ``"sum"``, or ``"mean"`` over all rows, which is 0 for no rows.
        options: the formula's own, such as CIoU's ``alpha_gate``.

    Returns:
        float64 if either input is, else float32.
    """
    bound = inputs.bound_formula(kind, **options)
    return scaled_box_loss(pred, target, bound, bound.values, weight, reduction, 1.0)


def scaled_box_loss(
    pred: Tensor,
    target: Tensor,
    bound: Bound,
    values: Values,
    weight: Tensor | None,
    reduction: str,
    factor: float,
) -> Tensor:
    """``factor`` times :func:`box_loss`, at no further cost.

    ``values`` are ``bound.values``, with any running means as they now stand.
    """
    pred, target = inputs.paired_boxes(pred, target)
    if reduction == "mean":
        factor /= pred.numel() // 4 or 1
    else:
        inputs.choose("reduction", reduction, REDUCTIONS)
    summed = reduction != "none"
    if weight is not None:
        weight = fit_weight(weight, pred.shape)
        if weight.requires_grad:
            weight = weight.mean(-1) if weight.ndim == pred.ndim else weight
            counted = weight != 0
            losses = weight * scaled_box_loss(pred, target, bound, values, counted, "none", factor)
            return losses.sum() if summed else losses
    options = bound, values, weight, factor, summed
    if inputs.runs_compiled(pred):
        return FromArrays.apply(pred, target, _in_loops, options)
    return FromTensors.apply(pred, target, _on_tensors, options)


def fit_weight(weight: Tensor, shape: torch.Size) -> Tensor:
    """``weight`` with one number for each row of ``shape``, or one for each coordinate."""
    if weight.shape == shape:
        return weight
    wanted = shape if weight.ndim == len(shape) else shape[:-1]
    try:
        return weight if weight.shape == wanted else weight.expand(wanted)
    except RuntimeError:
        raise UserError(
            f"weight must have shape {tuple(shape[:-1])} or {tuple(shape)}; "
            f"its shape is {tuple(weight.shape)}."
        ) from None


@functools.lru_cache(maxsize=256)
def _kernel(bound: Bound, for_target: bool) -> Any:
    return generated.specialised(pair_kernels.loss_loop, bound.loss_program(for_target))


def _in_loops(
    own: Tensor, other: Tensor, for_target: bool, options: _Options
) -> tuple[np.ndarray, np.ndarray]:
    bound, values, weight, factor, summed = options
    dtype = own.dtype
    limit = _LARGEST.get(dtype)
    if dtype is not torch.float32 or other.dtype is not dtype:
        dtype = inputs.working_dtype(own, other)
        own, other, limit = own.to(dtype), other.to(dtype), limit or _LARGEST[dtype]
    first, second = own.numpy(), other.numpy()
    weights = _NO_WEIGHTS[dtype] if weight is None else inputs.flat_array(weight, dtype)
    gradients = np.empty(first.shape, first.dtype)
    losses = np.empty(() if summed else gradients.shape[:-1], first.dtype)
    first, second = first.ravel(), second.ravel()
    _kernel(bound, for_target)(
        first, second, weights, values, factor, limit, losses.ravel(), gradients.ravel()
    )
    return losses, gradients


def _on_tensors(
    own: Tensor, other: Tensor, for_target: bool, options: _Options
) -> tuple[Tensor, Tensor]:
    bound, values, weight, factor, summed = options
    dtype = inputs.working_dtype(own, other)
    limit = _LARGEST.get(own.dtype) or _LARGEST[dtype]
    found = own.is_cuda and fused.losses_and_gradients(
        bound, for_target, own, other, values, weight, factor, limit
    )
    if not found:
        weight = None if weight is None else weight.to(dtype)
        found = pair_tensors.losses_and_gradients(
            bound, for_target, own.to(dtype), other.to(dtype), values, weight, factor, limit
        )
    losses, gradients = found
    return (losses.sum() if summed else losses), gradients
