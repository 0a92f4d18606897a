"""The pictures' boxes show what their titles say, by torchvision's formulas."""

import pytest
import torch
from torchvision import ops

from mmdet_diou.ops import nms
from mmdet_diou.report import loss_pictures as pictures


def tensors(boxes, target):
    return torch.tensor([*boxes.values()]).double(), torch.tensor([target]).double()


def test_boxes_at_the_same_distance_differ_in_iou_and_giou():
    boxes, target = tensors(pictures.SAME_DISTANCE_BOXES, pictures.SAME_DISTANCE_TARGET)
    for order in (1, 2):
        assert len((boxes - target).norm(order, dim=1).unique()) == 1
    for overlap in (ops.box_iou, ops.generalized_box_iou):
        assert len(overlap(boxes, target).round(decimals=3).unique()) == len(boxes)


def test_inside_the_target_only_diou_and_ciou_tell_boxes_apart():
    boxes, target = tensors(pictures.INSIDE_BOXES, pictures.INSIDE_TARGET)
    for overlap in (ops.box_iou, ops.generalized_box_iou):
        assert overlap(boxes, target).flatten().tolist() == pytest.approx([0.25] * 4)
    corner, off_centre, wrong_shape, centred = ops.distance_box_iou(boxes, target)
    assert corner < off_centre < wrong_shape == centred
    _, _, wrong_shape, centred = ops.complete_box_iou(boxes, target)
    assert wrong_shape < centred


@pytest.mark.parametrize("beta", [None, 1, 0.6])
def test_the_marked_shift_is_where_our_nms_begins_to_keep_both(beta):
    _, marked = pictures.shifted_square_overlap(beta)
    options = {"kind": "iou"} if beta is None else {"beta": beta}
    for shift, kept in ((marked - 0.001, 1), (marked, 2)):
        boxes = torch.tensor([[0, 0, 1, 1], [shift, 0, shift + 1, 1]])
        assert len(nms(boxes, torch.ones(2), pictures.NMS_THRESHOLD, **options)) == kept
