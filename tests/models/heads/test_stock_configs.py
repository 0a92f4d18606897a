"""mmdet's own detectors, with only the types of the head and the loss changed."""

import pytest
import torch
from mmdet.registry import MODELS
from mmdet.testing import demo_mm_inputs
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm

CIOU = dict(type="mmdet_diou.CIoULoss", loss_weight=5.0)
CHANGES = {
    "yolo/yolov3_mobilenetv2_8xb24-320-300e_coco.py": {
        "bbox_head.type": "mmdet_diou.YOLOV3Head",
        "bbox_head.loss_bbox": CIOU,
    },
    "ssd/ssdlite_mobilenetv2-scratch_8xb24-600e_coco.py": {
        "bbox_head.type": "mmdet_diou.SSDHead",
        "bbox_head.loss_bbox": CIOU,
    },
    "faster_rcnn/faster-rcnn_r18_fpn_8xb8-amp-lsj-200e_coco.py": {
        "rpn_head.type": "mmdet_diou.RPNHead",
        "roi_head.bbox_roi_extractor.type": "mmdet_diou.SingleRoIExtractor",
        "roi_head.bbox_head.type": "mmdet_diou.Shared2FCBBoxHead",
        "roi_head.bbox_head.loss_bbox": CIOU,
        "train_cfg.rcnn.sampler.num": 16,
        "test_cfg.rpn.max_per_img": 16,
    },
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_stock_detector_trains_and_predicts(name, tmp_path):
    (tmp_path / "config.py").write_text(f'_base_ = "mmdet::{name}"')
    config = Config.fromfile(tmp_path / "config.py")
    config.merge_from_dict({f"model.{key}": value for key, value in CHANGES[name].items()})
    model = revert_sync_batchnorm(MODELS.build(config.model))
    for counts in ([2, 3], [0, 0]):
        batch = demo_mm_inputs(2, [(3, 96, 128), (3, 64, 96)], num_items=counts)
        model.zero_grad()
        loss, _ = model.parse_losses(model(**model.data_preprocessor(batch), mode="loss"))
        loss.backward()
        weights = [weight for key, weight in model.named_parameters() if "backbone" not in key]
        assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in weights)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        samples = model.eval().test_step(batch)
    assert [sample.pred_instances.bboxes.dtype for sample in samples] == [torch.float32] * 2
