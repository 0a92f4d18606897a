"""`mmdet-diou report` on a study of five losses and three seeds at COCO val2017's size."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.comparison import _WITH_PEAK, _another_run
from benchmarks.evaluation import make_scene
from benchmarks.harness import Row, Settings
from mmdet_diou.study import plan
from mmdet_diou.study.folder import StudyFolder


def _write_study(folder: StudyFolder) -> None:
    truth, found = make_scene(5000, 80, 7.3, 100)
    names = tuple(f"{image_id}.jpg" for image_id in truth.image_ids)
    truth = replace(truth, image_names=names, sources=names)
    rows = [
        plan.Row(
            name=name,
            label=name,
            loss_label=name,
            training=plan.Training(name, {"loss_weight": 1.0}),
            inference=plan.Inference(plan.PLAIN_NMS, None),
            seeds=3,
        )
        for name in ("mse", "iou", "giou", "diou", "ciou")
    ]
    shared = dict(metrics=["iou", "giou"], scoring=plan.Scoring(), setup=plan.Setup(config=""))
    folder.write_plan(plan.Plan(name="coco", base="", data=None, threads=1, rows=rows, **shared))
    folder.write_truth(truth, "")
    for number, (run, (row,)) in enumerate(plan.by_run(rows)):
        record = {"versions": {}, "device": "none"}
        folder.write_result(run, row.inference, _another_run(found, number), record)


def run(settings: Settings) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        _write_study(StudyFolder(name))
        start = time.perf_counter()
        command = [sys.executable, "-c", _WITH_PEAK, "report", name]
        done = subprocess.run(command, check=True, capture_output=True, text=True)
        seconds = time.perf_counter() - start
    note = "the images are not on disk, so none is drawn"
    yield Row("The report of 15 runs at val2017's size", seconds, goal=60, note=note)
    yield Row("Its peak memory", int(done.stdout.split()[-1]) * 1024 / 1e9, goal=4, unit="GB")
