"""Autograd nodes for a loss whose gradient comes with its value.

Both take ``evaluate(own, other, for_target, options)``. That returns the value, and its gradient in
``own``: the prediction, or the target if ``for_target``.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdet_diou.errors import UserError

Gradients = tuple[Tensor | None, Tensor | None, None, None]
# A gradient of up to so many numbers is quicker to keep and copy as an array than to hand to torch.
_MOST_COPIED = 2**14


class FromTensors(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        pred: Tensor,
        target: Tensor,
        evaluate: Callable[..., tuple[Tensor, Tensor]],
        options: tuple[Any, ...],
    ) -> Tensor:
        losses, by_pred = evaluate(pred, target, False, options)
        by_target = evaluate(target, pred, True, options)[1] if ctx.needs_input_grad[1] else None
        ctx.save_for_backward(by_pred, by_target)
        return losses

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Gradients:
        return _chained(upstream, *ctx.saved_tensors)


class FromArrays(torch.autograd.Function):
    """For the compiled loops. On a hundred pairs, each call into torch shows in the time."""

    @staticmethod
    def forward(
        ctx: Any,
        pred: Tensor,
        target: Tensor,
        evaluate: Callable[..., tuple[np.ndarray, np.ndarray]],
        options: tuple[Any, ...],
    ) -> Tensor:
        losses, by_pred = evaluate(pred, target, False, options)
        ctx.small = None
        if ctx.needs_input_grad[1]:
            by_target = evaluate(target, pred, True, options)[1]
            ctx.save_for_backward(torch.from_numpy(by_pred), torch.from_numpy(by_target))
        elif losses.ndim or by_pred.size > _MOST_COPIED:
            ctx.save_for_backward(torch.from_numpy(by_pred), None)
        else:
            ctx.small = by_pred
        return torch.from_numpy(losses)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Gradients:
        if (small := ctx.small) is None:
            gradients, is_total = ctx.saved_tensors, upstream.ndim == 0
        else:
            # A copy, since autograd may add to it in place, and backward may be run again.
            gradients, is_total = (torch.from_numpy(small.copy()), None), True
        if is_total and upstream.tolist() == 1 and not torch.is_grad_enabled():
            return gradients[0], gradients[1], None, None
        return _chained(upstream, *gradients)


def _chained(upstream: Tensor, by_pred: Tensor, by_target: Tensor | None) -> Gradients:
    if torch.is_grad_enabled():
        raise UserError("The box losses have no second derivative: drop create_graph=True.")
    if 0 < upstream.ndim < by_pred.ndim:
        upstream = upstream.unsqueeze(-1)
    return by_pred * upstream, None if by_target is None else by_target * upstream, None, None
