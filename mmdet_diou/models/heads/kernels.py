"""The CPU loops of assignment. Each has a twin on tensors, which other devices use."""

import math

import numpy as np

from mmdet_diou import geometry
from mmdet_diou.jit import scalars
from mmdet_diou.jit.decorators import inlined, njit


@njit
def match_priors(
    priors: np.ndarray,
    overrides: np.ndarray,
    boxes: np.ndarray,
    images: np.ndarray,
    min_peak: np.float32,
    claim_ties: bool,
    best_overlaps: np.ndarray,
    best_objects: np.ndarray,
    claims: np.ndarray,
) -> None:
    """Fill in the last three (B, N) arrays for ``max_iou_assignment``; ``priors`` is (4, N)."""
    x1, y1, x2, y2 = priors[0], priors[1], priors[2], priors[3]
    overlaps = np.empty(len(x1), np.float32)
    for index in range(len(boxes)):
        box = boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3]
        image = images[index]
        override, best, owners = overrides[image], best_overlaps[image], best_objects[image]
        for i in range(len(overlaps)):
            overlap = geometry.iou(scalars, box, (x1[i], y1[i], x2[i], y2[i]))
            overlaps[i] = scalars.where(override[i] < 0, override[i], overlap)
        for i in range(len(overlaps)):
            owners[i] = scalars.where(overlaps[i] > best[i], np.int32(index), owners[i])
            best[i] = scalars.maximum(overlaps[i], best[i])
        first, peak = 0, overlaps[0]
        for i in range(len(overlaps)):
            if overlaps[i] > peak:
                first, peak = i, overlaps[i]
        if peak >= min_peak:
            for i in range(first, len(overlaps) if claim_ties else first + 1):
                if overlaps[i] == peak:
                    claims[image, i] = index


@inlined
def _sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-logit))


@njit
def mark_boxes_near_objects(
    outputs: np.ndarray,
    anchors: np.ndarray,
    stride: int,
    boxes: np.ndarray,
    images: np.ndarray,
    threshold: float,
    near: np.ndarray,
) -> None:
    """Mark where one YOLO level predicts a box with an IoU above ``threshold`` with an object.

    ``outputs`` is (B, A, 4, H, W), ``anchors`` (A, 4), and ``near`` (B, H, W, A). Few boxes are
    decoded: such an IoU needs each side within a factor of ``threshold`` of the object's, and one
    above a half needs the centre inside the object.
    """
    _, num_anchors, _, rows, columns = outputs.shape
    slack = -np.log(threshold) + 1e-3
    for index in range(len(boxes)):
        box = boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3]
        image = images[index]
        width, height = geometry.sides(box)
        if not (0 < width < np.inf and 0 < height < np.inf):
            continue
        left, top, right, bottom = 0, 0, columns, rows
        if threshold >= 0.5:
            left, right = max(int(box[0] / stride), 0), min(int(box[2] / stride) + 1, columns)
            top, bottom = max(int(box[1] / stride), 0), min(int(box[3] / stride) + 1, rows)
        for anchor in range(num_anchors):
            anchor_w = anchors[anchor, 2] - anchors[anchor, 0]
            anchor_h = anchors[anchor, 3] - anchors[anchor, 1]
            ideal_w, ideal_h = math.log(width / anchor_w), math.log(height / anchor_h)
            for row in range(top, bottom):
                for column in range(left, right):
                    log_w = outputs[image, anchor, 2, row, column]
                    log_h = outputs[image, anchor, 3, row, column]
                    if abs(log_w - ideal_w) > slack or abs(log_h - ideal_h) > slack:
                        continue
                    x = stride * (column + _sigmoid(outputs[image, anchor, 0, row, column]))
                    y = stride * (row + _sigmoid(outputs[image, anchor, 1, row, column]))
                    half_w, half_h = anchor_w * math.exp(log_w) / 2, anchor_h * math.exp(log_h) / 2
                    predicted = x - half_w, y - half_h, x + half_w, y + half_h
                    if geometry.iou(scalars, box, predicted) > threshold:
                        near[image, row, column, anchor] = True
