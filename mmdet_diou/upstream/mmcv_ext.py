"""Supply ``mmcv._ext`` where mmcv was not compiled, so that mmdet imports after a pip install.

NMS and RoIAlign come from torchvision. Every other op exists, because mmcv checks for all of them
at import, and raises when it is called.
"""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import torch
import torchvision
from torch import Tensor

from mmdet_diou.errors import UserError

_NAME = "mmcv._ext"
_AVERAGE_POOLING = 1


def _refuse(op: str) -> NoReturn:
    raise UserError(
        f"mmcv's op {op!r} needs compiled mmcv, and mmcv-lite is installed. Replace it with "
        "mmcv 2.1.0, as docs/install.md describes."
    )


def _as_torchvision_arguments(
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> tuple[tuple[float, int, int], tuple[int, bool]]:
    if pool_mode != _AVERAGE_POOLING:
        _refuse("roi_align with pool_mode='max'")
    return (spatial_scale, aligned_height, aligned_width), (sampling_ratio, aligned)


class _TorchvisionOps(ModuleType):
    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        dtype = torch.promote_types(boxes.dtype, torch.float32)
        boxes = boxes.to(dtype)
        if offset:
            boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1)
        return torchvision.ops.nms(boxes, scores.to(dtype), iou_threshold)

    @staticmethod
    def roi_align_forward(
        features: Tensor, rois: Tensor, output: Tensor, *argmax: Tensor, **options: Any
    ) -> None:
        grid, sampling = _as_torchvision_arguments(**options)
        dtype = torch.promote_types(features.dtype, torch.float32)
        features, rois = features.to(dtype), rois.to(dtype)
        output.copy_(torch.ops.torchvision.roi_align(features, rois, *grid, *sampling))

    @staticmethod
    def roi_align_backward(
        grad_output: Tensor,
        rois: Tensor,
        argmax_y: Tensor,
        argmax_x: Tensor,
        grad_input: Tensor,
        **options: Any,
    ) -> None:
        grid, sampling = _as_torchvision_arguments(**options)
        dtype = torch.promote_types(grad_output.dtype, torch.float32)
        grad_input.copy_(
            torch.ops.torchvision._roi_align_backward(
                grad_output.to(dtype), rois.to(dtype), *grid, *grad_input.shape, *sampling
            )
        )

    def __getattr__(self, op: str) -> Callable[..., NoReturn]:
        if op.startswith("__"):
            raise AttributeError(op)
        return lambda *args, **kwargs: _refuse(op)


def repair(mmcv: ModuleType) -> None:
    if importlib.util.find_spec(_NAME) is None:
        ops = _TorchvisionOps(_NAME)
        ops.__spec__ = ModuleSpec(_NAME, loader=None)
        sys.modules[_NAME] = ops
