"""Small heads, and random scenes and outputs for them."""

import torch
from mmdet.models.task_modules import MaxIoUAssigner, PseudoSampler
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox2roi
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData

YOLO_ANCHORS = [
    [(60, 44), (70, 90), (120, 100)],
    [(20, 36), (38, 26), (36, 56)],
    [(6, 8), (10, 18), (19, 14)],
]
YOLO_STRIDES = [32, 16, 8]
SSD_STRIDES = [8, 16, 32]
PLAIN_NMS = dict(type="nms", iou_threshold=0.45)
SCOPES = ("mmdet_diou", "mmdet")


def build(name, **cfg):
    return MODELS.build(ConfigDict(type=name, **cfg))


def yolo_head(scope="mmdet_diou", num_classes=3, **cfg):
    anchors = dict(type="mmdet.YOLOAnchorGenerator", base_sizes=YOLO_ANCHORS, strides=YOLO_STRIDES)
    channels = dict(in_channels=[4, 4, 4], out_channels=[8, 8, 8])
    name = f"{scope}.YOLOV3Head"
    return build(name, num_classes=num_classes, anchor_generator=anchors, **channels, **cfg)


def ssd_train_cfg(assigner=(), **changes):
    thresholds = dict(pos_iou_thr=0.5, neg_iou_thr=0.5, min_pos_iou=0.0, gt_max_assign_all=False)
    return (
        dict(
            assigner=dict(type="MaxIoUAssigner", **thresholds | dict(assigner)),
            sampler=dict(type="PseudoSampler"),
            smoothl1_beta=1.0,
            allowed_border=-1,
            pos_weight=-1,
            neg_pos_ratio=3,
        )
        | changes
    )


def ssd_head(scope="mmdet_diou", num_classes=3, train_cfg=None, **cfg):
    anchors = dict(
        type="SSDAnchorGenerator",
        scale_major=False,
        strides=SSD_STRIDES,
        ratios=[[2], [2, 3], [2]],
        min_sizes=[14, 34, 60],
        max_sizes=[34, 60, 100],
    )
    head = build(
        f"{scope}.SSDHead",
        num_classes=num_classes,
        in_channels=[4, 4, 4],
        anchor_generator=anchors,
        bbox_coder=dict(type="DeltaXYWHBBoxCoder", target_stds=[0.1, 0.1, 0.2, 0.2]),
        train_cfg=train_cfg or ssd_train_cfg(),
        **cfg,
    )
    return head


def roi_head(scope="mmdet_diou", num_classes=3, **cfg):
    sizes = dict(in_channels=4, roi_feat_size=2, fc_out_channels=8)
    return build(f"{scope}.Shared2FCBBoxHead", num_classes=num_classes, **sizes, **cfg)


def instances(boxes, labels=None):
    boxes = torch.as_tensor(boxes, dtype=torch.float32).reshape(-1, 4)
    labels = torch.zeros(len(boxes)) if labels is None else torch.as_tensor(labels)
    return InstanceData(bboxes=boxes, labels=labels.long())


def random_instances(count, size, num_classes=3, whole_pixels=False):
    """Boxes of all sizes inside an image of ``size`` (height, width), from torch's generator."""
    extent = torch.tensor(size[::-1])
    sides = 3 + torch.rand(count, 1) ** 2 * (0.4 + 0.6 * torch.rand(count, 2)) * (extent - 3)
    corners = torch.rand(count, 2) * (extent - sides)
    boxes = torch.cat([corners, corners + sides], 1)
    return instances(boxes.round() if whole_pixels else boxes, torch.randint(num_classes, (count,)))


def metas(count, size):
    return [dict(img_shape=size, pad_shape=size, scale_factor=(0.5, 0.8)) for _ in range(count)]


def random_batch(size):
    """Whole pixels make ties; one image is smaller than its batch, and one has no object."""
    truth = [
        random_instances(count, size, whole_pixels=whole)
        for count, whole in [(12, True), (0, False), (30, False), (3, True)]
    ]
    truth[0].bboxes[5] = truth[0].bboxes[2]
    ignored = [random_instances(count, size) for count in (3, 2, 0, 5)]
    batch_metas = metas(4, size)
    batch_metas[3].update(img_shape=(60, 90), pad_shape=(64, 96))
    return truth, batch_metas, ignored


def random_maps(count, size, strides, channels, scale=1.0, channels_last=False):
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    shapes = [
        (count, width, -(-size[0] // stride), -(-size[1] // stride))
        for stride, width in zip(strides, channels, strict=True)
    ]
    maps = [(scale * torch.randn(shape)).to(memory_format=memory_format) for shape in shapes]
    return [each.requires_grad_() for each in maps]


def yolo_outputs(head, count, size, **options):
    return (random_maps(count, size, YOLO_STRIDES, [3 * head.num_attrib] * 3, **options),)


def ssd_outputs(head, count, size, **options):
    return tuple(
        random_maps(count, size, SSD_STRIDES, [n * width for n in head.num_base_priors], **options)
        for width in (head.cls_out_channels, 4)
    )


def roi_samples(truth, size, background=10):
    """mmdet's sampling of proposals: three near each object, and some anywhere."""
    samples = []
    for objects in truth:
        near = objects.bboxes.repeat(3, 1) + torch.rand(3 * len(objects), 4)
        proposals = InstanceData(
            priors=torch.cat([near, random_instances(background, size).bboxes])
        )
        assignment = MaxIoUAssigner(0.5, 0.5, match_low_quality=False).assign(proposals, objects)
        samples.append(PseudoSampler().sample(assignment, proposals, objects))
    return samples


def roi_outputs(head, samples):
    count = sum(len(sample.priors) for sample in samples)
    layers = head.fc_cls, head.fc_reg
    return [torch.randn(count, layer.out_features, requires_grad=True) for layer in layers]


def roi_losses(head, outputs, samples):
    rois = bbox2roi([sample.priors for sample in samples])
    return head.loss_and_target(*outputs, rois, samples, ConfigDict(pos_weight=-1))["loss_bbox"]


def totals(losses):
    """Each loss as one scalar, as mmengine's ``parse_losses`` makes it."""
    return {
        key: sum(part.mean() for part in value) if isinstance(value, list) else value.mean()
        for key, value in losses.items()
        if "loss" in key
    }


def assert_same_losses_and_gradients(ours, expected, outputs):
    leaves = [level for maps in outputs for level in maps]
    ours, expected = totals(ours), totals(expected)
    torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-5, check_dtype=False)
    gradients = [torch.autograd.grad(sum(each.values()), leaves) for each in (ours, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


def seeded_losses(heads, outputs, batch):
    """Each head's losses, with the same random numbers for its sampler."""
    for head in heads:
        torch.manual_seed(1)
        yield head.loss_by_feat(*outputs, *batch)
