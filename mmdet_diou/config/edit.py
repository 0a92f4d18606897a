"""Read and change a config's box loss and NMS."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config, ConfigDict

from mmdet_diou.errors import UserError


def final_head(cfg: Config) -> ConfigDict:
    head = (cfg.model.get("roi_head") or cfg.model).get("bbox_head")
    return head[-1] if isinstance(head, list) else head or ConfigDict()


def box_loss(cfg: Config) -> ConfigDict:
    """The config of the loss on the final boxes, to read or to change."""
    head = final_head(cfg)
    if "loss_bbox" not in head:
        raise UserError(
            f"{head.get('type', 'The model')} has no loss_bbox to swap. For YOLOv3 and SSD, use "
            "mmdet_diou.YOLOV3Head or mmdet_diou.SSDHead and give it one."
        )
    return head.loss_bbox


def set_box_loss(cfg: Config, loss: Mapping[str, Any]) -> None:
    old, head = box_loss(cfg), final_head(cfg)
    if not str(head.get("type")).startswith("mmdet_diou."):
        from mmdet_diou.config.stock_heads import prepare_for_loss  # imports all of mmdet

        prepare_for_loss(head, loss, cfg.get("default_scope"))
    old.clear()
    old.update(loss)


def describe_box_loss(cfg: Config) -> str:
    loss = final_head(cfg).get("loss_bbox")
    return (
        f"{loss.get('type')}, weight {loss.get('loss_weight', 1.0):g}" if loss else "the head's own"
    )


def test_settings(cfg: Config) -> ConfigDict:
    """The part of the config that holds the final ``nms``, to read or to change."""
    return cfg.model.test_cfg.get("rcnn", cfg.model.test_cfg)
