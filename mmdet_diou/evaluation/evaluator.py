"""Average precision of detections against ground truth."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.formats import FORMATS
from mmdet_diou.annotations.forms import Annotations, Detections, box_areas
from mmdet_diou.annotations.names import id_order
from mmdet_diou.errors import UserError, suggest
from mmdet_diou.evaluation.matching import Matches, average_precision, interpolate, match_class
from mmdet_diou.evaluation.protocols import (
    CURVE_RECALLS,
    OVERLAPS,
    PROTOCOLS,
    THRESHOLDS,
)
from mmdet_diou.evaluation.scores import Scores
from mmdet_diou.evaluation.tide import error_costs

_STANDARD_CAPS = (1, 10, 100)
# With fewer, starting a thread and passing the interpreter's lock cost more than they save.
_DETECTIONS_FOR_A_THREAD = 150_000


def evaluate(
    truth: Annotations,
    detections: Detections,
    protocol: str | None = None,
    overlap: str = "iou",
    plus_one: bool | None = None,
    max_detections: int = 100,
    *,
    errors: bool = False,
    cap_option: str = "max_detections",
) -> Scores:
    """Score ``detections`` at the overlaps 0.50, 0.55, … 0.95.

    Args:
        protocol: ``voc07`` (11-point), ``voc12`` (area) or ``coco``. By default ``voc07`` for VOC
            truth and ``coco`` for any other.
        overlap: ``iou``, or ``giou`` to choose each object and to pass the threshold by GIoU.
        plus_one: Add a pixel to every width and height. By default the VOC protocols do.
        max_detections: The COCO protocol's cap for each image and class. VOC's have none.
        errors: Also find what each of TIDE's six types of error costs.
        cap_option: What the caller's user knows ``max_detections`` as, for the note on the cap.
    """
    evaluator = Evaluator(truth, protocol, overlap, plus_one, max_detections)
    scores, _ = evaluator.score(detections, errors)
    notes = (*scores.notes, *evaluator.notes(scores.detections_cut, cap_option))
    return replace(scores, notes=notes)


class Evaluator:
    """One truth and one way of scoring, made ready for any number of runs."""

    def __init__(
        self,
        truth: Annotations,
        protocol: str | None = None,
        overlap: str = "iou",
        plus_one: bool | None = None,
        max_detections: int = 100,
    ) -> None:
        self.protocol = FORMATS[truth.format].protocol if protocol is None else protocol
        check_options(self.protocol, overlap, max_detections)
        _check_indices("An object", truth.image_indices, truth.labels, truth)
        self.truth, self.overlap, self.rules = truth, overlap, PROTOCOLS[self.protocol]
        self.plus_one = self.rules.plus_one if plus_one is None else bool(plus_one)
        self._caps = [*(cap for cap in _STANDARD_CAPS if cap < max_detections), max_detections]
        self._size_ranges = np.array(list(self.rules.sizes.values()), np.float64)
        areas, (low, high) = truth.areas[:, None], self._size_ranges.T
        counted = (areas >= low) & (areas <= high) & ~truth.ignored[:, None]
        self.counted = counted[:, 0]  # (N,) the objects that are there to find
        class_count = len(truth.classes)
        self._totals = np.array(
            [np.bincount(truth.labels[own], minlength=class_count) for own in counted.T]
        ).T.copy()
        self.scored_labels: list[int] = np.flatnonzero(self._totals[:, 0]).tolist()
        self._true_rows = [
            own[truth.image_indices[own].argsort(kind="stable")]
            for own in _rows_by_class(truth.labels, class_count)
        ]
        boxes = np.asarray(truth.boxes, np.float64)
        self._objects = [
            (boxes[own], truth.image_indices[own], truth.ignored[own], counted[own])
            for own in self._true_rows
        ]

    @cached_property
    def image_ranks(self) -> NDArray:
        """Each image's place by ascending id, which is how pycocotools breaks ties."""
        ids = self.truth.image_ids
        keys: Sequence[Any] = ids if len(set(map(type, ids))) == 1 else list(map(id_order, ids))
        order = sorted(range(len(ids)), key=keys.__getitem__)
        return np.argsort(order).astype(np.min_scalar_type(len(ids)))

    def score(self, detections: Detections, errors: bool = False) -> tuple[Scores, Matches]:
        """The scores carry the notes of ``detections``; :meth:`notes` has the others."""
        truth, rules, totals = self.truth, self.rules, self._totals
        boxes, scores, images, labels = columns = _checked_columns(detections, truth)
        caps = self._caps if rules.is_coco else [len(scores)]
        limits = np.array([min(cap, len(scores)) for cap in caps])
        class_count, steps = len(truth.classes), len(THRESHOLDS)
        ap, recall = np.full((2, class_count, len(self._size_ranges), steps), np.nan)
        capped_recall = np.full((len(limits), class_count, steps), np.nan)
        precision = np.full((class_count, steps, len(CURVE_RECALLS)), np.nan)
        matches = Matches({}, np.zeros(len(truth.labels), np.int64), np.zeros(len(truth.labels)))
        found_rows = _rows_by_class(labels, class_count)
        image_ranks = self.image_ranks if rules.is_coco else None
        overlap_rules = (float(self.plus_one), self.overlap == "giou")

        def score_class(label: int) -> int:
            rows, own = found_rows[label], self._true_rows[label]
            if image_ranks is not None:
                rows = rows[image_ranks[images[rows]].argsort(kind="stable")]
            rows = rows[_best_first(scores[rows])]
            precisions, recall[label], capped_recall[:, label], cut, details = match_class(
                boxes.take(rows, axis=0),
                images[rows],
                self._objects[label],
                len(truth.image_ids),
                THRESHOLDS,
                self._size_ranges,
                limits,
                (*overlap_rules, rules.is_coco),
            )
            outcomes, matches.found_at[own], matches.fits[own] = details
            matches.ranked[label] = rows, outcomes
            ap[label], curves = average_precision(precisions, totals[label], rules.recalls)
            if rules.recalls is not CURVE_RECALLS:
                curves, _ = interpolate(precisions[:1], totals[label], CURVE_RECALLS)
            precision[label] = curves[0].T
            return cut

        largest_first = sorted(self.scored_labels, key=lambda label: -len(found_rows[label]))
        threads = min(os.cpu_count() or 1, len(scores) // _DETECTIONS_FOR_A_THREAD)
        with ThreadPoolExecutor(max(threads, 1)) as pool:
            detections_cut = sum((pool.map if threads > 1 else map)(score_class, largest_first))
        divisors = np.where(totals > 0, totals, np.nan)[..., None]
        recall /= divisors
        capped_recall /= divisors[:, 0]

        costs = None
        if errors and self.scored_labels:
            costs = error_costs(truth, self.counted, columns, matches, overlap_rules, rules.recalls)
        return Scores(
            protocol=self.protocol,
            overlap=self.overlap,
            plus_one=self.plus_one,
            split=truth.split,
            classes=truth.classes,
            ap=ap,
            recall=recall,
            capped_recall=dict(zip(caps, capped_recall, strict=True)) if rules.is_coco else {},
            precision=precision,
            detections_cut=detections_cut,
            notes=tuple(detections.notes),
            errors=costs,
        ), matches

    def notes(self, detections_cut: int, cap_option: str) -> list[str]:
        truth, notes = self.truth, []
        empty = [truth.classes[label] for label in np.flatnonzero(self._totals[:, 0] == 0)]
        if empty:
            names = ", ".join(map(repr, empty[:10])) + ", …" * (len(empty) > 10)
            notes.append(f"Classes with no object to find are left out of the mean: {names}.")
        flat = np.count_nonzero((box_areas(truth.boxes) <= 0) & ~truth.ignored)
        if flat and not self.plus_one:
            notes.append(f"Objects with no area, which count as missed as in pycocotools: {flat}.")
        if detections_cut:
            notes.append(
                f"COCO's cap of {self._caps[-1]} detections for each image and class cut "
                f"{detections_cut}. Raise it with {cap_option}."
            )
        return notes


def check_options(protocol: str | None, overlap: str, max_detections: int) -> None:
    """Lets a caller refuse a typo before the work that comes ahead of scoring."""
    if protocol is not None and protocol not in PROTOCOLS:
        raise UserError(f"Unknown protocol {protocol!r}. {suggest(str(protocol), PROTOCOLS)}")
    if overlap not in OVERLAPS:
        raise UserError(f"Unknown overlap {overlap!r}. Use {' or '.join(OVERLAPS)}.")
    if max_detections < 1:
        raise UserError(f"The cap on detections is {max_detections}. It must be at least 1.")


def _check_indices(owner: str, images: NDArray, labels: NDArray, truth: Annotations) -> None:
    """The kernel checks no index."""
    for what, indices, known in (
        ("image", images, truth.image_ids),
        ("class", labels, truth.classes),
    ):
        for index in (indices.min(), indices.max()) if len(indices) else ():
            if not 0 <= index < len(known):
                raise UserError(f"{owner} has {what} index {index}; the truth has {len(known)}.")


def _checked_columns(detections: Detections, truth: Annotations) -> tuple[NDArray, ...]:
    boxes = np.ascontiguousarray(detections.boxes, np.float64)
    scores = np.ascontiguousarray(detections.scores, np.float64)
    images = np.ascontiguousarray(detections.image_indices, np.int64)
    labels = np.ascontiguousarray(detections.labels, np.int64)
    if boxes.size == scores.size == images.size == labels.size == 0:
        return boxes.reshape(0, 4), scores.ravel(), images.ravel(), labels.ravel()
    shapes = [column.shape for column in (boxes, scores, images, labels)]
    if shapes != [(scores.size, 4), *[(scores.size,)] * 3]:
        raise UserError(f"Detections need the shapes (D, 4), (D,), (D,) and (D,), not {shapes}.")
    _check_indices("A detection", images, labels, truth)
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        row = np.argmin(np.isfinite(boxes).all(axis=1) & np.isfinite(scores))
        raise UserError(
            f"A detection in image {truth.image_ids[images[row]]!r} has a NaN or infinite "
            "coordinate or score. Check the detector for divergence."
        )
    return boxes, scores, images, labels


def _rows_by_class(labels: NDArray, class_count: int) -> list[NDArray]:
    # numpy sorts 8- and 16-bit integers by radix, in linear time.
    rows = labels.astype(np.min_scalar_type(class_count)).argsort(kind="stable")
    ends = np.cumsum(np.bincount(labels, minlength=class_count)).tolist()
    return [rows[start:end] for start, end in pairwise([0, *ends])]


def _best_first(scores: NDArray[np.float64]) -> NDArray[np.intp]:
    """A stable descending order, from numpy's unstable sorts, which are several times as fast."""
    order = (-scores).argsort()
    ranked = scores[order]
    falls = ranked[1:] != ranked[:-1]
    if not falls.all():
        order[1:] |= falls.cumsum() << 32
        order.sort()
        order &= (1 << 32) - 1
    return order
