"""Studies for tests: tiny real ones, and ones whose detections are made up instead of trained."""

import json
import subprocess
import sys

import numpy as np

from mmdet_diou.annotations import open_dataset
from mmdet_diou.annotations.forms import Detections
from mmdet_diou.datasets.shapes import generate
from mmdet_diou.engine.held_out import scored_truth
from mmdet_diou.study.conduct import conduct
from mmdet_diou.study.job import Observer, execute, store
from mmdet_diou.study.planner import Planner
from mmdet_diou.study.spec import read_spec

# A run of these takes about a second.
TINY = {
    "train_cfg.max_epochs": 2,
    "fit_to_data.input_pixels": 64 * 64,
    "model.test_cfg.final_score_thr": 1e-9,
    "model.test_cfg.nms_pre": 50,
}

# The second loss overflows.
DIVERGING = ("--losses=ciou,iou", "--weights=iou=1e39", "--seeds=1")


def tiny_data(folder, train=16, test=4):
    return generate(folder, train=train, test=test)


def coco_file(data, split, folder):
    """One split of ``tiny_data``, with each box as its own mask."""
    truth, objects = open_dataset(data).load(split), []
    columns = (truth.image_indices, truth.labels, truth.boxes, truth.areas)
    for image, label, (x1, y1, x2, y2), area in zip(*(c.tolist() for c in columns), strict=True):
        shape = dict(
            bbox=[x1, y1, x2 - x1, y2 - y1], segmentation=[[x1, y1, x2, y1, x2, y2, x1, y2]]
        )
        objects.append(
            dict(
                shape, id=len(objects) + 1, image_id=image, category_id=label, area=area, iscrowd=0
            )
        )
    content = dict(
        info={},
        images=[
            dict(id=i, file_name=path.name, width=128, height=96)
            for i, path in enumerate(truth.image_paths)
        ],
        categories=[dict(id=i, name=name) for i, name in enumerate(truth.classes)],
        annotations=objects,
    )
    (folder / f"{split}.json").write_text(json.dumps(content))
    return str(folder / f"{split}.json")


class InProcess:
    """Trains for real, without the seconds that a worker takes to start."""

    processes = 1

    def cores(self, device):
        return 1

    def __call__(self, jobs, observer):
        for job in jobs:
            observer.ended(job, execute(job))


class Pretend(InProcess):
    """Writes the truth, moved by ``error(run)`` pixels or so, as each run's detections.

    ``blur(inference)`` is a factor on that.
    """

    def __init__(self, error=lambda run: 1.0, failure=lambda run: None, blur=lambda inference: 1):
        self.jobs, self._error, self._failure, self._blur = [], error, failure, blur

    def __call__(self, jobs, observer):
        self.jobs += jobs
        truths = {job.run.tuning: job for job in jobs}
        truths = {tuning: scored_truth(job.cfg) for tuning, job in truths.items()}
        for job in jobs:
            if not (failure := self._failure(job.run)):
                self._write(job, truths[job.run.tuning])
            observer.ended(job, failure)

    def _write(self, job, truth):
        rng = np.random.default_rng(job.run.seed)
        offsets = self._error(job.run) * rng.normal(size=truth.boxes.shape)
        scores, record = rng.uniform(0.5, 1, len(offsets)), {"versions": {}, "device": "none"}
        for inference in job.missing():
            boxes = truth.boxes + self._blur(inference) * offsets
            found = Detections(boxes, scores, truth.image_indices, truth.labels)
            store(job, inference, found, record, truth if job.run.tuning else None)


def planner_of(study="yolov3_mini", processes=1, cores=1, **asked):
    return Planner(read_spec(study, **asked), processes, cores)


def conducted(launcher, study="yolov3_mini", **asked):
    """As ``ablate``, without the time that its report takes."""
    return conduct(planner_of(study, **asked), launcher, Observer())


def run_study(launcher, study="yolov3_mini", **asked):
    """The content of results.json, after the study has run."""
    return conducted(launcher, study, **asked).results


def launched(run, /, **asked):
    """The loss and the seed of each run that ``run`` has to do."""
    run(launcher := Pretend(), **asked)
    return [(job.run.training.loss, job.run.seed) for job in launcher.jobs]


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
