"""The IoU-family losses. Value and gradient come from one pass, and make one node of the graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdet_diou import geometry
from mmdet_diou.errors import UserError
from mmdet_diou.ops import inputs, pair_kernels, pair_tensors

REDUCTIONS = {name: name for name in ("none", "mean", "sum")}
_LARGEST = {
    dtype: torch.finfo(dtype).max
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
}


def box_loss(
    pred: Tensor,
    target: Tensor,
    kind: str,
    weight: Tensor | None = None,
    reduction: str = "none",
    *,
    alpha_gate: bool = False,
) -> Tensor:
    """1 − overlap for each pair of boxes, differentiable in both.

    Args:
        pred, target: (..., 4) as ``x1, y1, x2, y2``, with the corners in either order.
        kind: ``"iou"``, ``"giou"`` (Rezatofighi et al. 2019), ``"diou"`` or ``"ciou"``
            (Zheng et al. 2020).
        weight: (...), or (..., 4), which counts as its mean. A row of weight 0 adds exactly 0 to
            value and gradient, whatever it holds.
        reduction: ``"none"``, ``"sum"``, or ``"mean"`` over all rows, which is 0 for no rows.
        alpha_gate: turns CIoU's aspect term off where IoU <= 0.5.

    Returns:
        float64 if either input is, else float32.
    """
    code = kind_code(kind, alpha_gate)
    return scaled_box_loss(pred, target, code, weight, reduction, 1.0)


def kind_code(kind: str, alpha_gate: bool = False) -> int:
    code = inputs.choose("kind", kind, geometry.KINDS)
    if alpha_gate and code != geometry.CIOU:
        raise UserError(f"alpha_gate is an option of 'ciou' alone, and the kind is {kind!r}.")
    return geometry.GATED_CIOU if alpha_gate else code


def scaled_box_loss(
    pred: Tensor, target: Tensor, kind: int, weight: Tensor | None, reduction: str, factor: float
) -> Tensor:
    """``factor`` times :func:`box_loss`, at no further cost."""
    inputs.check_boxes("pred", pred)
    inputs.check_boxes("target", target)
    if pred.shape != target.shape:
        pred, target = inputs.broadcast(pred, target)
    if inputs.choose("reduction", reduction, REDUCTIONS) == "mean":
        factor /= max(1, pred.numel() // 4)
    summed = reduction != "none"
    if weight is not None:
        weight = fit_weight(weight, pred.shape)
        if weight.requires_grad:
            weight = weight.mean(-1) if weight.ndim == pred.ndim else weight
            losses = weight * scaled_box_loss(pred, target, kind, weight != 0, "none", factor)
            return losses.sum() if summed else losses
    return ClosedFormLoss.apply(pred, target, _evaluate, (kind, weight, factor, summed))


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


def _evaluate(
    pred: Tensor, target: Tensor, kind: int, weight: Tensor | None, factor: float, summed: bool
) -> tuple[Tensor, Tensor]:
    dtype = inputs.working_dtype(pred, target)
    # The gradient of a tiny box is huge, and has to fit the precision in which it goes back.
    limit = _LARGEST.get(pred.dtype) or _LARGEST[dtype]
    if not inputs.runs_compiled(pred):
        weight = None if weight is None else weight.to(dtype)
        values, slopes = pair_tensors.losses_and_gradients(
            kind, pred.to(dtype), target.to(dtype), weight, factor, limit
        )
        return (values.sum() if summed else values), slopes
    preds, targets = inputs.flat_array(pred, dtype), inputs.flat_array(target, dtype)
    weights = preds[:0] if weight is None else inputs.flat_array(weight, dtype)
    gradients = np.empty(pred.shape, preds.dtype)
    losses = np.empty(() if summed else gradients.shape[:-1], preds.dtype)
    pair_kernels.losses_and_gradients(
        kind, preds, targets, weights, factor, limit, losses.ravel(), gradients.ravel()
    )
    return torch.from_numpy(losses), torch.from_numpy(gradients)


class ClosedFormLoss(torch.autograd.Function):
    """A symmetric loss, from ``evaluate(pred, target, *options)``: its value and its gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        pred: Tensor,
        target: Tensor,
        evaluate: Callable[..., tuple[Tensor, Tensor]],
        options: tuple[Any, ...],
    ) -> Tensor:
        losses, by_pred = evaluate(pred, target, *options)
        by_target = evaluate(target, pred, *options)[1] if ctx.needs_input_grad[1] else None
        ctx.save_for_backward(by_pred, by_target)
        return losses

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        if torch.is_grad_enabled():
            raise UserError("The box losses have no second derivative: drop create_graph=True.")
        by_pred, by_target = ctx.saved_tensors
        if upstream.ndim == 0 and inputs.runs_compiled(upstream) and upstream.item() == 1:
            return by_pred, by_target, None, None
        if 0 < upstream.ndim < by_pred.ndim:
            upstream = upstream.unsqueeze(-1)
        return by_pred * upstream, None if by_target is None else by_target * upstream, None, None
