"""The YOLOv3 and SSD heads against mmdet's: the loss step, and decoding with NMS."""

import mmdet_diou  # noqa: F401  isort: skip

from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import torch
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.harness import Row, Settings, compare
from benchmarks.head_workloads import Setting, Workload
from mmdet_diou.ops import inputs

PAPERS = [
    Setting("YOLOv3", 16, 416, 416, classes=20, objects=3),
    Setting("SSD", 32, 300, 300, classes=20, objects=3),
]
OTHERS = [
    Setting("YOLOv3", 16, 416, 416, classes=80, objects=7, channels_last=True),
    Setting("YOLOv3", 8, 192, 256, classes=3, objects=13, mini=True, channels_last=True),
    Setting("YOLOv3", 2, 608, 608, classes=1, objects=100),
    Setting("SSD", 32, 300, 300, classes=80, objects=7),
    Setting("SSD", 32, 300, 300, classes=20, objects=3, channels_last=True),
    Setting("SSD", 8, 192, 256, classes=3, objects=13, mini=True, channels_last=True),
    Setting("SSD", 2, 300, 300, classes=1, objects=100),
]
CIOU = dict(type="mmdet_diou.CIoULoss", loss_weight=5.0)
OUR_NMS = dict(type="mmdet_diou.NMS", iou_threshold=0.45)
STOCK_NMS = dict(type="nms", iou_threshold=0.45)
# mmdet reads a cap of -1 as "all but the last".
UNCAPPED = dict(nms_pre=10**9, max_per_img=10**9)

_SIZED_BY_VALUES = {"nonzero", "masked_select", "_unique2", "bincount", "_local_scalar_dense"}


class _Operations(TorchDispatchMode):
    """Counts torch's operations, views included, and those that must wait for a device's values."""

    count = waits = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        self.count += 1
        if name == "index":
            self.waits += any(each is not None and each.dtype is torch.bool for each in args[1])
        self.waits += name in _SIZED_BY_VALUES
        return operation(*args, **(kwargs or {}))


class _CopiesToHost(TorchFunctionMode):
    """Counts the reads that, on the CPU, are no operation at all."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu)
        return function(*args, **(kwargs or {}))


def count(step: Callable[[], object]) -> tuple[int, int]:
    """The operations and the host synchronisations of a step.

    A synchronisation here is a read of the device's values. Small uploads are not counted.
    """
    step()  # Fills caches.
    with _Operations() as operations, _CopiesToHost() as copies:
        step()
    return operations.count, operations.waits + copies.count


def _same_detections(ours: list[InstanceData], theirs: list[InstanceData]) -> None:
    for found, expected in zip(ours, theirs, strict=True):
        torch.testing.assert_close(found.scores, expected.scores)
        torch.testing.assert_close(found.bboxes.sum(0), expected.bboxes.sum(0), rtol=1e-4, atol=0)


def _loss_rows(settings: Settings, workload: Workload) -> Iterator[Row]:
    name = workload.setting.detector
    ours, stock = (partial(workload.loss_step, h) for h in (workload.ours(CIOU), workload.stock))
    if not workload.is_yolo:
        # The stock head has one loss only; with that one, ours gives the same.
        torch.testing.assert_close(workload.loss_step(workload.ours()), stock())
    work = f"{name} loss step with CIoU, {workload.setting}"
    yield compare(settings, work, ours, {"mmdet": stock}, check=None, goal=3)
    if workload.setting not in PAPERS:
        return
    stock_operations, stock_waits = count(stock)
    work = f"{name} loss step"
    if settings.device == "cpu":
        yield Row(f"{work}, CPU path", count(ours)[0], "mmdet", stock_operations, 10, "operations")
    with mock.patch.object(inputs, "runs_compiled", return_value=False):
        operations, waits = count(ours)
    work += ", GPU path"
    yield Row(work, operations, "mmdet", stock_operations, 10, "operations")
    yield Row(work, waits, goal=2, unit="synchronisations", note=f"mmdet: {stock_waits}")


def _detection_rows(settings: Settings, workload: Workload) -> Iterator[Row]:
    name, head = workload.setting.detector, workload.ours()
    if workload.is_yolo:
        paper = dict(final_score_thr=0.005)
        nearest = dict(conf_thr=0.005, score_thr=0.005, **UNCAPPED)
    else:
        paper = dict(score_thr=0.01, nms_pre_per_class=200)
        nearest = dict(score_thr=0.01, **UNCAPPED)
    stock = {"mmdet": partial(workload.detect, workload.stock, ConfigDict(nearest, nms=STOCK_NMS))}
    work = f"{name} decode + NMS, {workload.setting}"
    ours = partial(workload.detect, head, ConfigDict(nearest, nms=OUR_NMS))
    yield compare(settings, work, ours, stock, check=_same_detections, goal=3, note="same boxes")
    if workload.setting in PAPERS:
        ours = partial(workload.detect, head, ConfigDict(paper, nms=OUR_NMS))
        note = "the paper's settings; mmdet has the nearest that it can express"
        yield compare(settings, work, ours, stock, check=None, goal=3, note=note)


def run(settings: Settings) -> Iterator[Row]:
    for setting in PAPERS + OTHERS:
        workload = Workload(setting, settings.device)
        yield from _loss_rows(settings, workload)
        yield from _detection_rows(settings, workload)
