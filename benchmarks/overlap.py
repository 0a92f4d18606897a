"""Pairwise overlap against torchvision's."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.harness import Row, Settings, compare, optional
from mmdet_diou.ops import box_overlap
from tests.ops import references

_TORCHVISION = {
    "IoU": "box_iou",
    "GIoU": "generalized_box_iou",
    "DIoU": "distance_box_iou",
    "CIoU": "complete_box_iou",
}
# N, M and the goal.
_SIZES = ((1000, 1000, 5), (5, 5, 1), (100, 20, 1), (8732, 3, 1), (20, 100_000, 1))


def run(settings: Settings) -> Iterator[Row]:
    ops = optional("torchvision.ops")
    check = partial(torch.testing.assert_close, atol=1e-5, rtol=0)
    for n, m, goal in _SIZES:
        a = references.spread_boxes(n, seed=0).to(settings.device)
        b = references.spread_boxes(m, seed=1).to(settings.device)
        for name, function in _TORCHVISION.items():
            kind = name.lower()
            if ops:
                peers = {"torchvision": partial(getattr(ops, function), a, b)}
            else:
                peers = {"plain torch": partial(references.overlap, a[:, None], b, kind)}
            work, ours = f"{name}, {n:,} × {m:,}", partial(box_overlap, a, b, kind)
            yield compare(settings, work, ours, peers, check=check, goal=goal)
