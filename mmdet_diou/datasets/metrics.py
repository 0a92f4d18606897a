"""The registered metrics: :mod:`mmdet_diou.evaluation` inside a Runner."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from mmengine import dist
from mmengine.evaluator import BaseMetric, Evaluator
from mmengine.logging import print_log

from mmdet_diou.annotations import Annotations, Detections, write_coco_results, write_voc_results
from mmdet_diou.datasets.source import Source
from mmdet_diou.errors import UserError
from mmdet_diou.evaluation import check_options, evaluate
from mmdet_diou.registry import METRICS

HEADLINE_SCORES = ("AP", "AP50", "AP75")


def as_rows(instances: Any) -> np.ndarray:
    """An image's boxes as rows of ``x1, y1, x2, y2, label`` and, for predictions, ``score``."""
    boxes = getattr(instances["bboxes"], "tensor", instances["bboxes"])
    columns = [boxes, *(instances[key] for key in ("labels", "scores") if key in instances)]
    return torch.column_stack([column.cpu().double() for column in columns]).numpy()


def as_detections(rows_by_image: Mapping[Any, np.ndarray], image_ids: Iterable[Any]) -> Detections:
    per_image = [rows_by_image.get(image_id, np.empty((0, 6))) for image_id in image_ids]
    rows = np.concatenate(per_image)
    return Detections(
        boxes=np.ascontiguousarray(rows[:, :4]),
        scores=rows[:, 5].copy(),
        image_indices=np.repeat(np.arange(len(per_image)), [len(r) for r in per_image]),
        labels=rows[:, 4].astype(np.int64),
    )


