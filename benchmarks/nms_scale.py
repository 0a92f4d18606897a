"""NMS on ten times the boxes, on a chain, with cold caches, and with further formulas."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from unittest import mock

from benchmarks.harness import Row, Settings, compare, optional
from benchmarks.in_turn import medians_in_turn
from mmdet_diou.formulas import formula
from mmdet_diou.ops import inputs, nms
from tests.ops import references
from tests.ops.nms_cases import SCENES, chain, scene

_THRESHOLD = 0.45


def _as_multiple(row: Row, most: float) -> Row:
    assert row.theirs is not None
    note = f"{1e3 * row.ours:.3g} ms against {1e3 * row.theirs:.3g} ms"
    return Row(row.work, row.ours / row.theirs, goal=most, unit="times", note=note)


def _tenfold(settings: Settings, name: str) -> Row:
    def call_on(count: int) -> partial:
        boxes, scores, labels = (each.to(settings.device) for each in scene(name, count))
        return partial(nms, boxes, scores, _THRESHOLD, labels)

    work = f"300,000 boxes over 30,000 at equal density: {name}"
    row = compare(settings, work, call_on(300_000), {"few": call_on(30_000)}, check=None, rounds=5)
    return _as_multiple(row, 15)


def _chain(settings: Settings) -> Row:
    chained, spread = (
        partial(nms, *(each.to(settings.device) for each in image), _THRESHOLD)
        for image in (chain(2048), references.candidates("spread", 2048)[:2])
    )
    work = "Tensor path, 2,048 boxes: a chain over random ones"
    with mock.patch.object(inputs, "runs_compiled", return_value=False):
        return _as_multiple(compare(settings, work, chained, {"random": spread}, check=None), 5)


def _in_turn(settings: Settings, classes: int) -> Iterator[Row]:
    if torchvision := optional("torchvision.ops"):
        boxes, scores, labels = references.candidates("clustered", 350, classes)
        ours, theirs = medians_in_turn(
            replace(settings, device="cpu"),
            partial(nms, boxes, scores, _THRESHOLD, labels),
            partial(torchvision.batched_nms, boxes, scores, labels, _THRESHOLD),
        )
        work = f"Called in turn: DIoU-NMS, 350 clustered boxes, classes: {classes}"
        yield Row(work, ours, "torchvision", theirs, goal=3)


def _further_formulas(settings: Settings) -> Iterator[Row]:
    boxes, scores, _ = references.candidates("spread", 5000)
    nms(boxes, scores, _THRESHOLD)

    @formula
    def edge(pair, gamma=0.5):
        widths = (pair.pred.w - pair.target.w) / pair.enclosing.w
        return 1 - pair.iou + pair.distance + gamma * widths**2

    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        start = settings.clock()
        nms(boxes, scores, _THRESHOLD, kind=edge)
        yield Row("The first NMS by a further formula", settings.clock() - start, goal=3)

    if torchvision := optional("torchvision.ops"):
        peers = {"torchvision, plain": partial(torchvision.nms, boxes, scores, _THRESHOLD)}
        for kind in ("edge", "siou", "nwd"):
            ours = partial(nms, boxes, scores, _THRESHOLD, kind=kind)
            yield compare(
                settings, f"`{kind}`, 5,000 spread boxes", ours, peers, check=None, goal=2
            )


def run(settings: Settings) -> Iterator[Row]:
    yield from _further_formulas(replace(settings, device="cpu"))
    for classes in (3, 20):
        yield from _in_turn(settings, classes)
    yield _chain(settings)
    for name in SCENES:
        yield _tenfold(settings, name)
