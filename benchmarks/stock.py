"""The peer of a whole run: the same network and schedule on MMDetection's own parts."""

from pathlib import Path

from mmengine.config import Config

from mmdet_diou.config.loaders import dataset_configs
from mmdet_diou.config.nested import parts

_PREFIX = "mmdet_diou."
_STOCK_HAS_THE_SAME_NAME = (
    *("YOLOV3Head", "SSDHead", "Shared2FCBBoxHead", "RPNHead", "SingleRoIExtractor"),
    *("MSELoss", "SmoothL1Loss", "IoULoss", "GIoULoss", "DIoULoss", "CIoULoss"),
)


def _stock_model(model):
    for part in parts(model):
        name = part.get("type", "")
        if name.removeprefix(_PREFIX) in _STOCK_HAS_THE_SAME_NAME:
            part.type = name.removeprefix(_PREFIX)
        elif name == f"{_PREFIX}NMS":
            part.type = "nms"
    if model.type == "FasterRCNN":
        head = model.roi_head.bbox_head
        head.reg_decoded_bbox = "IoU" in head.loss_bbox.type
        return
    # These two stock heads take no box loss, so they train with their own.
    del model.bbox_head["loss_bbox"]
    if model.type == "YOLOV3":
        summed = dict(type="CrossEntropyLoss", use_sigmoid=True, reduction="sum")
        model.bbox_head.update(
            loss_cls=summed,
            loss_conf=summed,
            loss_xy=dict(summed, loss_weight=2.0),
            loss_wh=dict(type="MSELoss", loss_weight=2.0, reduction="sum"),
        )
        assigner = dict(type="GridAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5, min_pos_iou=0)
        model.train_cfg = dict(assigner=assigner)
        threshold = model.test_cfg.pop("final_score_thr")
        model.test_cfg.update(nms_pre=1000, conf_thr=threshold, score_thr=0.05)
    else:
        model.train_cfg.smoothl1_beta = 1.0
        model.test_cfg.nms_pre = 1000
        del model.test_cfg["nms_pre_per_class"]


def write_stock_config(cfg: Config, path: Path) -> None:
    """``cfg`` must be resolved on a VOC folder with ``ImageSets``."""
    cfg = cfg.copy()
    _stock_model(cfg.model)
    for stage, keys in dataset_configs(cfg).items():
        cfg[f"{stage}_dataloader"].dataset = dict(
            type="VOCDataset",
            data_root=keys.data_root,
            ann_file=f"ImageSets/Main/{keys.split}.txt",
            data_prefix=dict(sub_data_root=""),
            metainfo=dict(classes=keys.classes),
            test_mode=keys.test_mode,
            pipeline=keys.pipeline,
            # As ours does, leave out the boxes that have no area.
            filter_cfg=None if keys.test_mode else dict(bbox_min_size=1),
        )
    # Two thresholds where ours scores ten, since each costs the stock metric a pool of processes.
    cfg.val_evaluator = cfg.test_evaluator = dict(type="VOCMetric", iou_thrs=[0.5, 0.75])
    cfg.channels_last = False
    cfg.optim_wrapper.optimizer.pop("fused", None)
    path.write_text(cfg.pretty_text, "utf-8")
