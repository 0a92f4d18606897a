"""mmcv's differentiable ops in torch and torchvision, with mmcv's arguments, on any device.

Autograd derives every gradient. Half precision is computed in float32, as torchvision does under
autocast, and its CPU kernels have no bfloat16.
"""

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from mmdet_diou.upstream.mmcv_ext import refuse

_Size = int | tuple[int, int]
_OUTSIDE_ANY_MAP = 1e6


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _bounded(offset: Tensor) -> Tensor:
    """A diverged offset samples nothing, as in mmcv. torchvision's kernel would crash on it."""
    offset = _widened(offset).nan_to_num(_OUTSIDE_ANY_MAP)
    return offset.clamp(-_OUTSIDE_ANY_MAP, _OUTSIDE_ANY_MAP)


def roi_align(
    features: Tensor,
    rois: Tensor,
    output_size: _Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    """torchvision's public function, which turns deterministic on a GPU when torch is told to."""
    if pool_mode != "avg":
        refuse(f"roi_align with pool_mode={pool_mode}")
    wide = _widened(features)
    options = output_size, spatial_scale, sampling_ratio, aligned
    return torchvision.ops.roi_align(wide, rois.to(wide.dtype), *options).to(features.dtype)


def sigmoid_focal_loss(
    logits: Tensor,
    labels: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """``logits`` is (N, C), and a label of C is the background."""
    is_label = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    logits = _widened(logits)
    for_truth = torch.where(is_label, logits, -logits)
    # (1 − p) ** gamma through its logarithm, whose gradient stays finite where p rounds to 1.
    loss = torch.exp(gamma * F.logsigmoid(-for_truth)) * -F.logsigmoid(for_truth)
    loss = loss * torch.where(is_label, alpha, 1 - alpha)
    if weight is not None:
        loss = loss * weight[labels, None]
    if reduction == "none":
        return loss
    return loss.sum() / {"sum": 1, "mean": len(logits)}[reduction]


def deform_conv2d(
    features: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    """torchvision reads both numbers of groups off the shapes."""
    tensors = _widened(features), _bounded(offset), _widened(weight)
    return torchvision.ops.deform_conv2d(*tensors, None, stride, padding, dilation).to(offset.dtype)


def modulated_deform_conv2d(
    features: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    geometry = [torch.nn.modules.utils._pair(each) for each in (stride, padding, dilation)]
    height, width = (
        (size + 2 * pad - spacing * (kernel - 1) - 1) // step + 1
        for size, kernel, step, pad, spacing in zip(
            features.shape[2:], weight.shape[2:], *geometry, strict=True
        )
    )

    def as_mmcv_reads(maps: Tensor) -> Tensor:
        # DyHead passes maps that are larger than the output. mmcv's kernel reads the start of each
        # image's memory as if it had the right shape, and published weights were trained so.
        images, channels = maps.shape[:2]
        start = _widened(maps).flatten(1)[:, : channels * height * width]
        return start.reshape(images, channels, height, width)

    return torchvision.ops.deform_conv2d(
        _widened(features),
        _bounded(as_mmcv_reads(offset)),
        _widened(weight),
        None if bias is None else _widened(bias),
        *geometry,
        mask=as_mmcv_reads(mask),
    ).to(offset.dtype)


def deformable_attention(
    value: Tensor,
    level_shapes: Tensor,
    level_starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    im2col_step: int,
) -> Tensor:
    """The form in plain torch that mmcv itself takes on the CPU."""
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch as attend

    # As a list, the shapes cost one wait for the GPU, not several for each level.
    attended = attend(_widened(value), level_shapes.tolist(), _widened(locations), weights)
    return attended.to(value.dtype)


def masked_conv2d(
    features: Tensor, mask: Tensor, weight: Tensor, bias: Tensor, padding: int = 0, stride: int = 1
) -> Tensor:
    return F.conv2d(features, weight, bias, stride, padding) * (mask > 0)


def carafe(
    features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int
) -> Tensor:
    """Upsample: each new pixel is a weighted sum of the window around the pixel it came from."""
    images, channels, height, width = features.shape
    windows = F.unfold(features, kernel_size, padding=kernel_size // 2)
    windows = windows.reshape(images, group_size, -1, kernel_size**2, height, width)
    masks = masks.reshape(images, group_size, -1, height, scale_factor, width, scale_factor)
    upsampled = torch.einsum("ngckyx,ngkyixj->ngcyixj", windows, masks.to(windows.dtype))
    return upsampled.reshape(images, channels, height * scale_factor, width * scale_factor)
