"""Learn what a head feeds its losses, by watching one training step on a made-up image."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks
from mmengine.logging import MessageHub
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmdet_diou.config.nested import at

_SIDE = 256
_SHARE_OF_OBJECTS = 0.25  # not all: CenterNet stretches a target to reach a point outside it
# Oblong and far from the origin, so that no encoding of a box looks like it.
_OBJECTS = torch.tensor([[131.0, 101, 197, 173], [89, 113, 241, 251]])


def _batch(with_masks: bool) -> dict[str, Any]:
    masks = torch.zeros(len(_OBJECTS), _SIDE, _SIDE, dtype=torch.uint8)
    for mask, (x1, y1, x2, y2) in zip(masks, _OBJECTS.int().tolist(), strict=True):
        mask[y1:y2, x1:x2] = 1
    shapes = dict.fromkeys(
        ("img_shape", "ori_shape", "pad_shape", "batch_input_shape"), (_SIDE,) * 2
    )
    sample = DetDataSample(metainfo=dict(shapes, scale_factor=(1.0, 1.0)))
    sample.gt_instances = InstanceData(
        bboxes=_OBJECTS.clone(),
        labels=torch.zeros(len(_OBJECTS), dtype=torch.long),
    )
    if with_masks:  # a detector without them may still look for them
        sample.gt_instances.masks = BitmapMasks(masks.numpy(), _SIDE, _SIDE)
    sample.ignored_instances = sample.gt_instances[:0]
    return dict(inputs=torch.rand(2, 3, _SIDE, _SIDE), data_samples=[sample, copy.deepcopy(sample)])


def _sides(boxes: Tensor) -> Tensor:
    return boxes[:, 2:] - boxes[:, :2]


def _unit(pred: Any, target: Any) -> str | None:
    """``"pixels"`` or ``"strides"`` if these are boxes, ``"deltas"`` if not, ``None`` if empty."""
    if not all(isinstance(each, Tensor) and each.shape[-1:] == (4,) for each in (pred, target)):
        return "other"
    pred, target = pred.detach().reshape(-1, 4), target.detach().reshape(-1, 4)
    rows = target.abs().sum(1) > 0
    if not rows.any():
        return None
    pred, target = pred[rows], target[rows]
    # By their sides, since FCOS can shrink a box around its point, and leave the point in pixels.
    scales = _sides(_OBJECTS) / _sides(target)[:, None]
    is_object = (scales.amax(2) - scales.amin(2)).abs() < 1e-3 * scales.mean(2)
    # A head may decode its targets and not its predictions. Those are then all but 0.
    if (
        is_object.any(1).float().mean() < _SHARE_OF_OBJECTS
        or pred.abs().mean() < target.mean() / 10
    ):
        return "deltas"
    return "pixels" if (scales[is_object] - 1).abs().max() < 1e-3 else "strides"


def watch_losses(model: Mapping[str, Any], place: str, scope: str | None) -> dict[str, str]:
    """For each loss of the head at ``place`` that is fed four numbers a row: their :func:`_unit`.

    The model is built anew, and keeps its random weights.
    """
    seen: dict[str, set[str | None]] = {}

    def watch(key: str, loss: nn.Module) -> None:
        def note(_: nn.Module, args: tuple, kwargs: dict) -> None:
            pred, target, *_rest = *args, *kwargs.values(), None
            seen.setdefault(key, set()).add(_unit(pred, target))

        loss.register_forward_pre_hook(note, with_kwargs=True)

    with torch.random.fork_rng(devices=[]), DefaultScope.overwrite_default_scope(scope):
        torch.default_generator.manual_seed(0)
        hub = MessageHub.get_current_instance()  # some heads ask it how far the training is
        hub.update_info_dict({name: hub.get_info(name) or 0 for name in ("epoch", "iter")})
        built = revert_sync_batchnorm(MODELS.build(copy.deepcopy(model)))
        head = built.get_submodule(place)
        for key, loss in head.named_children():
            if "loss" in key or at(model, f"{place}.{key}.loss_weight") is not None:
                watch(key, loss)
        for module in built.modules():
            module.training = True  # with frozen batch norm, a network of random weights overflows
            if isinstance(module, nn.BatchNorm2d):
                module.eps = module.eps or 1e-5  # only a frozen one may have 0
        with torch.no_grad():
            # init_weights() would download, and without it some parameters hold stale memory.
            for parameter in built.parameters():
                parameter.nan_to_num_().clamp_(-1, 1)
            built(**_batch("mask" in repr(model)), mode="loss")
    return {
        key: unit
        for key, units in seen.items()
        if "other" not in units
        for unit in ("pixels", "strides", "deltas")  # of those that a loss saw, the last counts
        if unit in units
    }
