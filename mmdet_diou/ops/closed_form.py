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
        by_target = evaluate(target, pred, True, options)[1] if ctx.needs_input_grad[1] else None
        ctx.kept = by_pred, by_target, losses.ndim == 0
        return torch.from_numpy(losses)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Gradients:
        by_pred, by_target, is_total = ctx.kept
        if by_target is not None:
            return _chained(upstream, torch.from_numpy(by_pred), torch.from_numpy(by_target))
        if is_total and upstream.tolist() == 1 and not torch.is_grad_enabled():
            # A copy, since autograd may add to it in place, and backward may be run again.
            return torch.from_numpy(by_pred.copy()), None, None, None
        return _chained(upstream, torch.from_numpy(by_pred), None)


def _chained(upstream: Tensor, by_pred: Tensor, by_target: Tensor | None) -> Gradients:
    if torch.is_grad_enabled():
        raise UserError("The box losses have no second derivative: drop create_graph=True.")
    if 0 < upstream.ndim < by_pred.ndim:
        upstream = upstream.unsqueeze(-1)
    return by_pred * upstream, None if by_target is None else by_target * upstream, None, None
