"""IoU, GIoU, DIoU and CIoU between boxes."""

import math

import numpy as np
import torch
from torch import Tensor

from mmdet_diou.errors import UserError
from mmdet_diou.ops import inputs, pair_kernels, pair_tensors
from mmdet_diou.ops.loss import box_loss, kind_code

# A row shorter than this leaves most of the kernel's vector lanes empty.
_SHORT_ROW = 16


def box_overlap(a: Tensor, b: Tensor, kind: str = "iou", aligned: bool = False) -> Tensor:
    """The overlap of every box of ``a`` with every box of ``b``, or with the one in its own row.

    Args:
        a, b: (..., N, 4) and (..., M, 4) as ``x1, y1, x2, y2``, with the corners in either order.
        kind: ``"iou"``, ``"giou"`` (Rezatofighi et al. 2019), ``"diou"`` or ``"ciou"``
            (Zheng et al. 2020).
        aligned: pairs the boxes row by row.

    Returns:
        (..., N, M), or (..., N) when aligned; float64 if either input is, else float32.
    """
    code = kind_code(kind)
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
        return 1 - (
            box_loss(a, b, kind) if aligned else box_loss(a.unsqueeze(-2), b.unsqueeze(-3), kind)
        )

    dtype = inputs.working_dtype(a, b)
    if not inputs.runs_compiled(a):
        overlaps = pair_tensors.aligned_overlaps if aligned else pair_tensors.pairwise_overlaps
        return overlaps(code, a.to(dtype), b.to(dtype))
    first, second = inputs.flat_array(a, dtype), inputs.flat_array(b, dtype)
    if aligned:
        out = np.empty(a.shape[:-1], first.dtype)
        pair_kernels.aligned_overlaps(code, first, second, out.ravel())
        return torch.from_numpy(out)
    batch, n, m = a.shape[:-2], a.shape[-2], b.shape[-2]
    if m < _SHORT_ROW < n:
        return torch.from_numpy(_pairwise(code, second, first, batch, m, n).swapaxes(-1, -2).copy())
    return torch.from_numpy(_pairwise(code, first, second, batch, n, m))


def _pairwise(
    kind: int, first: np.ndarray, second: np.ndarray, batch: torch.Size, n: int, m: int
) -> np.ndarray:
    out = np.empty((math.prod(batch), n, m), first.dtype)
    pair_kernels.pairwise_overlaps(kind, first, second, out)
    return out.reshape(*batch, n, m)
