"""Non-maximum suppression with any kind of overlap, and the authors' variants of it."""

import math
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from mmdet_diou import geometry
from mmdet_diou.errors import UserError
from mmdet_diou.ops import inputs, nms_kernels, nms_tensors
from mmdet_diou.ops.nms_variants import GREEDY, LOWEST_SCORE, VARIANTS, WEIGHTED
from mmdet_diou.ops.pair_tensors import corners

_NO_LABELS = np.empty(0, np.int64)
# The built-in types come first, because a test against `Real` is slow.
_NUMBERS = (float, int, Real)


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    kind: str = "diou",
    beta: float = 1.0,
    *,
    max_num: int = -1,
) -> Tensor:
    """Greedy NMS: drop each box whose overlap with a kept box of its class passes the threshold.

    Args:
        boxes: (N, 4) as ``x1, y1, x2, y2``, with the corners in either order.
        scores: (N,). Ties keep their order.
        iou_threshold: from 0 to 1. An overlap equal to it drops nothing.
        labels: (N,) integers, or None for a single class.
        kind: ``"diou"`` is DIoU-NMS (Zheng et al. 2020) and ``"iou"`` plain NMS; or ``"giou"``,
            ``"ciou"``.
        beta: the overlap is IoU − R ** beta, with R the normalised distance of the centres.
        max_num: if positive, the most boxes to keep.

    Returns:
        The kept indices, best score first.
    """
    code = check_options(iou_threshold, kind, beta)
    _check_candidates(boxes, scores, labels)
    if inputs.runs_compiled(boxes):
        arrays = _as_arrays(boxes, scores, labels)
        keep = nms_kernels.greedy(*arrays, code, float(iou_threshold), float(beta), max_num)
        return torch.from_numpy(keep)
    candidates = _as_candidates(boxes, scores, labels, code, beta)
    return _first(candidates.indices_of(candidates.greedy(iou_threshold)), max_num)


def suppress(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    kind: str = "diou",
    beta: float = 1.0,
    *,
    variant: str = "greedy",
    max_num: int = -1,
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
    if method == GREEDY:
        keep = nms(boxes, scores, iou_threshold, labels, kind, beta, max_num=max_num)
        return boxes.index_select(0, keep), scores.index_select(0, keep), keep

    code = check_options(iou_threshold, kind, beta)
    _check_candidates(boxes, scores, labels)
    revise = _revise_compiled if inputs.runs_compiled(boxes) else _revise_tensors
    keep, revision = revise(boxes, scores, labels, code, float(iou_threshold), float(beta), method)
    if method == WEIGHTED:
        keep, sums = _first(keep, max_num), _first(revision, max_num)
        scores = scores.index_select(0, keep)
        kept = torch.stack(geometry.ordered(torch, corners(boxes.index_select(0, keep))), 1)
        moved = kept + sums[:, :4] / geometry.divisor(torch, sums[:, 4:] + scores[:, None])
        return _like(moved, boxes), scores, keep
    lowered, order = (scores * revision).sort(descending=True, stable=True)
    keep = _first(order[lowered > LOWEST_SCORE], max_num)
    return boxes.index_select(0, keep), _like(lowered[: len(keep)], scores), keep


def check_options(iou_threshold: float, kind: str, beta: float) -> int:
    """Refuse senseless options, and return the code of ``kind``."""
    if not (isinstance(iou_threshold, _NUMBERS) and 0 <= iou_threshold <= 1):
        raise UserError(f"iou_threshold must be a number from 0 to 1, not {iou_threshold!r}.")
    if not (isinstance(beta, _NUMBERS) and 0 < beta < math.inf):
        raise UserError(f"beta must be a number above 0, not {beta!r}. Plain NMS is kind='iou'.")
    return inputs.choose("kind", kind, geometry.KINDS)


def _check_candidates(boxes: Tensor, scores: Tensor, labels: Tensor | None) -> None:
    inputs.check_boxes("boxes", boxes)
    rows = (boxes.shape[0],)
    if boxes.ndim != 2 or scores.shape != rows or (labels is not None and labels.shape != rows):
        shapes = [tuple(each.shape) for each in (boxes, scores, labels) if each is not None]
        raise UserError(f"NMS takes (N, 4) boxes, (N,) scores and (N,) labels, and got {shapes}.")


def _first(values: Tensor, max_num: int) -> Tensor:
    return values[:max_num] if max_num > 0 else values


def _like(values: Tensor, original: Tensor) -> Tensor:
    return values.to(original.dtype) if original.is_floating_point() else values


def _as_arrays(
    boxes: Tensor, scores: Tensor, labels: Tensor | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    dtype = inputs.working_dtype(boxes, scores)
    classes = _NO_LABELS if labels is None else inputs.flat_array(labels, torch.int64)
    return inputs.flat_array(boxes, dtype), inputs.flat_array(scores, dtype), classes


def _as_candidates(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, kind: int, beta: float
) -> nms_tensors.Candidates:
    if torch.jit.is_tracing():
        raise UserError("This NMS cannot be traced or exported. Export with nms.type='nms'.")
    dtype = inputs.working_dtype(boxes, scores)
    labels = None if labels is None else labels.to(boxes.device, torch.int64)
    return nms_tensors.Candidates(
        boxes.detach().to(dtype), scores.detach().to(dtype), labels, kind, beta
    )


def _revise_compiled(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    kind: int,
    threshold: float,
    beta: float,
    variant: int,
) -> tuple[Tensor, Tensor]:
    """Greedy NMS's indices, and the sums for each of them or the factor on every score."""
    arrays = _as_arrays(boxes, scores, labels)
    keep = nms_kernels.greedy(*arrays, kind, threshold, beta, -1)
    dtype = arrays[0].dtype
    out = (
        np.zeros((len(keep), 5), dtype) if variant == WEIGHTED else np.ones((len(boxes), 1), dtype)
    )
    nms_kernels.revise(*arrays, keep, kind, beta, variant, out)
    return torch.from_numpy(keep), torch.from_numpy(out if variant == WEIGHTED else out[:, 0])


def _revise_tensors(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    kind: int,
    threshold: float,
    beta: float,
    variant: int,
) -> tuple[Tensor, Tensor]:
    candidates = _as_candidates(boxes, scores, labels, kind, beta)
    kept = candidates.greedy(threshold)
    keep = candidates.indices_of(kept)
    if variant == WEIGHTED:
        return keep, candidates.in_input_order(candidates.merge_sums(kept))[keep]
    return keep, candidates.in_input_order(candidates.penalties(kept, variant))
