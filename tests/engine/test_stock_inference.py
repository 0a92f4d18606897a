"""A run's score, a test, a study's detections and a prediction agree, for any detector."""

import numpy as np
import pytest
from PIL import Image

from mmdet_diou.annotations import read_detections
from mmdet_diou.config import edit
from mmdet_diou.config.resolve import resolve
from mmdet_diou.engine import commands, held_out, run
from mmdet_diou.engine.weights import read_checkpoint
from mmdet_diou.errors import UserError
from mmdet_diou.files import write_json
from mmdet_diou.report.predictions import predict
from tests.standin import stock

_FEW = "dict(max_per_img=10)"
MORE = {
    "mask_rcnn": (
        "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py",
        "backbone=dict(depth=18, stem_channels=8, base_channels=8, init_cfg=None), "
        f"neck=dict(in_channels=[8, 16, 32, 64]), train_cfg=dict(rpn_proposal={_FEW}), "
        "roi_head=dict(bbox_head=dict(fc_out_channels=8), mask_head=dict(num_convs=0)), "
        f"test_cfg=dict(rpn={_FEW}, rcnn=dict(score_thr=0.0))",
    ),
}
YOLOX = """_base_ = "mmdet::yolox/yolox_tiny_8xb8-300e_coco.py"
model = dict(
    data_preprocessor=dict(batch_augments=None),
    backbone=dict(widen_factor=0.0625),
    neck=dict(in_channels=[16, 32, 64], out_channels=16),
    bbox_head=dict(in_channels=16, feat_channels=16),
    test_cfg=dict(score_thr=0.0),
)
plain = [dict(type="Resize", scale=(96, 64)), dict(type="PackDetInputs")]
train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    dataset=dict(pipeline=[dict(type="Mosaic", img_scale=(96, 64)), *plain]),
)
test_dataloader = dict(
    num_workers=0, dataset=dict(pipeline=[dict(type="LoadImageFromFile"), *plain])
)
val_dataloader = dict(test_dataloader, batch_size=3)  # so that the final test is a pass of its own
train_cfg = dict(max_epochs=3)
param_scheduler = None
custom_hooks = [
    dict(type="YOLOXModeSwitchHook", num_last_epochs=1, priority=48),
    dict(type="EMAHook", momentum=0.3, update_buffers=True, priority=49),
]
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("coco"), np.random.default_rng(0)
    square = dict(bbox=[10, 10, 40, 40], area=1600, segmentation=[[10, 10, 50, 10, 50, 50, 10, 50]])
    for split, count in (("train", 4), ("valid", 2)):
        ids = range(1, count + 1)
        coco = dict(
            info={},
            images=[dict(id=n, file_name=f"{n}.png", width=100, height=70) for n in ids],
            annotations=[dict(square, id=n, image_id=n, category_id=1, iscrowd=0) for n in ids],
            categories=[dict(id=1, name="square")],
        )
        write_json(folder / split / "_annotations.coco.json", coco)
        for n in ids:
            pixels = rng.integers(0, 255, (70, 100, 3), np.uint8)
            Image.fromarray(pixels).save(folder / split / f"{n}.png")
    return folder


def config_of(name, folder, monkeypatch):
    if name == "yolox":
        (folder / "yolox.py").write_text(YOLOX)
        return folder / "yolox.py"
    monkeypatch.setattr(stock, "STOCK", stock.STOCK | MORE)
    path = stock.stock_config(name, folder)
    if name == "mask_rcnn":
        path.write_text(path.read_text().replace("with_bbox=True", "with_mask=True"))
    return path


def assert_same(found, other):
    assert len(found) == len(other) > 0
    np.testing.assert_allclose(np.sort(found.scores), np.sort(other.scores), rtol=1e-3)
    np.testing.assert_allclose(np.sort(found.boxes, 0), np.sort(other.boxes, 0), atol=0.05)


@pytest.mark.parametrize(
    "name",
    [
        "yolox",
        "mask_rcnn",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("cascade_rcnn", "dino", "rtmdet")),
    ],
)
def test_every_way_to_the_boxes_gives_the_same(name, data, tmp_path, monkeypatch):
    config, folder = config_of(name, tmp_path, monkeypatch), tmp_path / "run"
    commands.train(config, data, folder)
    cfg = resolve(config, data)
    truth = held_out.scored_truth(cfg)
    own = read_detections(folder / "detections.json", truth)
    assert_same(predict(folder, truth.image_paths, tmp_path / "out").detections, own)

    strict = dict(type="mmdet_diou.DIoUNMS", iou_threshold=0.05)
    if edit.nms_settings(cfg) is None:
        assert_same(run.detect(cfg, folder, {"own": None})["own"], own)
        with pytest.raises(UserError, match="no NMS"):
            predict(folder, truth.image_paths, tmp_path / "out", compare_nms=True)
        return
    found = run.detect(cfg, folder, {"strict": strict, "own": None})
    assert_same(found["own"], own)
    edit.nms_settings(cfg).nms = strict
    run.test(cfg, read_checkpoint(folder), tmp_path / "strict")
    assert_same(found["strict"], read_detections(tmp_path / "strict/detections.json", truth))
    assert found["strict"].scores.tolist() != found["own"].scores.tolist()
