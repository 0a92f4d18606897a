"""Scoring at the size of VOC2007 test and COCO val2017, against mmdet's ``eval_map`` and hotcoco.

The scenes are generated. Where VOC2007's annotations and a detector's output on them lie at
``../shared/data/voc2007_test``, those are used for VOC.
"""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.commands import wall_seconds
from benchmarks.harness import Row, Settings, compare, optional
from mmdet_diou.annotations import (
    Annotations,
    Detections,
    open_dataset,
    read_detections,
    write_coco_results,
    write_voc_results,
)
from mmdet_diou.annotations.forms import VOC_ORIGIN, box_areas
from mmdet_diou.evaluation import evaluate, evaluate_files
from mmdet_diou.evaluation.protocols import THRESHOLDS

_REAL_VOC = Path(__file__).resolve().parents[2] / "shared/data/voc2007_test"
_COCO_FIGURES = (
    "AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl",
)  # fmt: skip
_HOTCOCO_SCRIPT = """
import sys, hotcoco
truth = hotcoco.COCO(sys.argv[1])
scoring = hotcoco.COCOeval(truth, truth.loadRes(sys.argv[2]), "bbox")
scoring.evaluate(); scoring.accumulate(); scoring.summarize()
"""


def make_scene(
    images: int, classes: int, objects_each: float, detections_each: int
) -> tuple[Annotations, Detections]:
    """One class has 30% of the objects, as "person" does. Half the detections are near one."""
    rng = np.random.default_rng(0)
    shares = np.r_[0.3, np.full(classes - 1, 0.7 / (classes - 1))] if classes > 1 else [1.0]

    def random_boxes(count: int) -> np.ndarray:
        sides = np.exp(
            rng.uniform(np.log(8), np.log(300), (count, 1)) + rng.normal(0, 0.3, (count, 2))
        )
        corner = rng.uniform(0, 340, (count, 2))
        return np.hstack([corner, corner + sides]).round(2)

    counts = rng.poisson(objects_each - 1, images) + 1
    boxes = random_boxes(counts.sum())
    truth = Annotations(
        format="coco",
        classes=tuple(f"class{label}" for label in range(classes)),
        category_ids=tuple(range(1, classes + 1)),
        image_ids=tuple((rng.permutation(images) + 1).tolist()),
        image_paths=(None,) * images,
        image_sizes=np.full((images, 2), 640),
        boxes=boxes,
        image_indices=np.repeat(np.arange(images), counts),
        labels=rng.choice(classes, len(boxes), p=shares),
        ignored=rng.random(len(boxes)) < 0.012,
        areas=0.6 * box_areas(boxes),
    )
    owners = np.repeat(np.arange(images), detections_each)
    aims = (np.cumsum(counts) - counts)[owners] + rng.integers(0, counts[owners])
    spread = rng.uniform(0.02, 0.3, len(owners))
    sides = np.tile(boxes[aims, 2:] - boxes[aims, :2], 2)
    near = boxes[aims] + rng.normal(size=(len(owners), 4)) * spread[:, None] * sides
    near = np.sort(near.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    is_near = rng.random(len(owners)) < 0.5
    detections = Detections(
        boxes=np.where(is_near[:, None], near, random_boxes(len(owners))),
        scores=(rng.random(len(owners)) * np.where(is_near, 1 - 3 * spread, 0.3)).round(5),
        image_indices=owners,
        labels=np.where(is_near, truth.labels[aims], rng.choice(classes, len(owners), p=shares)),
    )
    return truth, detections


def write_coco(folder: Path, truth: Annotations, detections: Detections) -> tuple[Path, Path]:
    sides = truth.boxes[:, 2:] - truth.boxes[:, :2]
    columns = (truth.image_indices, truth.labels, np.hstack([truth.boxes[:, :2], sides]))
    rows = zip(*(c.tolist() for c in (*columns, truth.areas, truth.ignored)), strict=True)
    content = {
        "images": [{"id": id_, "width": 640, "height": 640} for id_ in truth.image_ids],
        "categories": [{"id": n, "name": name} for n, name in enumerate(truth.classes, 1)],
        "annotations": [
            dict(id=n, image_id=truth.image_ids[image], category_id=label + 1, bbox=box)
            | dict(area=area, iscrowd=int(crowd))
            for n, (image, label, box, area, crowd) in enumerate(rows, 1)
        ],
    }
    (folder / "instances_val.json").write_text(json.dumps(content))
    write_coco_results(folder / "results.json", detections, truth, named=False)
    return folder / "instances_val.json", folder / "results.json"


def _write_voc(folder: Path, truth: Annotations, detections: Detections) -> None:
    objects: list[list[str]] = [[] for _ in truth.image_ids]
    for image, label, box in zip(truth.image_indices, truth.labels, truth.boxes, strict=True):
        tags = zip(("xmin", "ymin", "xmax", "ymax"), box + VOC_ORIGIN, strict=True)
        corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
        name = truth.classes[label]
        objects[image].append(f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>")
    (folder / "Annotations").mkdir()
    for id_, own in zip(truth.image_ids, objects, strict=True):
        (folder / f"Annotations/{id_}.xml").write_text(f"<annotation>{''.join(own)}</annotation>")
    write_voc_results(folder / "detections", detections, replace(truth, format="voc"))


def _eval_map_inputs(truth: Annotations, found: Detections) -> tuple[list, list]:
    table = np.column_stack([found.boxes, found.scores]).astype(np.float32)
    results, annotations = [], []
    for image in range(len(truth.image_ids)):
        rows = np.flatnonzero(found.image_indices == image)
        results.append([table[rows[found.labels[rows] == n]] for n in range(len(truth.classes))])
        annotation = {}
        for suffix, wanted in (("", ~truth.ignored), ("_ignore", truth.ignored)):
            own = wanted & (truth.image_indices == image)
            annotation[f"bboxes{suffix}"] = truth.boxes[own].astype(np.float32)
            annotation[f"labels{suffix}"] = truth.labels[own]
        annotations.append(annotation)
    return results, annotations


def _voc_rows(settings: Settings, folder: Path) -> Iterator[Row]:
    from mmdet.evaluation import eval_map

    if _REAL_VOC.is_dir():
        folder, name = _REAL_VOC, "VOC2007 test"
    else:
        name = "generated at VOC2007 test's size"
        _write_voc(folder, *make_scene(4952, 20, 3, 18))
    dataset = open_dataset(folder)
    truth = dataset.load(dataset.labelled_split or dataset.whole_split)
    found = read_detections(folder / "detections", truth)
    inputs = _eval_map_inputs(truth, found)
    options = dict(logger="silent", eval_mode="11points", use_legacy_coordinate=True)

    def with_children() -> float:
        """eval_map works in a pool of processes, and the command is a process of its own."""
        if settings.clock is time.perf_counter:
            return settings.clock()
        return time.process_time() + os.times().children_user + os.times().children_system

    def check(ours: float, theirs: float) -> None:
        assert abs(ours - theirs) < 2e-3  # eval_map ranks tied scores in no fixed order

    scoring = compare(
        replace(settings, clock=with_children),
        f"VOC, ten thresholds, {name}",
        lambda: evaluate(truth, found).to_json()["AP"],
        {
            "eval_map": lambda: np.mean(
                [eval_map(*inputs, iou_thr=t, **options)[0] for t in THRESHOLDS]
            )
        },
        check=check,
        goal=50,
        rounds=1,
    )
    yield scoring
    words = ["eval", "--gt", folder, "--detections", folder / "detections", "--json"]
    command = [sys.executable, "-m", "mmdet_diou", *words]
    run_command = partial(subprocess.run, command, check=True, capture_output=True)
    whole = compare(replace(settings, clock=with_children), "", run_command, {}, check=None)
    work = "The same by `mmdet-diou eval`, with start-up and parsing"
    yield Row(work, whole.ours, "eval_map, scoring only", scoring.theirs, goal=15)


def _hotcoco_figures(hotcoco: Any, truth: Any, found: Any) -> list[float]:
    evaluator = hotcoco.COCOeval(truth, found, "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return list(evaluator.stats)


def _same_figures(ours: dict, theirs: list[float]) -> None:
    figures = [-1 if ours[key] is None else ours[key] for key in _COCO_FIGURES]
    np.testing.assert_allclose(figures, theirs, atol=1e-6)


def _coco_rows(settings: Settings, folder: Path, name: str, *size: Any) -> Iterator[Row]:
    truth, found = make_scene(*size)
    paths = write_coco(folder, truth, found)
    scoring, whole = {}, {}
    if hotcoco := optional("hotcoco"):

        def load() -> tuple[Any, Any]:
            loaded = hotcoco.COCO(str(paths[0]))
            return loaded, loaded.loadRes(str(paths[1]))

        scoring["hotcoco"] = partial(_hotcoco_figures, hotcoco, *load())
        whole["hotcoco"] = lambda: _hotcoco_figures(hotcoco, *load())
    timed = partial(compare, settings, check=_same_figures, rounds=5)
    with contextlib.redirect_stdout(io.StringIO()):
        rows = [
            timed(f"COCO, {name}", lambda: evaluate(truth, found).to_json(), scoring, goal=2),
            timed("From the files", lambda: evaluate_files(*paths).to_json(), whole, goal=1.5),
        ]
    yield from rows
    if hotcoco:
        command = ("-m", "mmdet_diou", "eval", "--gt", paths[0], "--detections", paths[1], "--json")
        ours, theirs = (
            min(wall_seconds(*arguments) for _ in range(2))
            for arguments in (command, ("-c", _HOTCOCO_SCRIPT, *paths))
        )
        yield Row("As a new process, with TIDE on our side", ours, "hotcoco", theirs)


def _cost_rows(settings: Settings) -> Iterator[Row]:
    scene = make_scene(5000, 80, 7.3, 100)
    patient = replace(settings, seconds=1.0)
    by_giou, by_iou = partial(evaluate, *scene, overlap="giou"), partial(evaluate, *scene)
    pair = compare(patient, "", by_giou, {"IoU": by_iou}, check=None)
    yield Row("COCO by GIoU, against IoU", pair.ours / pair.theirs, goal=1.2, unit="times as long")

    large = make_scene(50_000, 80, 7.3, 100)
    tenfold = compare(settings, "", partial(evaluate, *large), {}, check=None).ours
    yield Row("COCO at ten times the size", tenfold / pair.theirs, goal=15, unit="times as long")
    tracemalloc.start()
    evaluate(*large)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    inputs = sum(v.nbytes for form in large for v in vars(form).values() if hasattr(v, "nbytes"))
    yield Row("Its peak memory, inputs included", (peak + inputs) / 1e9, goal=4, unit="GB")


def run(settings: Settings) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from _voc_rows(settings, folder)
        yield from _coco_rows(settings, folder, "val2017's size", 5000, 80, 7.3, 100)
        yield from _coco_rows(settings, folder, "100 images", 100, 80, 7.3, 100)
        yield from _coco_rows(settings, folder, "one class, 150 objects an image", 500, 1, 150, 100)
    yield from _cost_rows(settings)
