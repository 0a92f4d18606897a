"""DIoU-NMS against plain NMS, and its variants against their matrix form."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness import Row, Settings, compare, optional
from mmdet_diou.ops import nms, suppress
from tests.ops import references

_THRESHOLD = 0.45
# Boxes, classes and the goal.
_SIZES = (
    (10, 1, 1), (100, 3, 1), (300, 1, 3), (300, 20, 3), (1000, 1, 4), (1000, 20, 4), (1000, 80, 4),
    (5000, 1, 4), (5000, 80, 4), (10_000, 5, 4), (30_000, 1, 4), (30_000, 80, 4), (30_000, 1203, 1),
)  # fmt: skip
# A small case is timed on many images, about this many boxes in all. On one image, repeated, the
# processor learns every branch by heart, which it never can in use.
_BOXES_PER_ROW = 10_000

Image = tuple[Tensor, Tensor, Tensor | None]


def _plain_peers() -> dict[str, Callable[..., Tensor]]:
    peers = {}
    if torchvision := optional("torchvision.ops"):

        def by_torchvision(boxes: Tensor, scores: Tensor, labels: Tensor | None) -> Tensor:
            if labels is None:
                return torchvision.nms(boxes, scores, _THRESHOLD)
            return torchvision.batched_nms(boxes, scores, labels, _THRESHOLD)

        peers["torchvision"] = by_torchvision
    # Only compiled mmcv has an NMS of its own.
    if (mmcv := optional("mmcv.ops")) and hasattr(optional("mmcv._ext"), "__file__"):

        def by_mmcv(boxes: Tensor, scores: Tensor, labels: Tensor | None) -> Tensor:
            if labels is None:
                return mmcv.nms(boxes, scores, _THRESHOLD)[1]
            return mmcv.batched_nms(boxes, scores, labels, {"iou_threshold": _THRESHOLD})[1]

        peers["mmcv"] = by_mmcv
    return peers


def _image(layout: str, count: int, classes: int, seed: int, device: str) -> Image:
    boxes, scores, labels = (
        each.to(device) for each in references.candidates(layout, count, classes, seed)
    )
    # The peers keep classes apart by a shift. That is exact only above zero and on a coarse grid.
    return ((boxes - boxes.min()) * 8).round() / 8, scores, labels if classes > 1 else None


def _images(layout: str, count: int, classes: int, device: str) -> list[Image]:
    seeds = range(min(50, max(1, _BOXES_PER_ROW // count)))
    return [_image(layout, count, classes, seed, device) for seed in seeds]


def _per_image(row: Row, images: list[Image]) -> Row:
    return replace(row, ours=row.ours / len(images), theirs=row.theirs and row.theirs / len(images))


def _greedy_row(
    settings: Settings, layout: str, count: int, classes: int, beta: float, goal: float
) -> Row:
    images = _images(layout, count, classes, settings.device)

    def on_each(function: Callable[..., Tensor]) -> Callable[[], list[Tensor]]:
        return lambda: [function(*image) for image in images]

    def check(_: list[Tensor], theirs: list[Tensor]) -> None:
        for (boxes, scores, labels), keep in zip(images, theirs, strict=True):
            assert torch.equal(nms(boxes, scores, _THRESHOLD, labels, "iou"), keep), "kind='iou'"

    row = compare(
        settings,
        f"DIoU-NMS, β {beta:g}, {count:,} {layout} boxes, classes: {classes:,}",
        on_each(lambda boxes, scores, labels: nms(boxes, scores, _THRESHOLD, labels, beta=beta)),
        {name: on_each(peer) for name, peer in _plain_peers().items()},
        check=check,
        goal=goal if settings.device == "cpu" else 1,
        rounds=2,
    )
    return _per_image(row, images)


def _as_heads_call_it(settings: Settings, batched_nms: Callable[..., Any], count: int) -> Row:
    images = _images("clustered", count, 20, settings.device)

    def on_each(nms_type: str) -> list[tuple[Tensor, Tensor]]:
        config = {"type": nms_type, "iou_threshold": _THRESHOLD}
        return [batched_nms(*image, config) for image in images]

    row = compare(
        settings,
        f"`DIoUNMS` through `batched_nms`, {count:,} clustered boxes, classes: 20",
        partial(on_each, "mmdet_diou.DIoUNMS"),
        {"`type='nms'`": partial(on_each, "nms")},
        check=lambda _, theirs: torch.testing.assert_close(on_each("mmdet_diou.NMS"), theirs),
        goal=3 if settings.device == "cpu" else 1,
    )
    return _per_image(row, images)


def _same_detections(ours: tuple[Tensor, ...], theirs: tuple[Tensor, ...]) -> None:
    by_index = [[each[result[2].argsort()] for each in result] for result in (ours, theirs)]
    torch.testing.assert_close(*by_index, atol=1e-3, rtol=1e-4)


def run(settings: Settings) -> Iterator[Row]:
    for count, classes, goal in _SIZES:
        for layout in ("spread", "clustered"):
            yield _greedy_row(settings, layout, count, classes, 1.0, goal)
    for count, goal in ((300, 3), (5000, 4)):
        yield _greedy_row(settings, "clustered", count, 1, 0.6, goal)
    if mmcv := optional("mmcv.ops"):
        for count in (300, 5000):
            yield _as_heads_call_it(settings, mmcv.batched_nms, count)

    for variant in ("weighted", "score_penalty", "score_penalty_distance"):
        for layout, kind in (("spread", "iou"), ("clustered", "iou"), ("clustered", "diou")):
            boxes, scores, _ = (
                each.to(settings.device) for each in references.candidates(layout, 1000)
            )
            ours, matrix = (
                partial(function, boxes, scores, _THRESHOLD, kind=kind, variant=variant)
                for function in (suppress, references.matrix_nms)
            )
            work, goal = (
                f"`{variant}`, `{kind}`, 1,000 {layout} boxes",
                20 if settings.device == "cpu" else 1,
            )
            yield compare(
                settings, work, ours, {"matrix form": matrix}, check=_same_detections, goal=goal
            )
