"""The overlap of boxes by any formula: 1 − its loss."""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdet_diou.errors import UserError
from mmdet_diou.formulas import Bound, Kind
from mmdet_diou.jit import generated
from mmdet_diou.ops import fused, inputs, pair_kernels, pair_tensors
from mmdet_diou.ops.loss import scaled_box_loss
from mmdet_diou.ops.pair_tensors import Values

# A row shorter than this leaves most of the kernel's vector lanes empty.
_SHORT_ROW = 16


def box_overlap(
    a: Tensor, b: Tensor, kind: Kind = "iou", aligned: bool = False, **options: Any
) -> Tensor:
    """The overlap of every box of ``a`` with every box of ``b``, or with the one in its own row.

    Args:
        a, b: (..., N, 4) and (..., M, 4) as ``x1, y1, x2, y2``, with the corners in either order.
        kind: the formula, to which ``a`` is the prediction and ``b`` the target.
        aligned: pairs the boxes row by row.
        options: the formula's own.

    Returns:
        (..., N, M), or (..., N) when aligned; float64 if either input is, else float32.
    """
    bound = inputs.bound_formula(kind, **options)
    inputs.check_boxes("a", a)
    inputs.check_boxes("b", b)
    if aligned:
        if a.shape != b.shape:
            a, b = inputs.broadcast(a, b)
    elif min(a.ndim, b.ndim) < 2 or a.shape[:-2] != b.shape[:-2]:
        raise UserError(
            "a and b must have shapes (..., N, 4) and (..., M, 4); "
            f"they have {tuple(a.shape)} and {tuple(b.shape)}."
        )
    if (a.requires_grad or b.requires_grad) and torch.is_grad_enabled():
        pred, target = (a, b) if aligned else (a.unsqueeze(-2), b.unsqueeze(-3))
        return 1 - scaled_box_loss(pred, target, bound, bound.values, None, "none", 1.0)
    if aligned:
        return aligned_values(bound, None, a, b, bound.values)

    if (
        a.is_cuda
        and (found := fused.pair_values(bound, None, a, b, bound.values, False)) is not None
    ):
        return found
    dtype = inputs.working_dtype(a, b)
    if not inputs.runs_compiled(a):
        return pair_tensors.pairwise_overlaps(bound, a.to(dtype), b.to(dtype))
    first, second = inputs.flat_array(a, dtype), inputs.flat_array(b, dtype)
    batch, n, m = a.shape[:-2], a.shape[-2], b.shape[-2]
    turned = m < _SHORT_ROW < n
    if turned:
        first, second, n, m = second, first, m, n
    out = np.empty((math.prod(batch), n, m), first.dtype)
    _kernel(pair_kernels.pairwise_loop, bound, None, turned)(first, second, bound.values, out)
    matrix = out.reshape(*batch, n, m)
    return torch.from_numpy(matrix.swapaxes(-1, -2).copy() if turned else matrix)


def aligned_values(bound: Bound, mean: int | None, a: Tensor, b: Tensor, values: Values) -> Tensor:
    """For each row, with no gradient: the overlap, or the term of running mean number ``mean``."""
    if a.is_cuda and (found := fused.pair_values(bound, mean, a, b, values, True)) is not None:
        return found
    dtype = inputs.working_dtype(a, b)
    if not inputs.runs_compiled(a):
        return pair_tensors.aligned_values(bound, mean, a.to(dtype), b.to(dtype), values)
    first, second = inputs.flat_array(a, dtype), inputs.flat_array(b, dtype)
    out = np.empty(a.shape[:-1], first.dtype)
    _kernel(pair_kernels.aligned_loop, bound, mean, False)(first, second, values, out.ravel())
    return torch.from_numpy(out)


@functools.lru_cache(maxsize=256)
def _kernel(loop: Any, bound: Bound, mean: int | None, target_first: bool) -> Any:
    return generated.specialised(loop, bound.value_program(mean, target_first))
