"""Comparing detectors and finding their errors at COCO val2017's size, against hotcoco.

hotcoco's time for 1,000 draws is its time for none plus the scaled cost of a few. Its matching,
which both of its functions need first, is not counted; ours is counted in the comparison.
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.evaluation import make_scene, write_coco
from benchmarks.harness import Row, Settings
from mmdet_diou.annotations import Annotations, Detections, write_coco_results
from mmdet_diou.evaluation import compare, evaluate

_DRAWS, _TIMED_DRAWS = 1000, 8
# The command, then its peak resident memory in KiB. getrusage would count the parent's too.
_WITH_PEAK = """
from mmdet_diou.cli.app import app
app(standalone_mode=False)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def _another_run(found: Detections, seed: int) -> Detections:
    rng = np.random.default_rng(seed)
    boxes = found.boxes + rng.normal(0, 0.5, found.boxes.shape)
    scores = found.scores * rng.uniform(0.9, 1, len(found))
    return replace(found, boxes=boxes.round(2), scores=scores.round(5))


def _seconds(settings: Settings, call: Any) -> float:
    return harness.compare(settings, "", call, {}, check=None, rounds=2).ours


def _peer_rows(
    settings: Settings, truth: Annotations, runs: list[Detections], files: list[Path]
) -> list[Row]:
    def ours() -> dict:
        return compare(truth, dict(zip("ab", runs, strict=True))).to_json()

    two = Row("Two detectors at val2017's size, with their errors", _seconds(settings, ours))
    pair = harness.compare(
        replace(settings, seconds=1.0),
        "",
        partial(evaluate, truth, runs[0], errors=True),
        {"without": partial(evaluate, truth, runs[0])},
        check=None,
    )
    tide = Row("TIDE's errors at 0.5 and 0.75, beyond the matching", pair.ours - pair.theirs)
    hotcoco = harness.optional("hotcoco")
    if hotcoco is None:
        return [two, tide]

    objects = hotcoco.COCO(str(files[0]))
    a, b = (hotcoco.COCOeval(objects, objects.loadRes(str(path)), "bbox") for path in files[1:3])
    a.evaluate(), b.evaluate()
    gap = hotcoco.compare(a, b, n_bootstrap=0)["deltas"]["AP"]
    np.testing.assert_allclose(ours()["comparisons"][0]["mean"], gap, atol=1e-6)
    none, few = (
        _seconds(settings, partial(hotcoco.compare, a, b, n_bootstrap=draws))
        for draws in (0, _TIMED_DRAWS)
    )
    scaled = none + (few - none) * _DRAWS / _TIMED_DRAWS
    errors = evaluate(truth, runs[0], errors=True).errors["0.50"]
    for kind, cost in a.tide_errors(pos_thr=0.5)["delta_ap"].items():
        np.testing.assert_allclose(errors.get(kind.lower(), cost), cost, atol=5e-3, err_msg=kind)
    theirs = _seconds(settings, lambda: [a.tide_errors(pos_thr=t) for t in (0.5, 0.75)])
    note = f"{_DRAWS:,} draws, scaled from {_TIMED_DRAWS}"
    return [
        replace(two, peer="hotcoco", theirs=scaled, goal=50, note=note),
        replace(tide, peer="hotcoco", theirs=theirs, goal=2),
    ]


def run(settings: Settings) -> Iterator[Row]:
    truth, found = make_scene(5000, 80, 7.3, 100)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = [*write_coco(folder, truth, found), *(folder / f"{n}.json" for n in range(1, 15))]
        for seed, path in enumerate(files[2:], 1):
            write_coco_results(path, _another_run(found, seed), truth)
        with contextlib.redirect_stdout(io.StringIO()):
            rows = _peer_rows(settings, truth, [found, _another_run(found, 1)], files)
        yield from rows

        words = [f"row{n}=" + ",".join(map(str, files[1 + n :: 5])) for n in range(5)]
        start = time.perf_counter()
        command = [sys.executable, "-c", _WITH_PEAK, "compare", "--gt", files[0], *words]
        done = subprocess.run(command, check=True, capture_output=True, text=True)
        work = "Five rows of three such runs, by `mmdet-diou compare`"
        yield Row(work, time.perf_counter() - start, goal=60)
        yield Row("Its peak memory", int(done.stdout.split()[-1]) * 1024 / 1e9, goal=4, unit="GB")
