"""Formulas against the same in plain torch, and the first four against release 0.1.0."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial

import torch

from benchmarks import released
from benchmarks.harness import Row, Settings, compare
from benchmarks.losses import random_pairs, step
from mmdet_diou import formulas
from mmdet_diou.ops import box_loss
from tests.formulas import references

_EDGE = """
from mmdet_diou.formulas import formula

@formula
def edge(pair, gamma=0.5):
    width = (pair.pred.w - pair.target.w) / pair.enclosing.w
    return 1 - pair.iou + pair.distance + gamma * width**2
"""
_FIRST_CALL = """
import sys, time, torch
from mmdet_diou.ops import box_loss
boxes, start = torch.rand(9, 4, requires_grad=True), time.process_time()
exec(sys.argv[1])
box_loss(boxes, torch.rand(9, 4), sys.argv[2], reduction="mean").backward()
print(time.process_time() - start)
"""
# Runs under either version, and prints the best CPU time of each piece of work.
_OLD_AND_NEW = """
import json, time, timeit, torch
from mmdet_diou.ops import box_loss, box_overlap, nms
from mmdet_diou.simulation import simulate
from tests.ops.references import KINDS, candidates, jittered, spread_boxes

torch.set_num_threads(1)
best = {}
def measure(work, call, number):
    call()
    best[work] = min(timeit.repeat(call, timer=time.process_time, number=number, repeat=5)) / number

def loss(pred, target, kind):
    pred.grad = None
    box_loss(pred, target, kind, reduction="mean").backward()

a, b, found = spread_boxes(1000, 0), spread_boxes(1000, 1), candidates("clustered", 5000, 20)
for kind in KINDS:
    for count, number in ((128, 200), (70_000, 10)):
        target = spread_boxes(count)
        pred = jittered(target).requires_grad_()
        measure(f"`{kind}` loss, {count:,} pairs", lambda: loss(pred, target, kind), number)
    measure(f"`{kind}` overlap, 1,000 × 1,000", lambda: box_overlap(a, b, kind), 10)
    measure(f"`{kind}` NMS, 5,000 boxes", lambda: nms(*found[:2], 0.5, found[2], kind), 20)
for gradient in ("true", "paper"):
    work = f"Simulation of 64 points, `{gradient}` gradients"
    measure(work, lambda: simulate(gradient, points=64, threads=1), 1)
print(json.dumps(best))
"""


def run(settings: Settings) -> Iterator[Row]:
    yield from against_plain_torch(settings)
    yield from compiling()
    yield from against_the_release()


def against_plain_torch(settings: Settings) -> Iterator[Row]:
    exec(_EDGE, {})
    later = [name for name in formulas.shipped() if name not in formulas.PAPERS]
    for name in ("edge", *later):
        ours = partial(box_loss, kind=name, reduction="mean")

        def plain(pred, target, name=name):
            return getattr(references, name)(references.Plain(pred, target)).mean()

        for count in (128, 2048, 70_000) if name == "edge" else (2048,):
            data = random_pairs(count, settings.device)
            yield compare(
                settings,
                f"`{name}`{', a formula of the user' * (name == 'edge')}, {count:,} pairs",
                partial(step, ours, *data),
                {"plain torch": partial(step, plain, *data)},
                check=partial(torch.testing.assert_close, atol=1e-5, rtol=1e-3),
                goal=8 if name == "edge" else 2,
            )


def compiling() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        for work, name, goal in (
            ("Tracing and compiling `edge`", "edge", 5),
            ("The same in a second process", "edge", 0.5),
            ("Tracing and compiling `siou`, the longest", "siou", 5),
        ):
            arguments = "-c", _FIRST_CALL, _EDGE, name
            seconds = released.run(released.CHECKOUT, *arguments, NUMBA_CACHE_DIR=cache)
            yield Row(work, float(seconds), goal=goal, note="CPU time")


def against_the_release(rounds: int = 2) -> Iterator[Row]:
    """The goal is to take at most 15% longer."""
    roots = (released.CHECKOUT, released.folder()) * rounds
    times = [json.loads(released.run(root, "-c", _OLD_AND_NEW)) for root in roots]
    for work in times[0]:
        ours, theirs = (min(each[work] for each in times[first::2]) for first in (0, 1))
        yield Row(work, ours, "release 0.1.0", theirs, goal=0.87, note="CPU time")
