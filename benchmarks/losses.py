"""The box losses, forward and backward, against mmdet's and torchvision's."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness import Row, Settings, compare, optional
from benchmarks.in_turn import medians_in_turn
from mmdet_diou.ops import box_loss, inputs
from tests.ops import references

_NAMES = {"iou": "IoU", "giou": "GIoU", "diou": "DIoU", "ciou": "CIoU"}
_TORCHVISION = {
    "giou": "generalized_box_iou_loss",
    "diou": "distance_box_iou_loss",
    "ciou": "complete_box_iou_loss",
}
# Pairs, and the goals for the function and for the registered module.
_SIZES = (
    (4, 1, None),
    (128, 8, 6),
    (2048, 8, 6),
    (15_000, 1, None),
    (70_000, 5, None),
    (1_000_000, 5, None),
)

_FIRST_CALLS = """
import time, torch
boxes, start = torch.rand(9, 4), time.process_time()
from mmdet_diou.ops import box_loss, box_overlap, nms
box_loss(boxes, boxes, "ciou"), box_overlap(boxes, boxes), nms(boxes, boxes[:, 0], 0.5)
print(time.process_time() - start)
"""

Loss = Callable[..., Tensor]


def _mmdet_loss(kind: str) -> dict[str, Loss]:
    if (losses := optional("mmdet.models.losses")) is None:
        return {}
    options = {"mode": "linear"} if kind == "iou" else {}
    return {"mmdet": getattr(losses, f"{_NAMES[kind]}Loss")(**options)}


def _peers(kind: str) -> dict[str, Loss]:
    peers = _mmdet_loss(kind)
    if kind in _TORCHVISION and (ops := optional("torchvision.ops")):
        peers["torchvision"] = partial(getattr(ops, _TORCHVISION[kind]), reduction="mean")
    return peers or {"autograd": lambda a, b: (1 - references.overlap(a, b, kind)).mean()}


def step(loss: Loss, pred: Tensor, *others: Tensor) -> tuple[Tensor, Tensor]:
    pred.grad = None
    value = loss(pred, *others)
    value.backward()
    return value, pred.grad


def _row(
    settings: Settings,
    work: str,
    ours: Loss,
    peers: dict[str, Loss],
    data: tuple[Tensor, ...],
    goal: float,
) -> Row:
    def check(mine: tuple[Tensor, Tensor], theirs: tuple[Tensor, Tensor]) -> None:
        # Loose, because mmdet's CIoU leaves the aspect term out where IoU <= 0.5.
        torch.testing.assert_close(mine[0], theirs[0], rtol=5e-3, atol=0)
        assert (mine[1] - theirs[1]).norm() <= 2e-2 * mine[1].norm(), "The gradients differ."

    steps = {name: partial(step, peer, *data) for name, peer in peers.items()}
    return compare(settings, work, partial(step, ours, *data), steps, check=check, goal=goal)


def random_pairs(count: int, device: str) -> tuple[Tensor, Tensor]:
    target = references.spread_boxes(count)
    return references.jittered(target).to(device).requires_grad_(), target.to(device)


def run(settings: Settings) -> Iterator[Row]:
    registered = optional("mmdet_diou.models.losses")
    on_cpu = settings.device == "cpu"
    for count, goal, module_goal in _SIZES:
        data = random_pairs(count, settings.device)
        for kind, name in _NAMES.items():
            work, peers = f"{name} loss, {count:,} pairs", _peers(kind)
            ours = partial(box_loss, kind=kind, reduction="mean")
            yield _row(settings, work, ours, peers, data, goal if on_cpu else 3)
            if registered and module_goal and on_cpu:
                module = getattr(registered, f"{name}Loss")()
                yield _row(settings, f"{work}, registered module", module, peers, data, module_goal)

    if registered and (stock := optional("mmdet.models.losses")):
        yield from _weighted_rows(settings, registered, stock)
        yield from in_turn_rows(settings, registered)

    for _ in range(2):  # The first fills the cache.
        seconds = float(subprocess.check_output([sys.executable, "-c", _FIRST_CALLS]))
    work = "Importing the ops and loading their kernels in a second process"
    yield Row(work, seconds, goal=0.5, note="CPU time")


class _NoWork(torch.autograd.Function):
    """What torch charges for any loss of one node: it hands back results that are ready."""

    @staticmethod
    def forward(ctx, pred, gradient):
        ctx.gradient = gradient
        return torch.from_numpy(np.empty((), np.float32))

    @staticmethod
    def backward(ctx, upstream):
        return torch.from_numpy(ctx.gradient), None


class _NoLoss(torch.nn.Module):
    def forward(self, pred, target):
        return _NoWork.apply(pred, np.empty(pred.shape, np.float32))


def in_turn_rows(settings: Settings, registered: ModuleType) -> Iterator[Row]:
    """``GIoULoss`` against the faster peer, when each call follows one of the other."""
    for count in (97, 1500):
        data = random_pairs(count, settings.device)
        for name, ours, goal in (
            ("`GIoULoss`", registered.GIoULoss(), 6),
            ("The floor: a module that computes nothing", _NoLoss(), None),
        ):
            times = {
                peer: medians_in_turn(settings, *(partial(step, f, *data) for f in (ours, loss)))
                for peer, loss in _peers("giou").items()
            }
            peer = min(times, key=lambda peer: times[peer][1])
            mine, theirs = times[peer]
            yield Row(f"{name}, {count:,} pairs, in turn", mine, peer, theirs, goal, note="median")


def _weighted_rows(settings: Settings, registered: ModuleType, stock: ModuleType) -> Iterator[Row]:
    """The registered modules as heads call them, with a weight for each coordinate."""
    from benchmarks.heads import count as count_operations

    def weighted_pairs(count: int, share: float) -> tuple[Tensor, ...]:
        positive = torch.rand(count, 1, generator=torch.Generator().manual_seed(0)) < share
        return *random_pairs(count, settings.device), positive.float().repeat(1, 4).to(
            settings.device
        )

    data = weighted_pairs(280_000, 0.01)
    for kind, name in _NAMES.items():
        work, ours = (
            f"{name} loss, 280,000 pairs, 1% with weight",
            getattr(registered, f"{name}Loss")(),
        )
        yield _row(
            settings, work, ours, _mmdet_loss(kind), data, 20 if settings.device == "cpu" else 3
        )

    for name in ("MSELoss", "SmoothL1Loss"):
        ours, peers = getattr(registered, name)(), {"mmdet": getattr(stock, name)()}
        for count in (128, 70_000):
            work = f"`{name}`, {count:,} weighted pairs"
            yield _row(settings, work, ours, peers, weighted_pairs(count, 1), 1)

    data = weighted_pairs(128, 1)
    for kind, name in _NAMES.items():
        losses = getattr(registered, f"{name}Loss")(), _mmdet_loss(kind)["mmdet"]
        with mock.patch.object(inputs, "runs_compiled", return_value=False):
            mine, theirs = (count_operations(partial(step, loss, *data)) for loss in losses)
        note = f"host synchronisations: {mine[1]} against {theirs[1]}"
        yield Row(
            f"{name} loss on the tensor path",
            mine[0],
            "mmdet",
            theirs[0],
            unit="operations",
            note=note,
        )
