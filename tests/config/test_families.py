"""The swap, the default weights and the printed loss, for each kind of head."""

import pytest
from mmdet.models import AnchorHead, RetinaHead, YOLOXHead, dense_heads, roi_heads
from mmdet.registry import MODELS
from torch import nn

from mmdet_diou.config import edit
from mmdet_diou.config.families import HEADS, ROI_HEADS
from mmdet_diou.config.load import load_config
from mmdet_diou.errors import UserError
from tests.config.shrinking import shrunk
from tests.config.support import CASCADE, CIOU, DETR, FASTER_RCNN, RETINANET, RTMDET, YOLOX

VFNET = "mmdet::vfnet/vfnet_r50_fpn_1x_coco.py"
GFL = "mmdet::gfl/gfl_r50_fpn_1x_coco.py"
MSE = dict(type="mmdet_diou.MSELoss")


@MODELS.register_module(force=True)
class RenamedYOLOXHead(YOLOXHead):
    pass


@MODELS.register_module(force=True)
class HeadWithItsOwnLoss(RetinaHead):
    def loss_by_feat_single(self, *args, **kwargs):
        return AnchorHead.loss_by_feat_single(self, *args, **kwargs)


@MODELS.register_module(force=True)
class HeadThatNeverDecodes(RetinaHead):
    """With reg_decoded_bbox=True its targets are boxes, and its predictions still deltas."""

    def loss_by_feat_single(self, *args, **kwargs):
        flag, self.reg_decoded_bbox = self.reg_decoded_bbox, False
        losses = super().loss_by_feat_single(*args, **kwargs)
        self.reg_decoded_bbox = flag
        return losses


@MODELS.register_module(force=True)
class HeadThatFails(RetinaHead):
    def loss_by_feat(self, *args, **kwargs):
        raise KeyError("depth")


@MODELS.register_module(force=True)
class SilentLoss(nn.Module):
    def __init__(self, loss_weight=1.0):
        super().__init__()


def swapped(base, loss, options=None):
    cfg = load_config(base, options)
    edit.set_box_loss(cfg, loss)
    return cfg


def test_every_record_is_of_a_class_that_exists():
    for name in (*HEADS, *ROI_HEADS):
        assert MODELS.get(name) or getattr(dense_heads, name, None) or getattr(roi_heads, name)


def test_the_stages_keep_their_relative_weights():
    cfg = swapped(CASCADE, CIOU, {"model.roi_head.bbox_head.0.loss_bbox.loss_weight": 0.5})
    stages = [(h.loss_bbox, h.reg_decoded_bbox) for h in cfg.model.roi_head.bbox_head]
    assert stages == [({**CIOU, "loss_weight": weight}, True) for weight in (1.5, 3.0, 3.0)]
    assert cfg.model.rpn_head.loss_bbox.type == "SmoothL1Loss"
    head = swapped(VFNET, CIOU).model.bbox_head
    assert (head.loss_bbox.loss_weight, head.loss_bbox_refine.loss_weight) == (2.25, 3.0)


def test_the_own_loss_is_scaled_and_otherwise_untouched():
    cfg = load_config(VFNET)
    edit.scale_box_loss(cfg, 4.0)
    head = cfg.model.bbox_head
    assert head.loss_bbox == dict(type="GIoULoss", loss_weight=3.0)
    assert edit.own_box_loss(cfg) == dict(type="GIoULoss", loss_weight=4.0)


@pytest.mark.parametrize(
    ("base", "words"),
    [
        ("ssd_mse_mini", "weight 3"),
        (CASCADE, "weight 3, in each of 3 stages"),
        (DETR, "weight 3, as loss_iou"),
        (VFNET, "weight 2.25; then mmdet_diou.CIoULoss, weight 3, as loss_bbox_refine"),
    ],
)
def test_the_printed_loss_is_the_swapped_one(base, words):
    cfg = swapped(base, CIOU)
    assert edit.describe_box_loss(cfg) == f"mmdet_diou.CIoULoss, {words}"
    shared = edit.without_box_loss(cfg)
    assert "CIoU" not in shared.pretty_text
    assert edit.without_box_loss(shared).pretty_text == shared.pretty_text


@pytest.mark.parametrize(
    ("base", "loss", "weight"),
    [
        (RTMDET, CIOU, 2.0),
        (YOLOX, CIOU, 5.0),
        (DETR, CIOU, 2.0),
        (FASTER_RCNN, CIOU, 10.0),
        (FASTER_RCNN, MSE, 1.0),
        ("faster_rcnn_mse_mini", dict(type="mmdet.EIoULoss"), 25.0),
        ("faster_rcnn_mse_mini", dict(type="mmdet_diou.SmoothL1Loss"), 5.0),
    ],
)
def test_default_weights(base, loss, weight):
    assert edit.default_weight(load_config(base), loss) == weight


def test_the_users_weight_beats_the_presets():
    cfg = load_config("ssd_giou_small", {"model.bbox_head.loss_bbox.loss_weight": 9.0})
    assert (edit.default_weight(cfg, CIOU), edit.default_weight(cfg, MSE)) == (9.0, 1.0)


def test_only_some_detectors_have_an_nms_to_choose():
    assert edit.nms_settings(load_config(CASCADE)).nms.iou_threshold == 0.5
    for base in (DETR, "mmdet::crowddet/crowddet-rcnn_r50_fpn_8xb2-30e_crowdhuman.py"):
        assert edit.nms_settings(load_config(base)) is None


def test_a_loss_in_pixels_gets_pixels_or_is_refused():
    nwd = dict(type="mmdet_diou.FormulaLoss", kind="nwd")
    assert swapped(RTMDET, nwd).model.bbox_head.loss_bbox == nwd
    with pytest.raises(UserError, match="in strides"):
        swapped(GFL, nwd)


@pytest.mark.parametrize(("base", "cure"), [(RETINANET, "takes_boxes"), (YOLOX, "reduction='sum'")])
def test_a_loss_that_tells_nothing_is_not_guessed_at(base, cure):
    with pytest.raises(UserError, match=cure):
        swapped(base, dict(type="SilentLoss"))


def test_a_subclass_has_its_parents_record():
    cfg = swapped(YOLOX, CIOU, {"model.bbox_head.type": "RenamedYOLOXHead"})
    assert cfg.model.bbox_head.loss_bbox.reduction == "sum"


@pytest.fixture(scope="module")
def retinanet(tmp_path_factory):
    return shrunk("retinanet/retinanet_r18_fpn_1x_coco.py", tmp_path_factory.mktemp("retinanet"))


def with_head(config, name):
    return swapped(config, CIOU, {"model.bbox_head.type": name, "model.bbox_head.feat_channels": 8})


def test_an_unknown_head_is_probed(retinanet):
    assert with_head(retinanet, "HeadWithItsOwnLoss").model.bbox_head.reg_decoded_bbox is True


@pytest.mark.parametrize(
    ("name", "cause"),
    [("HeadThatNeverDecodes", "encoded deltas"), ("HeadThatFails", "trial step failed.*depth")],
)
def test_an_unknown_head_that_fails_the_probe_is_refused(name, cause, retinanet):
    with pytest.raises(UserError, match=cause):
        with_head(retinanet, name)
