"""Refuse a config whose components cannot be built, before any training."""

import importlib.util

import torch
from mmcv import ops
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope

from mmdet_diou.config.build_errors import explained_build_errors
from mmdet_diou.config.families import LOSS_KEYS
from mmdet_diou.config.heads import Head, final_heads
from mmdet_diou.config.nested import walk
from mmdet_diou.errors import UserError


def _check_package(head: Head) -> None:
    family, _ = head.record()
    if family and family.needs and not importlib.util.find_spec(family.needs[0]):
        raise UserError(f"{head.name} needs {family.needs[0]}: pip install {family.needs[1]}")


def check_components(cfg: Config) -> None:
    """Refuse now what would otherwise fail only after the first epochs, or in a worker."""
    epochs = (cfg.get("train_cfg") or {}).get("max_epochs", 1)
    if not isinstance(epochs, int) or epochs < 1:
        raise UserError(f"train_cfg.max_epochs must be a whole number from 1, not {epochs!r}.")
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
        with explained_build_errors():
            for head in final_heads(cfg):
                _check_package(head)
                for key, loss in head.settings.items():
                    if key.startswith(LOSS_KEYS) and loss:
                        MODELS.build(loss)
        for key, nms in walk(cfg.model.get("test_cfg")):
            if key.rpartition(".")[2] == "nms" and isinstance(nms, dict):
                ops.batched_nms(
                    torch.tensor([[0.0, 0, 1, 1]]), torch.ones(1), torch.zeros(1).long(), nms
                )
