"""The NMS functions of mmcv's extension, with its arguments and results.

``offset`` is added to every width and height. mmcv brings the tensors of ``softnms`` and
``nms_match`` to the CPU before it calls them.
"""

import math

import numpy as np
import torch
import torchvision
from torch import Tensor

from mmdet_diou.jit.decorators import inlined, njit

_HARD, _LINEAR, _GAUSSIAN = range(3)
# Soft NMS keeps a table with a column for each box, and these rows.
_X1, _Y1, _X2, _Y2, _SCORE, _AREA, _IOU = range(7)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    dtype = torch.promote_types(boxes.dtype, torch.float32)
    boxes = boxes.to(dtype)
    if offset:
        boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1)
    return torchvision.ops.nms(boxes, scores.to(dtype), iou_threshold)


def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    """For each box that NMS keeps: its index, then those of the boxes that it suppresses."""
    table, waiting = _table(dets[:, :4], dets[:, 4], 0), dets[:, 4].argsort(descending=True).numpy()
    groups = []
    while len(waiting):
        candidates = np.take(table, waiting, axis=1)
        _measure_overlaps(candidates, 0, len(waiting), np.float32(0))
        joins = candidates[_IOU] >= np.float32(iou_threshold)
        joins[0] = True
        groups.append(waiting[joins].tolist())
        waiting = waiting[~joins]
    return groups


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Return the indices kept, and write their boxes and lowered scores to the top of ``dets``."""
    if not len(boxes):
        return torch.empty(0, dtype=torch.long)
    table, indices = _table(boxes, scores, offset), np.arange(len(boxes), dtype=np.int64)
    options = map(np.float32, (iou_threshold, sigma, min_score, offset))
    kept = _soft_nms(table, indices, method, *options)
    dets[:kept] = torch.from_numpy(table[: _SCORE + 1, :kept].T)
    return torch.from_numpy(indices[:kept])


def _table(boxes: Tensor, scores: Tensor, offset: int) -> np.ndarray:
    table = np.zeros((_IOU + 1, len(boxes)), np.float32)
    table[:_SCORE], table[_SCORE] = boxes.detach().float().numpy().T, scores.detach().float()
    table[_AREA] = (table[_X2] - table[_X1] + offset) * (table[_Y2] - table[_Y1] + offset)
    return table


@njit
def _measure_overlaps(table: np.ndarray, first: int, end: int, offset: np.float32) -> None:
    """Fill in the IoU of column ``first`` with the columns from there to ``end``, in vectors."""
    x1, y1 = table[_X1, first:end], table[_Y1, first:end]
    x2, y2 = table[_X2, first:end], table[_Y2, first:end]
    areas, overlaps = table[_AREA, first:end], table[_IOU, first:end]
    left, top, right, bottom, area = x1[0], y1[0], x2[0], y2[0], areas[0]
    for other in range(len(overlaps)):
        width = max(np.float32(0), min(right, x2[other]) - max(left, x1[other]) + offset)
        height = max(np.float32(0), min(bottom, y2[other]) - max(top, y1[other]) + offset)
        overlaps[other] = width * height / (area + areas[other] - width * height)


@inlined
def _swap(table: np.ndarray, indices: np.ndarray, a: int, b: int) -> None:
    indices[a], indices[b] = indices[b], indices[a]
    for row in range(len(table)):
        table[row, a], table[row, b] = table[row, b], table[row, a]


@njit
def _soft_nms(
    table: np.ndarray,
    indices: np.ndarray,
    method: int,
    threshold: np.float32,
    sigma: np.float32,
    min_score: np.float32,
    offset: np.float32,
) -> int:
    """Bring the boxes that are kept to the front, best first, and count them.

    A box that is dropped changes places with the last, as in mmcv, so that ties fall alike.
    """
    scores, overlaps = table[_SCORE], table[_IOU]
    kept, end, best = 0, len(indices), 0
    for other in range(end):
        best = other if scores[other] > scores[best] else best
    while kept < end:
        # Two boxes with no area make a score NaN, which in mmcv's search nothing beats.
        _swap(table, indices, kept, kept if math.isnan(scores[kept]) else best)
        _measure_overlaps(table, kept, end, offset)
        kept += 1
        other, best, best_score = kept, kept, np.float32(-np.inf)
        while other < end:
            # An unsigned index spares numba's check for a negative one.
            overlap, score = overlaps[np.uint64(other)], scores[np.uint64(other)]
            if overlap != 0 if method == _GAUSSIAN else overlap >= threshold:
                if method == _GAUSSIAN:
                    score *= math.exp(-(overlap * overlap) / sigma)
                else:
                    score *= np.float32(1) - overlap if method == _LINEAR else np.float32(0)
                scores[other] = score
            if score < min_score:
                end -= 1
                _swap(table, indices, other, end)
                continue
            if score > best_score:
                best, best_score = other, score
            other += 1
    return kept
