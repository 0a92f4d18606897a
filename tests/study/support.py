"""Studies for tests: tiny real ones, and ones whose detections are made up instead of trained."""

import json
import subprocess
import sys

import numpy as np

from mmdet_diou.annotations.forms import Detections
from mmdet_diou.config.binding import reported_truth
from mmdet_diou.datasets.shapes import generate
from mmdet_diou.evaluation import evaluate
from mmdet_diou.study.conduct import conduct
from mmdet_diou.study.design import Request, design_study
from mmdet_diou.study.job import execute
from mmdet_diou.study.results import collect

# A run of these takes about a second.
TINY = {
    "train_cfg.max_epochs": 2,
    "fit_to_data.input_pixels": 64 * 64,
    "model.test_cfg.final_score_thr": 1e-9,
    "model.test_cfg.nms_pre": 50,
}

# The second loss overflows.
DIVERGING = ("--losses=ciou,iou", "--weights=iou=1e39", "--seeds=1")


def tiny_data(folder, train=16):
    return generate(folder, train=train, test=4)


class Log:
    """An observer that keeps what it is told."""

    def __init__(self):
        self.steps, self.endings = [], []

    def queued(self, runs):
        pass

    def progressed(self, run, done_steps, total_steps):
        self.steps.append((run, done_steps, total_steps))

    def ended(self, run, failure):
        self.endings.append((run, failure))


class InProcess:
    """Trains for real, without the seconds that a worker takes to start."""

    processes = 1

    def __call__(self, jobs, observer):
        for job in jobs:
            observer.ended(job.run, execute(job))


class Pretend:
    """Writes the truth, moved by ``error(run)`` pixels or so, as each run's detections."""

    processes = 1

    def __init__(self, error=lambda run: 1.0, failure=lambda run: None):
        self.jobs, self._error, self._failure = [], error, failure

    def __call__(self, jobs, observer):
        self.jobs += jobs
        for job in jobs:
            if not (failure := self._failure(job.run)):
                self._write(job)
            observer.ended(job.run, failure)

    def _write(self, job):
        truth = reported_truth(job.cfg)
        rng = np.random.default_rng(job.run.seed)
        boxes = truth.boxes + self._error(job.run) * rng.normal(size=truth.boxes.shape)
        found = Detections(
            boxes, rng.uniform(0.5, 1, len(boxes)), truth.image_indices, truth.labels
        )
        scores = {kind: evaluate(truth, found, overlap=kind).to_json() for kind in ("iou", "giou")}
        record = {"scores": scores, "versions": {"torch": "0"}, "device": "none"}
        for nms in job.variants:
            job.folder.write_result(job.run, nms, found, record)


def run_study(launcher, study="yolov3_mini", **request):
    """The content of results.json, after the study has run."""
    design = design_study(Request(study, **request))
    conduct(design, launcher, Log())
    return collect(design.folder, design.folder.read_plan())


def ablate_command(data, work_dir, *more, **options):
    pairs = [f"{key}={value}" for key, value in (TINY | options).items()]
    places = ["--data", str(data), "--work-dir", str(work_dir), "--threads", "1"]
    return [sys.executable, "-m", "mmdet_diou", "ablate", "yolov3_mini", *places, *more,
            "--cfg-options", *pairs]  # fmt: skip


def ablate(*arguments, **options):
    return subprocess.run(ablate_command(*arguments, **options), capture_output=True, text=True)


def everything_found(work_dir):
    """Every detection and loss value of a study, which say more than scores that may be 0."""
    found = {}
    for path in work_dir.glob("runs/*/nms/*.npz"):
        with np.load(path) as saved:
            found[path.relative_to(work_dir)] = {key: saved[key].tolist() for key in saved}
    for path in work_dir.glob("runs/*/history.json"):
        found[path.relative_to(work_dir)] = json.loads(path.read_bytes())
    return found
