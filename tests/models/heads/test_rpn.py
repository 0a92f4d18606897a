import pytest
import torch
from mmengine.config import ConfigDict

from tests.models.heads import scenes
from tests.models.heads.scenes import SCOPES

SIZE, STRIDES = (96, 128), [8, 16, 32]
SOFTMAX = dict(loss_cls=dict(type="CrossEntropyLoss", use_sigmoid=False))


def rpn_head(scope, sampler=(), train_cfg=(), **cfg):
    usual_sampler = dict(type="RandomSampler", num=32, pos_fraction=0.5, add_gt_as_proposals=False)
    thresholds = dict(pos_iou_thr=0.7, neg_iou_thr=0.3, min_pos_iou=0.3, ignore_iof_thr=0.5)
    usual = dict(
        assigner=dict(type="MaxIoUAssigner", **thresholds),
        sampler=usual_sampler | dict(sampler),
        allowed_border=-1,
        pos_weight=-1,
    )
    anchors = dict(type="AnchorGenerator", scales=[2], ratios=[0.5, 1, 2], strides=STRIDES)
    sizes = dict(in_channels=4, feat_channels=4, anchor_generator=anchors)
    return scenes.build(f"{scope}.RPNHead", train_cfg=usual | dict(train_cfg), **sizes, **cfg)


def rpn_outputs(head, **options):
    widths = head.cls_out_channels, 4
    return [scenes.random_maps(4, SIZE, STRIDES, [3 * each] * 3, **options) for each in widths]


def class_agnostic_batch():
    truth, *rest = scenes.random_batch(SIZE)
    return [scenes.instances(each.bboxes) for each in truth], *rest


@pytest.mark.parametrize(
    "cfg",
    [
        {},
        SOFTMAX,
        dict(sampler=dict(neg_pos_ub=2, num=256), train_cfg=dict(allowed_border=4, pos_weight=2)),
        dict(loss_bbox=dict(type="GIoULoss"), reg_decoded_bbox=True),
        dict(sampler=dict(type="IoUBalancedNegSampler", num=5000)),
    ],
)
def test_losses_equal_the_stock_heads(path, cfg):
    heads = [rpn_head(scope, **cfg) for scope in SCOPES]
    outputs = rpn_outputs(heads[0], channels_last=True)
    losses = scenes.seeded_losses(heads, outputs, class_agnostic_batch())
    scenes.assert_same_losses_and_gradients(*losses, outputs)


def test_changing_the_type_alone_decodes():
    loss = dict(type="mmdet_diou.CIoULoss")
    stock = rpn_head("mmdet", loss_bbox=loss, reg_decoded_bbox=True)
    outputs = rpn_outputs(stock)
    heads = rpn_head("mmdet_diou", loss_bbox=loss), stock
    losses = scenes.seeded_losses(heads, outputs, class_agnostic_batch())
    scenes.assert_same_losses_and_gradients(*losses, outputs)


def proposals(head, outputs, nms="nms"):
    nms = dict(type=nms, iou_threshold=0.6)
    cfg = ConfigDict(nms_pre=50, max_per_img=60, min_bbox_size=8, nms=nms)
    batch_metas = scenes.random_batch(SIZE)[1]
    found = head.predict_by_feat(*outputs, batch_img_metas=batch_metas, cfg=cfg, rescale=True)
    return [each.to_dict() for each in found]


@pytest.mark.parametrize("head_cfg", [{}, SOFTMAX])
@pytest.mark.parametrize("nms", ["nms", "mmdet_diou.DIoUNMS"])
def test_proposals_equal_the_stock_heads(head_cfg, nms):
    heads = [rpn_head(scope, **head_cfg) for scope in SCOPES]
    outputs = rpn_outputs(heads[0], scale=0.5)
    torch.testing.assert_close(*(proposals(head, outputs, nms) for head in heads))


def test_half_precision_outputs_are_decoded_in_float32():
    head = rpn_head("mmdet_diou")
    halves = [[level.bfloat16() for level in maps] for maps in rpn_outputs(head)]
    singles = [[level.float() for level in maps] for maps in halves]
    torch.testing.assert_close(proposals(head, halves), proposals(head, singles))
