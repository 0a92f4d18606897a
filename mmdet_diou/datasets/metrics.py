"""The registered metrics: :mod:`mmdet_diou.evaluation` inside a Runner."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from mmengine import dist
from mmengine.evaluator import BaseMetric, Evaluator
from mmengine.logging import print_log

from mmdet_diou.annotations import Annotations, Detections, write_coco_results, write_voc_results
from mmdet_diou.annotations.forms import box_areas
from mmdet_diou.annotations.names import Reference, Unmatched, image_readings
from mmdet_diou.annotations.results.devkit import result_files
from mmdet_diou.datasets.source import Source, in_stock_order
from mmdet_diou.errors import UserError
from mmdet_diou.evaluation import check_options, evaluate
from mmdet_diou.output import OutputFolder, output_file
from mmdet_diou.registry import METRICS

HEADLINE_SCORES = ("AP", "AP50", "AP75")
_FAR_OUTSIDE = 1e9  # pixels


class _Scored(NamedTuple):
    """One image, as it passed through the test loop."""

    image_id: int | str
    path: str | None
    found: Detections
    # Where there is no other truth. The scores are 1 for an object that is to be ignored.
    objects: Detections | None


def from_instances(instances: Any, image_index: int = 0) -> Detections:
    """One image's ``InstanceData``, or its dict. Objects, which have no score, get 0."""
    boxes = getattr(instances["bboxes"], "tensor", instances["bboxes"])
    scores = instances["scores"] if "scores" in instances else torch.zeros(len(boxes))
    # Early in a run, sound weights can overflow a box's size. That is a false positive like any
    # other; divergence shows in the loss, the weights and the scores.
    boxes = boxes.cpu().double().nan_to_num()
    return Detections(
        boxes=boxes.clamp(-_FAR_OUTSIDE, _FAR_OUTSIDE).numpy().reshape(-1, 4),
        scores=scores.cpu().double().numpy(),
        image_indices=np.full(len(boxes), image_index, np.int64),
        labels=instances["labels"].cpu().long().numpy(),
    )


def in_image_order(by_image: Mapping[Any, Detections], image_ids: Iterable[Any]) -> Detections:
    """The detections of each image, with its place among ``image_ids`` as their image index."""
    parts = [by_image.get(image_id, Detections.empty()) for image_id in image_ids]
    indices = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    return replace(Detections.merge(parts), image_indices=indices)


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
            "cap_option": "the evaluator's max_detections in the config",
        }
        # A mistyped option is to stop the run now, not after its first epochs.
        check_options(self._options["protocol"], overlap, max_detections)
        # The paths of images that the weights have seen, and that no score may therefore rest on.
        self.left_out: set[str] = set()
        # The last evaluation's, on rank 0.
        self.truth: Annotations | None = None
        self.detections: Detections | None = None
        self.scores: dict[str, Any] = {}
        self._whole_truth: Annotations | None = None

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        is_packed = not self._ann_file and "source" not in self.dataset_meta
        for sample in data_samples:
            found = from_instances(sample["pred_instances"])
            objects = _packed_objects(sample) if is_packed else None
            self.results.append(_Scored(sample["img_id"], sample.get("img_path"), found, objects))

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

    def compute_metrics(self, results: list[_Scored]) -> dict[str, float]:
        if self._whole_truth is None:
            self._whole_truth = self._load_truth(results)
        images = self._image_indices(results, self._whole_truth)
        if len(set(images)) < len(images):
            raise UserError("Two of the test images have one img_id: score their sets apart.")
        found = {
            image: result.found
            for image, result in zip(images, results, strict=True)
            if self._format_only or result.path not in self.left_out
        }
        # Only the images that were given: a data set's `indices` may have chosen a part.
        given = np.isin(np.arange(len(self._whole_truth.image_ids)), list(found))
        self.truth = self._whole_truth.select_images(given)
        self.detections = in_image_order(found, sorted(found))
        if self._outfile_prefix:
            self._export(self._outfile_prefix, self.detections, self.truth)
        if self._format_only:
            return {}
        self.scores = evaluate(self.truth, self.detections, **self._options).to_json()
        for note in self.scores["notes"]:
            print_log(note, "current")
        return {name: self.scores[name] for name in HEADLINE_SCORES}

    def _image_indices(self, results: list[_Scored], truth: Annotations) -> list[int]:
        if not self._ann_file:  # the data set and the metric have one source, and so one numbering
            places = {image_id: index for index, image_id in enumerate(truth.image_ids)}
            if strays := [r.image_id for r in results if r.image_id not in places]:
                raise UserError(f"The metric's annotations have no image {strays[0]!r}.")
            return [places[result.image_id] for result in results]
        try:
            references = [Reference(result.image_id, result.path) for result in results]
            return image_readings(references, truth)[0].tolist()
        except Unmatched as error:
            raise UserError(
                f"The metric's {self._ann_file} is not the data set's: {error}"
            ) from None

    def _load_truth(self, results: list[_Scored]) -> Annotations:
        meta = self.dataset_meta
        classes = tuple(meta["classes"])
        if not self._ann_file and "source" in meta:
            return Source(**meta["source"]).load()
        if not self._ann_file:
            return self._packed_truth(results, classes)
        is_stock = "source" not in meta and not meta.get("labels_by_name")
        if is_stock and self.format == "coco":
            classes = tuple(
                dict.fromkeys((*in_stock_order(Path(self._ann_file), classes), *classes))
            )
        return Source(self._ann_file, classes=classes).load()

    def _packed_truth(self, results: list[_Scored], classes: tuple[str, ...]) -> Annotations:
        objects = {r.image_id: r.objects for r in results if r.objects is not None}
        flat = in_image_order(objects, objects)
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
            areas=box_areas(flat.boxes),
        )

    def _export(self, prefix: str, detections: Detections, truth: Annotations) -> None:
        guard: dict[str, Any] = {"option": "outfile_prefix"}
        if self.format == "voc":
            with OutputFolder(prefix, "detections", result_files(truth), wait=True, **guard):
                write_voc_results(prefix, detections, truth)
        else:
            with output_file(f"{prefix}.bbox.json", "detections", **guard) as path:
                write_coco_results(path, detections, truth, named=False)


def _packed_objects(sample: dict) -> Detections:
    if "bboxes" not in sample.get("gt_instances", {}):
        raise UserError(
            "The metric has no truth: give it ann_file, or add LoadAnnotations to its pipeline."
        )
    counted, ignored = (from_instances(sample[k]) for k in ("gt_instances", "ignored_instances"))
    return Detections.merge([counted, replace(ignored, scores=np.ones(len(ignored)))])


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
