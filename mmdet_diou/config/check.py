"""Refuse a config whose components cannot be built, before any training."""

import torch
from mmcv import ops
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope

from mmdet_diou.config.build_errors import explained_build_errors
from mmdet_diou.config.families import LOSS_KEYS
from mmdet_diou.config.heads import final_heads
from mmdet_diou.config.nested import walk
from mmdet_diou.errors import UserError


def check_components(cfg: Config) -> None:
    """Refuse now what would otherwise fail only after the first epochs, or in a worker."""
    epochs = (cfg.get("train_cfg") or {}).get("max_epochs", 1)
    if not isinstance(epochs, int) or epochs < 1:
        raise UserError(f"train_cfg.max_epochs must be a whole number from 1, not {epochs!r}.")
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
        with explained_build_errors():
            for head in final_heads(cfg):
                for key, loss in head.settings.items():
                    if key.startswith(LOSS_KEYS) and loss:
                        MODELS.build(loss)
        for key, nms in walk(cfg.model.get("test_cfg")):
            if key.rpartition(".")[2] == "nms" and isinstance(nms, dict):
                ops.batched_nms(
                    torch.tensor([[0.0, 0, 1, 1]]), torch.ones(1), torch.zeros(1).long(), nms
                )
