"""Heads, objects and network outputs for the benchmarks of the heads."""

from dataclasses import dataclass

import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData
from torchvision.ops import box_iou

SUMMED = dict(type="CrossEntropyLoss", use_sigmoid=True, reduction="sum")


@dataclass(frozen=True)
class Setting:
    detector: str
    batch: int
    height: int
    width: int
    classes: int
    objects: int  # in an image, on average
    mini: bool = False
    channels_last: bool = False

    def __str__(self) -> str:
        size = f"{self.width} × {self.height}"
        classes = f"{self.classes} classes" if self.classes > 1 else "one class"
        layout = ", channels last" if self.channels_last else ""
        return f"{self.batch} × {size}, {classes}{layout}"


def yolov3_config() -> dict:
    assigner = dict(type="GridAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5, min_pos_iou=0)
    return dict(
        type="YOLOV3Head",
        in_channels=[1, 1, 1],
        out_channels=[1, 1, 1],
        loss_cls=SUMMED,
        loss_conf=SUMMED,
        loss_xy=SUMMED,
        loss_wh=dict(type="MSELoss", reduction="sum"),
        train_cfg=dict(assigner=assigner),
    )


def ssd_config(mini: bool) -> dict:
    sizes = [14, 34, 60, 100, 150] if mini else [30, 60, 111, 162, 213, 264, 315]
    anchors = dict(
        type="SSDAnchorGenerator",
        scale_major=False,
        strides=[8, 16, 32, 64, 100, 300][: len(sizes) - 1],
        ratios=[[2]] * 4 if mini else [[2], [2, 3], [2, 3], [2, 3], [2], [2]],
        min_sizes=sizes[:-1],
        max_sizes=sizes[1:],
    )
    assigner = dict(
        type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5, gt_max_assign_all=False
    )
    return dict(
        type="SSDHead",
        in_channels=[1] * (len(sizes) - 1),
        anchor_generator=anchors,
        bbox_coder=dict(type="DeltaXYWHBBoxCoder", target_stds=[0.1, 0.1, 0.2, 0.2]),
        train_cfg=dict(
            assigner=assigner, smoothl1_beta=1.0, allowed_border=-1, pos_weight=-1, neg_pos_ratio=3
        ),
    )


class Workload:
    """Both heads, a batch of objects, and the outputs of a network that roughly finds them."""

    def __init__(self, setting: Setting, device: str) -> None:
        init_default_scope("mmdet")
        MMLogger.get_current_instance().setLevel("WARNING")
        torch.manual_seed(0)
        self.setting, self.is_yolo = setting, setting.detector == "YOLOv3"
        config = yolov3_config() if self.is_yolo else ssd_config(setting.mini)
        self.config = config | dict(num_classes=setting.classes)
        self.stock = MODELS.build(ConfigDict(self.config))
        if not self.is_yolo:
            self.stock.loss_cls = None  # its `predict` raises without one
        size = setting.height, setting.width
        self.metas = [dict(img_shape=size, pad_shape=size, scale_factor=(0.8, 0.8))] * setting.batch
        self.truth = [self._objects() for _ in range(setting.batch)]
        self.outputs = self._outputs(device)
        self.truth = [objects.to(device) for objects in self.truth]

    def ours(self, loss_bbox: dict | None = None) -> torch.nn.Module:
        config = self.config | dict(type=f"mmdet_diou.{self.config['type']}", loss_bbox=loss_bbox)
        return MODELS.build(ConfigDict(config))

    def _objects(self) -> InstanceData:
        count = int(torch.randint(1, 2 * self.setting.objects, ()))
        extent = torch.tensor([self.setting.width, self.setting.height])
        largest = min(0.9, 1.5 / self.setting.objects**0.5)
        sides = (
            extent * largest * (0.1 + 0.9 * torch.rand(count, 1)) * (0.5 + torch.rand(count, 2) / 2)
        )
        corners = torch.rand(count, 2) * (extent - sides)
        labels = torch.randint(self.setting.classes, (count,))
        return InstanceData(bboxes=torch.cat([corners, corners + sides], 1), labels=labels)

    def _outputs(self, device: str) -> tuple[list[torch.Tensor], ...]:
        setting, generator = self.setting, self.stock.prior_generator
        sizes = [(-(-setting.height // s), -(-setting.width // s)) for s, _ in generator.strides]
        memory_format = torch.channels_last if setting.channels_last else torch.contiguous_format
        levels = []
        for size, priors in zip(sizes, generator.grid_priors(sizes, device="cpu"), strict=True):
            rows = zip(*(self._image_rows(priors, objects) for objects in self.truth), strict=True)
            maps = (torch.stack(each).view(setting.batch, *size, -1) for each in rows)
            maps = (each.permute(0, 3, 1, 2).clone(memory_format=memory_format) for each in maps)
            levels.append([each.to(device).requires_grad_() for each in maps])
        return tuple(map(list, zip(*levels, strict=True)))

    def _image_rows(self, priors: torch.Tensor, objects: InstanceData) -> list[torch.Tensor]:
        overlaps, nearest = box_iou(priors, objects.bboxes).max(1)
        classes = torch.randn(len(priors), self.setting.classes)
        classes[torch.arange(len(priors)), objects.labels[nearest]] += 10 * overlaps
        presence = (10 * overlaps + 1.5 * torch.randn(len(priors)))[:, None]
        noise = torch.randn(len(priors), 4)
        if self.is_yolo:
            return [torch.cat([0.3 * noise, presence - 10, classes - 5], 1)]
        deltas = self.stock.bbox_coder.encode(priors, objects.bboxes[nearest])
        deltas = noise + deltas * (overlaps > 0.3)[:, None]
        return [torch.cat([classes, 10 - presence / 2], 1), deltas]

    def loss_step(self, head: torch.nn.Module) -> tuple[torch.Tensor, ...]:
        """The total loss, and its gradient for each output map."""
        losses = head.loss_by_feat(*self.outputs, self.truth, self.metas)
        parts = [value if isinstance(value, list) else [value] for value in losses.values()]
        total = sum(part.mean() for each in parts for part in each)
        gradients = torch.autograd.grad(total, [level for maps in self.outputs for level in maps])
        return total.detach(), *gradients

    @torch.no_grad()
    def detect(self, head: torch.nn.Module, cfg: ConfigDict) -> list[InstanceData]:
        return head.predict_by_feat(
            *self.outputs, batch_img_metas=self.metas, cfg=cfg, rescale=True
        )
