"""Overlaps and losses as tensor operations, for any device. Nothing here waits for the device."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mmdet_diou import geometry
from mmdet_diou.formulas import Bound, emit
from mmdet_diou.formulas.graph import NEGLIGIBLE, Graph
from mmdet_diou.geometry import Box
from mmdet_diou.jit import generated
from mmdet_diou.ops import inputs

# A formula's options, then its running means. On the tensor path those are tensors of one number.
Values = Sequence[Any]
PairFunction = Callable[[Box, Box, Tensor | None, Values], tuple[Tensor, ...]]

# Pairs at a time, which bounds the temporaries of a large matrix.
_PAIRS = 2**22
_HEADER = """\
import torch

def number(value, like):
    return value.to(like.dtype) if isinstance(value, torch.Tensor) else like.new_full((), value)

"""
_SPELLINGS = {
    "constant": "a[0].new_full((), {0!r})",
    "option": "number(options[{0}], a[0])",
    "not": "~{0}",
    **{name: f"{{0}}.{name}()" for name in ("abs", "sign", "exp", "log", "sqrt")},
    **{name: f"torch.{name}({{0}}, {{1}})" for name in ("minimum", "maximum", "pow")},
    # Adding 0 turns −0 into 0, whose angle at the origin is not π.
    "atan2": "torch.atan2({0}, {1} + 0.0)",
    "where": "torch.where({0}, {1}, {2})",
    "divisor": f"{{0}}.masked_fill({{0}}.abs() <= {NEGLIGIBLE!r}, torch.inf)",
    "del": "del {0}",
}


@functools.cache
def function(graph: Graph) -> PairFunction:
    """``graph`` as ``pair(a, b, scale, options)``, on corners that broadcast."""
    return generated.load(_HEADER + emit.function(graph, _SPELLINGS)).pair


@inputs.untraced
def _loss_function(bound: Bound, for_target: bool) -> PairFunction:
    return function(bound.loss_program(for_target))


@inputs.untraced
def _value_function(bound: Bound, mean: int | None) -> PairFunction:
    return function(bound.value_program(mean))


def corners(boxes: Tensor) -> Box:
    x1, y1, x2, y2 = boxes.unbind(-1)
    return x1, y1, x2, y2


def _scale(a: Tensor, b: Tensor) -> Tensor:
    """For each pair, the power of two that takes it to a size near 1; NaN if it is not finite."""
    magnitude = torch.maximum(a.abs().amax(-1), b.abs().amax(-1))
    tiny = torch.finfo(magnitude.dtype).tiny
    return magnitude.clamp(tiny, 1 / tiny).log2().floor().neg().exp2() + (magnitude - magnitude)


def aligned_values(bound: Bound, mean: int | None, a: Tensor, b: Tensor, values: Values) -> Tensor:
    first, second = (geometry.ordered(torch, corners(boxes)) for boxes in (a, b))
    return _value_function(bound, mean)(first, second, _scale(a, b), values)[0]


def pairwise_overlaps(bound: Bound, a: Tensor, b: Tensor) -> Tensor:
    rows = max(1, 4 * _PAIRS // max(1, b.numel()))
    parts = [
        aligned_values(bound, None, part[..., None, :], b[..., None, :, :], bound.values)
        for part in a.split(rows, -2)
    ]
    return torch.cat(parts, -2)


def losses_and_gradients(
    bound: Bound,
    for_target: bool,
    own: Tensor,
    other: Tensor,
    values: Values,
    weight: Tensor | None,
    factor: float,
    limit: float,
) -> tuple[Tensor, Tensor]:
    """Each row's weighted loss, and its gradient in ``own``, capped at ``limit``."""
    pair = _loss_function(bound, for_target)
    losses, *slopes = pair(corners(own), corners(other), _scale(own, other), values)
    gradients = torch.stack(slopes, -1)
    if weight is None:
        weight = torch.full_like(losses, factor)
    else:
        weight = (weight.mean(-1) if weight.ndim == own.ndim else weight) * factor
    unweighted = weight == 0
    gradients = (gradients * weight[..., None]).clamp(-limit, limit)
    losses = (losses * weight).masked_fill(unweighted, 0)
    return losses, gradients.masked_fill(unweighted[..., None], 0)
