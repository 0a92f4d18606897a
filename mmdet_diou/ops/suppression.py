"""Non-maximum suppression by the overlap of any formula, and the authors' variants of it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdet_diou import geometry
from mmdet_diou.errors import UserError
from mmdet_diou.formulas import Kind
from mmdet_diou.ops import inputs, nms_criterion, nms_index, nms_kernels, nms_tensors
from mmdet_diou.ops.nms_criterion import Criterion
from mmdet_diou.ops.nms_variants import GREEDY, LOWEST_SCORE, VARIANTS, WEIGHTED
from mmdet_diou.ops.pair_tensors import corners

_NO_LABELS = np.empty(0, np.int64)


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    kind: Kind = "diou",
    beta: float | None = None,
    *,
    max_num: int = -1,
    **options: Any,
) -> Tensor:
    """Greedy NMS: drop each box whose overlap with a kept box of its class passes the threshold.

    Args:
        boxes: (N, 4) as ``x1, y1, x2, y2``, with the corners in either order.
        scores: (N,). Ties keep their order.
        iou_threshold: from 0 to 1. An overlap equal to it drops nothing.
        labels: (N,) integers, or None for a single class.
        kind: the formula, whose overlap is 1 minus its loss with the kept box as the prediction.
            ``"diou"`` is DIoU-NMS (Zheng et al. 2020), and ``"iou"`` plain NMS.
        beta: the exponent on the centres' normalised distance R, as in IoU − R ** beta; 1 unless
            given. If the formula has an option of this name, it is that option instead.
        max_num: if positive, the most boxes to keep.
        options: the formula's.

    Returns:
        The kept indices, best score first.
    """
    return _greedy(boxes, scores, iou_threshold, labels, kind, beta, options, GREEDY, max_num)[0]


def suppress(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    kind: Kind = "diou",
    beta: float | None = None,
    *,
    variant: str = "greedy",
    max_num: int = -1,
    **options: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    """:func:`nms`, or a variant that moves boxes or lowers scores (Zheng et al., arXiv:2005.03572).

    Args:
        variant: ``"weighted"`` averages each kept box with its close neighbours.
            ``"score_penalty"`` lowers a score for each kept box that overlaps it, in place of
            removal, and ``"score_penalty_distance"`` does so less where the centres are apart.

    Returns:
        The boxes (K, 4), their scores (K,) and their indices in the input, best score first.
    """
    method = inputs.choose("variant", variant, VARIANTS)
    settings = kind, beta, options, method, max_num if method == GREEDY else -1
    keep, revision = _greedy(boxes, scores, iou_threshold, labels, *settings)
    if revision is None:
        return boxes.index_select(0, keep), scores.index_select(0, keep), keep
    if method == WEIGHTED:
        keep = _first(keep, max_num)
        sums = revision.index_select(0, keep)
        scores = scores.index_select(0, keep)
        kept = torch.stack(geometry.ordered(torch, corners(boxes.index_select(0, keep))), 1)
        moved = kept + sums[:, :4] / geometry.divisor(torch, sums[:, 4:] + scores[:, None])
        return _like(moved, boxes), scores, keep
    lowered, order = (scores * revision[:, 0]).sort(descending=True, stable=True)
    keep = _first(order[lowered > LOWEST_SCORE], max_num)
    return boxes.index_select(0, keep), _like(lowered[: len(keep)], scores), keep


def check_options(
    iou_threshold: float, kind: Kind, beta: float | None = None, **options: Any
) -> None:
    """Refuse the options that :func:`nms` would."""
    nms_criterion.checked(iou_threshold, kind, beta, options)


def _check_candidates(boxes: Tensor, scores: Tensor, labels: Tensor | None) -> None:
    rows = scores.shape if isinstance(boxes, Tensor) else ()
    if len(rows) != 1 or boxes.shape != (*rows, 4) or (labels is not None and labels.shape != rows):
        inputs.check_boxes("boxes", boxes)
        shapes = [tuple(each.shape) for each in (boxes, scores, labels) if each is not None]
        raise UserError(f"NMS takes (N, 4) boxes, (N,) scores and (N,) labels, and got {shapes}.")


def _first(values: Tensor, max_num: int) -> Tensor:
    return values[:max_num] if max_num > 0 else values


def _like(values: Tensor, original: Tensor) -> Tensor:
    return values.to(original.dtype) if original.is_floating_point() else values


def _greedy(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None,
    kind: Kind,
    beta: float | None,
    options: dict[str, Any],
    variant: int,
    max_num: int,
) -> tuple[Tensor, Tensor | None]:
    """The indices that greedy NMS keeps, and for a variant a row for each box.

    That row is the sums of weighted offsets and of weights, or the factor on the score.
    """
    runs_compiled = isinstance(boxes, Tensor) and inputs.runs_compiled(boxes)
    if not runs_compiled and inputs.is_compiling():
        # The result's length depends on the data, so the compiled graph would end here anyway.
        given = boxes, scores, iou_threshold, labels, kind, beta, options, variant, max_num
        return torch.compiler.disable(_greedy)(*given)
    criterion = nms_criterion.checked(iou_threshold, kind, beta, options)
    _check_candidates(boxes, scores, labels)
    settings = criterion, float(iou_threshold), variant, max_num
    if runs_compiled:
        return _by_kernel(boxes, scores, labels, *settings)
    if torch.jit.is_tracing():
        raise UserError("This NMS cannot be traced or exported. Export with nms.type='nms'.")
    if not nms_tensors.is_better_on_host(boxes, criterion):
        return _by_tensors(boxes, scores, labels, *settings)
    keep, revision = _by_kernel(boxes, scores, labels, *settings)
    return keep.to(boxes.device), None if revision is None else revision.to(boxes.device)


def _by_kernel(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    criterion: Criterion,
    threshold: float,
    variant: int,
    max_num: int,
) -> tuple[Tensor, Tensor | None]:
    dtype = inputs.working_dtype(boxes, scores)
    # These names keep any copies alive while the kernel reads them.
    boxes, scores = _in_a_row(boxes, dtype), _in_a_row(scores, dtype)
    labels = None if labels is None else _in_a_row(labels, torch.int64)
    count = scores.numel()
    given = count, boxes.data_ptr(), scores.data_ptr(), 0 if labels is None else labels.data_ptr()
    formula, index, out = criterion.compiled(dtype, variant == GREEDY), None, None
    while True:
        if variant == WEIGHTED:
            out = np.zeros((count, 5), formula[1].dtype)
        elif variant != GREEDY:
            out = np.ones((count, 1), formula[1].dtype)
        keep = nms_kernels.kept_indices(*given, *formula, threshold, max_num, variant, out, index)
        if keep is not None:
            return torch.from_numpy(keep), None if out is None else torch.from_numpy(out)
        classes = _NO_LABELS if labels is None else labels.numpy()
        index = nms_index.empty_index(inputs.flat_array(boxes, dtype), classes)


def _in_a_row(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """The tensor's numbers, as ``dtype``, one after another in the CPU's memory."""
    if (
        tensor.dtype is dtype
        and tensor.is_cpu
        and type(tensor) is Tensor
        and tensor.is_contiguous()
    ):
        return tensor
    return torch.from_numpy(inputs.flat_array(tensor.cpu(), dtype))


def _by_tensors(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    criterion: Criterion,
    threshold: float,
    variant: int,
    max_num: int,
) -> tuple[Tensor, Tensor | None]:
    dtype = inputs.working_dtype(boxes, scores)
    labels = None if labels is None else labels.to(boxes.device, torch.int64)
    candidates = nms_tensors.Candidates(
        boxes.detach().to(dtype), scores.detach().to(dtype), labels, criterion
    )
    kept = candidates.greedy(threshold)
    keep = _first(candidates.indices_of(kept), max_num)
    if variant == GREEDY:
        return keep, None
    if variant == WEIGHTED:
        return keep, candidates.in_input_order(candidates.merge_sums(kept))
    return keep, candidates.in_input_order(candidates.penalties(kept, variant))[:, None]
