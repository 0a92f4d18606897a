import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from mmdet.models.task_modules import YOLOBBoxCoder
from torchvision.ops import box_iou, complete_box_iou_loss

from tests.models.heads import scenes
from tests.models.heads.scenes import YOLO_ANCHORS, YOLO_STRIDES, instances, metas

MSE = dict(type="mmdet_diou.MSELoss")
CIOU = dict(type="mmdet_diou.CIoULoss")


def decode(output, level, anchor, row, column):
    centre = (torch.tensor([column, row]) + output[:2].sigmoid()) * YOLO_STRIDES[level]
    half = torch.tensor(YOLO_ANCHORS[level][anchor]) * output[2:4].exp() / 2
    return torch.cat([centre - half, centre + half])


def darknet_slot(box, size):
    x1, y1, x2, y2 = box.tolist()

    def likeness(level_and_anchor):
        width, height = YOLO_ANCHORS[level_and_anchor[0]][level_and_anchor[1]]
        shared = min(width, x2 - x1) * min(height, y2 - y1)
        return shared / (width * height + (x2 - x1) * (y2 - y1) - shared)

    level, anchor = max(itertools.product(range(3), range(3)), key=likeness)
    row = min((y1 + y2) / 2, size[0] - 1) // YOLO_STRIDES[level]
    column = min((x1 + x2) / 2, size[1] - 1) // YOLO_STRIDES[level]
    return level, anchor, int(row), int(column)


def reference_losses(maps, truth, size, on_boxes, ignored=None, threshold=0.5, smoothing=0.0):
    """Darknet's losses, one object and one prior at a time."""
    total = dict(loss_cls=0, loss_conf=0, loss_bbox=0)
    for image, objects in enumerate(truth):
        outputs = [level[image].unflatten(0, (3, -1)).permute(0, 2, 3, 1) for level in maps]
        owners = {darknet_slot(box, size): i for i, box in enumerate(objects.bboxes)}
        near = torch.cat([objects.bboxes, ignored[image].bboxes]) if ignored else objects.bboxes
        for level, output in enumerate(outputs):
            slots = list(itertools.product(*map(range, output.shape[:3])))
            boxes = torch.stack([decode(output.detach()[slot], level, *slot) for slot in slots])
            target = torch.tensor([float((level, *slot) in owners) for slot in slots])
            taught = (target > 0) | ~(box_iou(boxes, near) > threshold).any(1)
            total["loss_conf"] += F.binary_cross_entropy_with_logits(
                output[..., 4].flatten()[taught], target[taught], reduction="sum"
            )
        for (level, anchor, row, column), index in owners.items():
            output, box = outputs[level][anchor, row, column], objects.bboxes[index]
            classes = F.one_hot(objects.labels[index], len(output) - 5) * (1 - smoothing)
            total["loss_cls"] += F.binary_cross_entropy_with_logits(
                output[5:], classes + smoothing / len(classes), reduction="sum"
            )
            if on_boxes:
                pred = decode(output, level, anchor, row, column)
                total["loss_bbox"] += complete_box_iou_loss(pred, box)
                continue
            sides = box[2:] - box[:2]
            offset = (box[:2] + box[2:]) / 2 / YOLO_STRIDES[level] - torch.tensor([column, row])
            scale = (sides / torch.tensor(YOLO_ANCHORS[level][anchor])).log()
            errors = torch.cat([output[:2].sigmoid() - offset, output[2:4] - scale])
            total["loss_bbox"] += (2 - sides.prod() / math.prod(size)) * errors.square().sum()
    return {key: value / len(truth) for key, value in total.items()}


@pytest.mark.parametrize(
    ("loss", "size", "num_classes", "threshold", "smoothing", "channels_last"),
    [
        (MSE, (96, 128), 3, 0.5, 0.0, False),
        (CIOU, (128, 64), 3, 0.5, 0.1, True),
        (MSE, (64, 64), 1, 0.3, 0.0, True),
        (CIOU, (32, 96), 2, 0.7, 0.0, False),
    ],
)
def test_losses_equal_a_loop_over_objects(
    path, loss, size, num_classes, threshold, smoothing, channels_last
):
    head = scenes.yolo_head(
        num_classes=num_classes,
        loss_bbox=loss,
        one_hot_smoother=smoothing,
        train_cfg=dict(ignore_iou_thr=threshold),
    )
    truth = [scenes.random_instances(count, size, num_classes) for count in (25, 0, 3)]
    ignored = [scenes.random_instances(count, size) for count in (0, 4, 2)]
    outputs = scenes.yolo_outputs(head, 3, size, scale=0.5, channels_last=channels_last)
    scenes.assert_same_losses_and_gradients(
        head.loss_by_feat(*outputs, truth, metas(3, size), ignored),
        reference_losses(*outputs, truth, size, loss is CIOU, ignored, threshold, smoothing),
        outputs,
    )


@pytest.mark.parametrize(
    "boxes",
    [
        pytest.param([[86, 20, 106, 40]], id="centre on the right edge"),
        pytest.param([[20, 54, 40, 74]], id="centre on the bottom edge"),
        pytest.param([[-10, -10, 10, 10]], id="centre at the origin"),
        pytest.param([[22, 22, 42, 42]], id="centre between four cells"),
        pytest.param([[10, 10, 30, 46], [11, 10, 31, 47], [10, 11, 30, 45]], id="the last wins"),
    ],
)
def test_awkward_objects_get_darknets_slot(path, boxes):
    head, size = scenes.yolo_head(loss_bbox=MSE), (64, 96)
    truth = [instances(boxes, range(len(boxes)))]
    outputs = scenes.yolo_outputs(head, 1, size)
    ours = head.loss_by_feat(*outputs, truth, metas(1, size))
    torch.testing.assert_close(ours, reference_losses(*outputs, truth, size, on_boxes=False))


def test_a_users_coder_is_obeyed():
    class Shifting(YOLOBBoxCoder):
        def decode(self, *args):
            return super().decode(*args) + 16

    size = (64, 96)
    heads = [
        scenes.yolo_head(loss_bbox=CIOU, bbox_coder=dict(type=c)) for c in (Shifting, YOLOBBoxCoder)
    ]
    outputs = scenes.yolo_outputs(heads[0], 1, size)
    shifted, plain = (
        head.predict_by_feat(*outputs, metas(1, size), cfg={}, with_nms=False)[0] for head in heads
    )
    torch.testing.assert_close(shifted.bboxes, plain.bboxes + 16)
