"""Detectors that we do not ship, from a user's config on top of MMDetection's."""

import json
from unittest.mock import patch

import pytest

from mmdet_diou.config.resolve import resolve
from mmdet_diou.engine import run
from mmdet_diou.models.nms import DIoUNMS

USERS_CONFIG = """
_base_ = "mmdet::{base}"
custom_imports = dict(imports=["mmdet_diou"])
model = dict(
    backbone=dict(depth=18, base_channels=8, stem_channels=8, init_cfg=None),
    neck=dict(in_channels=[8, 16, 32, 64], out_channels=32),
    bbox_head=dict(
        in_channels=32,
        feat_channels=32,
        stacked_convs=1,
        loss_bbox=dict(_delete_=True, type="mmdet_diou.CIoULoss", loss_weight=2.0),
        {more}
    ),
    test_cfg=dict(score_thr=0.0, nms=dict(type="mmdet_diou.DIoUNMS", iou_threshold=0.5, beta=0.6)),
)
train_dataloader = dict(batch_size=10, num_workers=0)
val_dataloader = test_dataloader = dict(num_workers=0)
train_cfg = dict(max_epochs=1)
"""
RETINANET = "retinanet/retinanet_r50_fpn_1x_coco.py"


def users_config(folder, base, more=""):
    path = folder / "mine.py"
    path.write_text(USERS_CONFIG.format(base=base, more=more))
    return path


def shrunk(cfg):
    for stage in ("train", "val", "test"):
        for step in cfg[f"{stage}_dataloader"].dataset.pipeline:
            if step.type == "Resize":
                step.scale = (256, 192)
    return cfg


@pytest.mark.parametrize(
    ("base", "more"),
    [
        (RETINANET, ""),
        ("ddod/ddod_r50_fpn_1x_coco.py", "use_dcn=False"),
    ],
)
def test_it_trains_with_our_loss_and_predicts_with_our_nms(base, more, shapes_folder, tmp_path):
    cfg = shrunk(resolve(users_config(tmp_path, base, more), shapes_folder))
    with patch.object(DIoUNMS, "__call__", autospec=True, side_effect=DIoUNMS.__call__) as nms:
        metrics = run.train(cfg, tmp_path / "run")
    assert nms.call_count == 1 + 5  # the check before training, then each test image
    assert len(metrics["per_class"]) == 3
    assert json.loads((tmp_path / "run" / "detections.json").read_text())
