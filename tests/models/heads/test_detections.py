"""What the dense heads predict."""

import pytest
import torch
from mmengine.config import ConfigDict
from torchvision.ops import batched_nms

from tests.models.heads import scenes
from tests.models.heads.scenes import PLAIN_NMS, metas

SIZE = (96, 128)
DENSE_HEADS = pytest.mark.parametrize(
    ("make_head", "make_outputs"),
    [(scenes.yolo_head, scenes.yolo_outputs), (scenes.ssd_head, scenes.ssd_outputs)],
    ids=["yolov3", "ssd"],
)
NO_LIMITS = ConfigDict(nms_pre=10**6, nms=PLAIN_NMS, max_per_img=10**6)


def predict(head, outputs, cfg, **options):
    batch_metas = metas(len(outputs[0][0]), SIZE)
    return head.predict_by_feat(*outputs, batch_img_metas=batch_metas, cfg=cfg, **options)


def stock_predict(make_head, outputs, cfg, num_classes=3, **options):
    # The stock YOLOv3 head overwrites channels-last outputs.
    copies = [[level.detach().float().clone() for level in maps] for maps in outputs]
    return predict(make_head("mmdet", num_classes), copies, ConfigDict(cfg), **options)


def assert_same_detections(found, expected):
    assert sum(map(len, expected))
    for ours, theirs in zip(found, expected, strict=True):
        # Scores that differ in the last bit may change places, so match the rows up.
        torch.testing.assert_close(ours.scores.sort().values, theirs.scores.sort().values)
        rows = [torch.column_stack([x.bboxes, x.scores, x.labels]) for x in (ours, theirs)]
        assert not len(ours) or torch.cdist(*rows, p=1).amin(0).max() < 1e-3


@DENSE_HEADS
@pytest.mark.parametrize(
    ("changes", "options", "num_classes", "channels_last"),
    [
        ({}, dict(rescale=True), 3, False),
        (dict(nms_pre=40, conf_thr=0.6), {}, 3, True),
        (dict(min_bbox_size=20, max_per_img=7), dict(rescale=True), 1, True),
        (dict(nms_pre=60), dict(with_nms=False), 20, False),
        (dict(nms_pre=10**6, score_thr=0.8), dict(with_nms=False), 3, False),
        (dict(nms=PLAIN_NMS | dict(class_agnostic=True)), {}, 3, False),
    ],
)
def test_a_stock_test_cfg_gives_the_stock_detections(
    path, make_head, make_outputs, changes, options, num_classes, channels_last
):
    cfg = dict(nms_pre=1000, min_bbox_size=0, score_thr=0.05, conf_thr=0.005, max_per_img=100)
    cfg |= dict(nms=PLAIN_NMS) | changes
    head = make_head(num_classes=num_classes)
    outputs = make_outputs(head, 3, SIZE, channels_last=channels_last)
    assert_same_detections(
        predict(head, outputs, cfg, **options),
        stock_predict(make_head, outputs, cfg, num_classes, **options),
    )


def greedy_nms(candidates):
    return candidates[batched_nms(candidates.bboxes, candidates.scores, candidates.labels, 0.45)]


def test_yolov3_cuts_at_objectness_times_class_with_no_cap():
    head = scenes.yolo_head()
    outputs = scenes.yolo_outputs(head, 2, SIZE, scale=2)
    cfg = dict(final_score_thr=0.2, nms_pre=-1, max_per_img=-1, nms=PLAIN_NMS)
    everything = stock_predict(scenes.yolo_head, outputs, NO_LIMITS, with_nms=False)
    expected = [greedy_nms(each[each.scores > 0.2]) for each in everything]
    assert_same_detections(predict(head, outputs, cfg), expected)


@pytest.mark.parametrize("threshold", [0.01, 0.7])
def test_ssd_takes_the_best_of_each_class(threshold):
    head = scenes.ssd_head()
    outputs = scenes.ssd_outputs(head, 2, SIZE)
    cfg = dict(score_thr=threshold, nms_pre_per_class=30, max_per_img=-1, nms=PLAIN_NMS)
    expected = []
    for each in stock_predict(scenes.ssd_head, outputs, NO_LIMITS, with_nms=False):
        best = torch.cat([(each.scores * (each.labels == c)).topk(30).indices for c in range(3)])
        expected.append(greedy_nms(each[best[each.scores[best] > threshold]]))
    assert_same_detections(predict(head, outputs, cfg), expected)


@DENSE_HEADS
def test_one_forward_pass_serves_several_kinds_of_nms(make_head, make_outputs):
    head = make_head()
    outputs = make_outputs(head, 1, SIZE, channels_last=True)
    plain = dict(score_thr=0.3, nms=PLAIN_NMS)
    distance = plain | dict(nms=dict(type="mmdet_diou.DIoUNMS", iou_threshold=0.45, beta=0.6))
    first, second, third = (predict(head, outputs, cfg) for cfg in (plain, distance, plain))
    assert len(second[0]) > len(first[0])
    assert_same_detections(third, first)


@DENSE_HEADS
def test_boxes_and_scores_are_those_that_nms_returns(make_head, make_outputs, monkeypatch):
    def moving_nms(boxes, scores, labels, cfg):
        return torch.cat([boxes + 1, scores[:, None] / 2], 1), torch.arange(len(boxes))

    head, cfg = make_head(), dict(score_thr=0.8, nms_pre=5, nms=PLAIN_NMS)
    outputs = make_outputs(head, 1, SIZE, scale=2)
    [before] = predict(head, outputs, cfg, with_nms=False)
    monkeypatch.setattr("mmcv.ops.batched_nms", moving_nms)
    [after] = predict(head, outputs, cfg)
    order = [each.scores.argsort(stable=True) for each in (before, after)]
    assert len(before)
    torch.testing.assert_close(after.bboxes[order[1]], before.bboxes[order[0]] + 1)
    torch.testing.assert_close(after.scores[order[1]], before.scores[order[0]] / 2)


@DENSE_HEADS
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_outputs_are_decoded_in_float32(make_head, make_outputs, dtype):
    head, cfg = make_head(), dict(score_thr=0.5, nms=PLAIN_NMS)
    halves = [[level.to(dtype) for level in maps] for maps in make_outputs(head, 2, SIZE)]
    with torch.autocast("cpu", dtype):
        found = predict(head, halves, cfg)
    singles = [[level.float() for level in maps] for maps in halves]
    assert_same_detections(found, predict(head, singles, cfg))


@DENSE_HEADS
def test_nothing_above_the_threshold_gives_empty_detections(make_head, make_outputs):
    head = make_head()
    cfg = dict(score_thr=1.0, conf_thr=1.0, min_bbox_size=0, nms_pre_per_class=5, nms=PLAIN_NMS)
    found = predict(head, make_outputs(head, 2, SIZE), cfg, rescale=True)
    assert [each.bboxes.shape for each in found] == [(0, 4), (0, 4)]
    assert found[0].labels.dtype == torch.long
