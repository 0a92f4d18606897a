"""RoIAlign over a feature pyramid, compiled for the CPU.

The CPU kernels of mmcv and torchvision visit one channel at a time. These find each sampling
point's four neighbours once, and run over the channels, which lie side by side, in vectors.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from mmcv.ops import RoIAlign
from mmdet.models.roi_heads import roi_extractors as stock
from torch import Tensor, nn

from mmdet_diou.jit.decorators import inlined, njit
from mmdet_diou.models.heads.priors import at_least_float32
from mmdet_diou.ops import inputs
from mmdet_diou.registry import MODELS


@MODELS.register_module()
class SingleRoIExtractor(stock.SingleRoIExtractor):
    """mmdet's ``SingleRoIExtractor``, with the same arguments and features.

    Under autocast it works in float32, where mmdet's rounds each RoI to half precision: in
    bfloat16, to the nearest 4 pixels beyond 512. Under ``deterministic=True`` it repeats on a GPU.
    """

    def build_roi_layers(self, layer_cfg: dict, featmap_strides: list[int]) -> nn.ModuleList:
        layers = super().build_roi_layers(layer_cfg, featmap_strides)
        for layer in filter(_averages, layers):
            # Compiled mmcv adds up gradients in any order. torchvision has a deterministic form.
            layer.use_torchvision = True
        return layers

    def forward(
        self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None
    ) -> Tensor:
        feats = [at_least_float32(level) for level in feats]
        compiled = inputs.runs_compiled(feats[0]) and feats[0].dtype is torch.float32
        if not (compiled and _averages(self.roi_layers[0])) or roi_scale_factor is not None:
            # Compiled mmcv reads a channels-last map as if it were contiguous, without a word.
            return super().forward([each.contiguous() for each in feats], rois, roi_scale_factor)
        rois = rois.detach().float().contiguous()
        levels = self.map_roi_levels(rois, len(feats))
        return _AlignPyramid.apply(self.roi_layers, rois.numpy(), levels.numpy(), *feats)


def _averages(layer: nn.Module) -> bool:
    return type(layer) is RoIAlign and layer.pool_mode == "avg"


class _AlignPyramid(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, layers: Sequence[RoIAlign], rois: np.ndarray, levels: np.ndarray, *feats: Tensor
    ) -> Tensor:
        maps = [level.detach().movedim(1, 3).contiguous() for level in feats]
        ctx.align = partial(_align_levels, layers, rois, levels)
        ctx.shapes = [each.shape for each in maps]
        pooled = maps[0].new_zeros(len(rois), *layers[0].output_size, maps[0].shape[3])
        ctx.align(maps, pooled, backward=False)
        return pooled.movedim(3, 1).contiguous()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        maps = [grad.new_zeros(shape) for shape in ctx.shapes]
        ctx.align(maps, grad.movedim(1, 3).contiguous(), backward=True)
        return None, None, None, *(each.movedim(3, 1) for each in maps)


def _align_levels(
    layers: Sequence[RoIAlign],
    rois: np.ndarray,
    levels: np.ndarray,
    maps: Sequence[Tensor],
    pooled: Tensor,
    backward: bool,
) -> None:
    for level, (layer, level_map) in enumerate(zip(layers, maps, strict=False)):
        chosen = np.flatnonzero(levels == level)
        options = float(layer.spatial_scale), int(layer.sampling_ratio), bool(layer.aligned)
        _align(rois, chosen, *options, level_map.numpy(), pooled.numpy(), backward)


@inlined
def _neighbours(position: float, size: int) -> tuple[int, int, float]:
    """The two pixels around a position, and the second one's share."""
    position = min(max(position, 0.0), size - 1.0)
    return int(position), min(int(position) + 1, size - 1), position - int(position)


@njit
def _align(
    rois: np.ndarray,
    chosen: np.ndarray,
    scale: float,
    sampling_ratio: int,
    aligned: bool,
    features: np.ndarray,
    pooled: np.ndarray,
    backward: bool,
) -> None:
    """Add bilinear samples of ``features`` (B, H, W, C) to ``pooled`` (R, h, w, C), or the reverse.

    As in Detectron, a sample more than a pixel outside the map counts as 0.
    """
    num_images, height, width, channels = features.shape
    _, bin_rows, bin_columns, _ = pooled.shape
    shift, least = (0.5, -np.inf) if aligned else (0.0, 1.0)
    for index in chosen:
        image, x1, y1, x2, y2 = rois[index]
        if not 0 <= image < num_images:
            raise IndexError("An RoI names an image that is not in the batch.")
        bin_width = max((x2 - x1) * scale, least) / bin_columns
        bin_height = max((y2 - y1) * scale, least) / bin_rows
        if not math.isfinite(bin_width + bin_height):
            continue
        across = sampling_ratio if sampling_ratio > 0 else math.ceil(np.float32(bin_width))
        down = sampling_ratio if sampling_ratio > 0 else math.ceil(np.float32(bin_height))
        pixels, share = features[int(image)], 1 / max(across * down, 1)
        for row in range(bin_rows * down):
            y = y1 * scale - shift + (row + 0.5) * bin_height / down
            if not -1 <= y <= height:
                continue
            top, bottom, lower = _neighbours(y, height)
            for column in range(bin_columns * across):
                x = x1 * scale - shift + (column + 0.5) * bin_width / across
                if not -1 <= x <= width:
                    continue
                left, right, further = _neighbours(x, width)
                cell = pooled[index, row // down, column // across]
                for pixel_row, row_share in ((top, 1 - lower), (bottom, lower)):
                    for pixel_column, column_share in ((left, 1 - further), (right, further)):
                        pixel = pixels[pixel_row, pixel_column]
                        source, target = (cell, pixel) if backward else (pixel, cell)
                        weight = np.float32(share * row_share * column_share)
                        for channel in range(channels):
                            target[channel] += weight * source[channel]
