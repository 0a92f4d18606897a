"""One pass over SSD's class logits, the background's last, to find the few priors that matter."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mmdet_diou.jit import scalars
from mmdet_diou.jit.decorators import inlined, njit
from mmdet_diou.models.heads.priors import by_anchor, in_prior_order, is_channels_last
from mmdet_diou.ops import inputs

# More than a softmax in float32 can be out by.
_ROUNDING = 1e-3
# Cells at a time: their logits stay in the first-level cache between the passes over them.
_TILE = 128
_LOG2_E, _LN2_HIGH, _LN2_LOW = np.array([1 / math.log(2), 355 / 512, math.log(2) - 355 / 512], "f4")
# Adding 1.5 × 2²³ rounds a float32 to a whole number, which then stands in its lowest bits.
_ROUNDER, _LOWEST_EXPONENT = np.float32(1.5 * 2**23), np.float32(-87)
_TAYLOR = tuple(np.float32(1 / math.factorial(n)) for n in range(7, -1, -1))


def background_losses(cls_scores: Sequence[Tensor], width: int) -> Tensor:
    """(B, N): the cross-entropy of each prior, were it background. It carries no gradient."""
    levels = [level.detach().float() for level in cls_scores]
    if not inputs.runs_compiled(levels[0]):
        return -in_prior_order([by_anchor(each, width).log_softmax(2)[:, :, -1] for each in levels])
    terms = []
    for level in levels:
        num_images, channels, rows, columns = level.shape
        channels_last = is_channels_last(level)
        logits = inputs.flat_array(level.movedim(1, 3) if channels_last else level, torch.float32)
        both = np.empty((2, num_images, rows * columns, channels // width), np.float32)
        _softmax_terms(logits.reshape(num_images, -1), width, channels_last, *both)
        terms.append(both.reshape(2, num_images, -1))
    leads, sums = torch.from_numpy(np.concatenate(terms, axis=2))
    return sums.log_().add_(leads)


def may_score_above(cls_scores: Sequence[Tensor], width: int, threshold: float) -> Tensor:
    """(B, N): true wherever a class's softmax score passes ``threshold``, and in a few more places.

    A score is less than the exponential of its logit's lead over the background's.
    """
    lead = math.log(threshold) - _ROUNDING if threshold > 0 else -math.inf
    levels = []
    for level in (each.detach().float() for each in cls_scores):
        # torch's maximum over a short last dimension is several times slower than the loop.
        if inputs.runs_compiled(level) and is_channels_last(level):
            logits = inputs.flat_array(level.movedim(1, 3), torch.float32).reshape(-1, width)
            found = torch.from_numpy(_any_class_leads(logits, np.float32(lead)))
            levels.append(found.view(len(level), -1))
        else:
            classes, background = by_anchor(level, width).split([width - 1, 1], dim=2)
            levels.append(in_prior_order([classes.amax(2) >= background[:, :, 0] + lead]))
    return torch.cat(levels, 1)


@njit
def _any_class_leads(logits: np.ndarray, lead: np.float32) -> np.ndarray:
    found, num_classes = np.empty(len(logits), np.bool_), logits.shape[1] - 1
    for prior in range(len(logits)):
        bar, any_leads = logits[prior, num_classes] + lead, np.int32(0)
        for label in range(num_classes):
            any_leads |= np.int32(logits[prior, label] >= bar)
        found[prior] = any_leads != 0
    return found


@inlined
def _exp(x: np.float32) -> np.float32:
    """exp(x) for x <= 0, to float32's precision. The library's would stop a loop vectorising."""
    x = scalars.maximum(_LOWEST_EXPONENT, x)
    shifted = x * _LOG2_E + _ROUNDER
    doublings = shifted - _ROUNDER
    rest = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    series = _TAYLOR[0]
    for coefficient in _TAYLOR[1:]:
        series = series * rest + coefficient
    return series * np.int32((np.float32(shifted).view(np.int32) + 127) << 23).view(np.float32)


@njit
def _softmax_terms(
    logits: np.ndarray, width: int, channels_last: bool, leads: np.ndarray, sums: np.ndarray
) -> None:
    """For each prior's ``width`` logits: how far the largest leads the last, and the sum of the
    exponentials relative to the largest.

    ``logits`` is (B, A * width * cells) in either memory format; the results are (B, cells, A).
    """
    num_images, num_cells, num_anchors = leads.shape
    tile = np.empty((width, _TILE), np.float32)
    largest, total = np.empty(_TILE, np.float32), np.empty(_TILE, np.float32)
    step = np.uint64(num_anchors * width)
    for image in range(num_images):
        for start in range(0, num_cells, _TILE):
            count = min(_TILE, num_cells - start)
            for anchor in range(num_anchors):
                largest[:], total[:] = -np.inf, 0
                for k in range(width):
                    channel, row = anchor * width + k, tile[k]
                    if channels_last:
                        source = logits[image, start * num_anchors * width + channel :]
                        for i in range(count):
                            row[i] = source[np.uint64(i) * step]
                    else:
                        source = logits[image, channel * num_cells + start :]
                        for i in range(count):
                            row[i] = source[i]
                    for i in range(count):
                        largest[i] = scalars.maximum(row[i], largest[i])
                for k in range(width):
                    for i in range(count):
                        total[i] += _exp(tile[k, i] - largest[i])
                for i in range(count):
                    leads[image, start + i, anchor] = largest[i] - tile[width - 1, i]
                    sums[image, start + i, anchor] = total[i]