class DetectionMetric(BaseMetric):
    """AP, AP50 and AP75 as ``mmdet-diou eval`` gives them, on one process or several.

    The truth is the split that our data set was loaded from. Beside another data set it is
    ``ann_file`` or, without one, the boxes that the test pipeline packs.

    Args:
        protocol, overlap, plus_one, max_detections: As for :func:`mmdet_diou.evaluation.evaluate`.
        outfile_prefix: Where to export the detections for this format's evaluation server.
        format_only: Export without scoring, for a split that has no labels.
    """

    format: Literal["voc", "coco"]
    default_protocol: str
    results: list

    def __init__(
        self,
        ann_file: str | None = None,
        protocol: str | None = None,
        overlap: str = "iou",
        plus_one: bool | None = None,
        max_detections: int = 100,
        outfile_prefix: str | None = None,
        format_only: bool = False,
        prefix: str | None = None,
    ) -> None:
        super().__init__(prefix=prefix or self.format)
        if format_only and not outfile_prefix:
            raise UserError("format_only=True exports detections: name outfile_prefix too.")
        self._ann_file, self._outfile_prefix = ann_file, outfile_prefix
        self._format_only = format_only
        self._options: dict[str, Any] = {
            "protocol": protocol or self.default_protocol,
            "overlap": overlap,
            "plus_one": plus_one,
            "max_detections": max_detections,
        }
        # A mistyped option is to stop the run now, not after its first epochs.
        check_options(self._options["protocol"], overlap, max_detections)
        # The last evaluation's, on rank 0.
        self.truth: Annotations | None = None
        self.detections: Detections | None = None
        self.scores: dict[str, Any] = {}

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            objects = None
            if not self._ann_file and "source" not in self.dataset_meta:
                objects = _packed_objects(sample)
            self.results.append((sample["img_id"], as_rows(sample["pred_instances"]), objects))

    def evaluate(self, size: int) -> dict[str, float]:
        # mmengine would gather through files in the working directory, and leave them there.
        gathered = [self.results]
        if dist.is_distributed():
            gathered = [[] for _ in range(dist.get_world_size())]
            torch.distributed.all_gather_object(gathered, self.results)
        self.results = []
        metrics: list[dict[str, float]] = [{}]
        if dist.is_main_process():
            # Ranks take images in turn, and the sampler repeats some to even them out.
            in_order = [result for turn in zip_longest(*gathered) for result in turn if result]
            metrics = [self.compute_metrics(in_order[:size])]
        if dist.is_distributed():
            torch.distributed.broadcast_object_list(metrics)
        return {f"{self.prefix}/{name}": value for name, value in metrics[0].items()}

    def compute_metrics(self, results: list) -> dict[str, float]:
        rows_by_image = {image_id: rows for image_id, rows, _ in results}
        if len(rows_by_image) < len(results):
            raise UserError("Two of the test images have one img_id: score their sets apart.")
        if self.truth is None:
            self.truth = self._load_truth(results)
        if strays := rows_by_image.keys() - set(self.truth.image_ids):
            raise UserError(f"The metric's annotations have no image {next(iter(strays))!r}.")
        self.detections = as_detections(rows_by_image, self.truth.image_ids)
        if self._outfile_prefix:
            self._export(self._outfile_prefix, self.detections, self.truth)
        if self._format_only:
            return {}
        self.scores = evaluate(self.truth, self.detections, **self._options).to_json()
        for note in self.scores["notes"]:
            print_log(note, "current")
        return {name: self.scores[name] for name in HEADLINE_SCORES}

    def _load_truth(self, results: list) -> Annotations:
        classes = tuple(self.dataset_meta["classes"])
        if self._ann_file:
            if "source" not in self.dataset_meta and self.format == "coco":
                # mmdet's CocoDataset numbers classes in the file's order, whatever the config's.
                in_file = Source(self._ann_file).open().classes
                classes = tuple(name for name in in_file if name in classes)
            return Source(self._ann_file, classes=classes).load()
        if "source" in self.dataset_meta:
            return Source(**self.dataset_meta["source"]).load()
        return self._packed_truth(results, classes)

    def _packed_truth(self, results: list, classes: tuple[str, ...]) -> Annotations:
        objects = {image_id: rows for image_id, _, rows in results}
        flat = as_detections(objects, objects)  # the last column is the ignore flag here
        return Annotations(
            format=self.format,
            classes=classes,
            category_ids=tuple(range(1, len(classes) + 1)),
            image_ids=tuple(objects),
            image_paths=(None,) * len(objects),
            image_sizes=np.zeros((len(objects), 2), np.int64),
            boxes=flat.boxes,
            image_indices=flat.image_indices,
            labels=flat.labels,
            ignored=flat.scores > 0,
            areas=np.prod(flat.boxes[:, 2:] - flat.boxes[:, :2], axis=1),
        )

    def _export(self, prefix: str, detections: Detections, truth: Annotations) -> None:
        if self.format == "voc":
            write_voc_results(Path(prefix), detections, truth)
        else:
            write_coco_results(Path(f"{prefix}.bbox.json"), detections, truth)


def _packed_objects(sample: dict) -> np.ndarray:
    if "bboxes" not in sample.get("gt_instances", {}):
        raise UserError(
            "The metric has no truth: give it ann_file, or add LoadAnnotations to its pipeline."
        )
    parts = (as_rows(sample[key]) for key in ("gt_instances", "ignored_instances"))
    return np.concatenate([np.insert(rows, 5, flag, axis=1) for flag, rows in enumerate(parts)])


@METRICS.register_module()
class VOCMetric(DetectionMetric):
    """Scores by ``voc07`` by default, and exports a folder of the devkit's per-class files."""

    format = "voc"
    default_protocol = "voc07"


@METRICS.register_module()
class CocoMetric(DetectionMetric):
    """Scores by ``coco`` by default, and exports ``<outfile_prefix>.bbox.json``."""

    format = "coco"
    default_protocol = "coco"


def own_metric(evaluator: Evaluator) -> DetectionMetric:
    return next(metric for metric in evaluator.metrics if isinstance(metric, DetectionMetric))
