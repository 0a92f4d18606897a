"""MMDetection's own detectors and data sets, really trained in a study."""

import json

import pytest

from mmdet_diou.ablation import ablate
from mmdet_diou.config.load import read_stored
from mmdet_diou.datasets.shapes import CLASSES
from tests.study.support import InProcess, coco_file, tiny_data

pytestmark = pytest.mark.slow

MASK_RCNN = """
_base_ = "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"
model = dict(
    backbone=dict(depth=18, init_cfg=None),
    neck=dict(in_channels=[64, 128, 256, 512]),
    roi_head=dict(bbox_head=dict(num_classes=3), mask_head=dict(num_classes=3, num_convs=1)),
    train_cfg=dict(rpn_proposal=dict(max_per_img=10)),
    test_cfg=dict(rpn=dict(max_per_img=10)),
)
steps = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True, with_mask=True),
    dict(type="Resize", scale=(128, 96), keep_ratio=True),
    dict(type="PackDetInputs"),
]
data = dict(data_root="", data_prefix=dict(img={images!r}), metainfo=dict(classes={classes}))
loader = dict(num_workers=0, persistent_workers=False)
train_dataloader = dict(loader, dataset=dict(data, ann_file={train!r}, pipeline=steps))
val_dataloader = dict(loader, dataset=dict(data, ann_file={test!r}, pipeline=steps))
test_dataloader = val_dataloader
val_evaluator = dict(ann_file={test!r})
test_evaluator = val_evaluator
train_cfg = dict(max_epochs=1)
"""


def test_mask_rcnn_on_mmdets_own_data_set(tmp_path):
    data = tiny_data(tmp_path / "data", train=4, test=3)
    files = {split: coco_file(data, split, tmp_path) for split in ("train", "test")}
    config = tmp_path / "masks.py"
    config.write_text(MASK_RCNN.format(images=str(data / "JPEGImages"), classes=CLASSES, **files))
    asked = dict(losses="own,ciou", seeds=1, max_detections=300, launcher=InProcess())
    study = ablate(config, work_dir=tmp_path / "study", **asked)
    assert [run["row"] for run in study.results["runs"]] == ["own", "ciou", "ciou+diou"]
    assert len(study.detections("ciou+diou"))
    own = json.loads((study.run_folder("own") / "metrics.json").read_text())
    assert (own["max_detections"], own["AP"]) == (300, study.results["runs"][0]["AP"])
    assert "loss_mask" in study.history("ciou")[0]


def test_rtmdet_by_name(tmp_path):
    options = {"model.backbone.init_cfg": None, "train_cfg.max_epochs": 1}
    options |= {"train_dataloader.num_workers": 0, "val_dataloader.num_workers": 0}
    study = ablate(
        "mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py",
        tiny_data(tmp_path / "data", train=2, test=2),
        tmp_path / "study",
        losses="own,siou",
        nms="diou",
        seeds=1,
        options=options,
        launcher=InProcess(),
    )
    assert [run["row"] for run in study.results["runs"]] == ["own", "siou", "siou+diou"]
    heads = (
        read_stored(study.run_folder(row) / "config.py").model.bbox_head for row in ("own", "siou")
    )
    assert [(head.loss_bbox.type, head.loss_bbox.loss_weight) for head in heads] == [
        ("GIoULoss", 2),
        ("mmdet_diou.SIoULoss", 2),
    ]
