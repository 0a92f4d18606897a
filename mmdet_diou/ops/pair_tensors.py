"""Overlaps and losses as tensor operations, for any device. Nothing here waits for the device."""

import torch
from torch import Tensor

from mmdet_diou import geometry
from mmdet_diou.geometry import Box

# Pairs at a time, which bounds the temporaries of a large matrix.
_PAIRS = 2**22


def corners(boxes: Tensor) -> Box:
    x1, y1, x2, y2 = boxes.unbind(-1)
    return x1, y1, x2, y2


def _scale(a: Tensor, b: Tensor) -> Tensor:
    """For each pair, the power of two that takes it to a size near 1; NaN if it is not finite."""
    magnitude = torch.maximum(a.abs().amax(-1, keepdim=True), b.abs().amax(-1, keepdim=True))
    tiny = torch.finfo(magnitude.dtype).tiny
    return magnitude.clamp(tiny, 1 / tiny).log2().floor().neg().exp2() + (magnitude - magnitude)


def aligned_overlaps(kind: int, a: Tensor, b: Tensor) -> Tensor:
    scale = _scale(a, b)
    first, second = (geometry.ordered(torch, corners(boxes * scale)) for boxes in (a, b))
    return geometry.overlap(torch, kind, first, second, beta=1.0)


def pairwise_overlaps(kind: int, a: Tensor, b: Tensor) -> Tensor:
    rows = max(1, 4 * _PAIRS // max(1, b.numel()))
    parts = [
        aligned_overlaps(kind, part[..., None, :], b[..., None, :, :]) for part in a.split(rows, -2)
    ]
    return torch.cat(parts, -2)


def losses_and_gradients(
    kind: int, pred: Tensor, target: Tensor, weight: Tensor | None, factor: float, limit: float
) -> tuple[Tensor, Tensor]:
    """Each row's weighted loss, and its gradient capped at ``limit``."""
    scale = _scale(pred, target)
    losses, slopes = geometry.loss_and_gradient(
        torch, kind, corners(pred * scale), corners(target * scale)
    )
    gradients = torch.stack(slopes, -1) * scale
    if weight is None:
        weight = torch.full_like(losses, factor)
    else:
        weight = (weight.mean(-1) if weight.ndim == pred.ndim else weight) * factor
    unweighted = weight == 0
    gradients = (gradients * weight[..., None]).clamp(-limit, limit)
    return (losses * weight).masked_fill(unweighted, 0), gradients.masked_fill(
        unweighted[..., None], 0
    )
