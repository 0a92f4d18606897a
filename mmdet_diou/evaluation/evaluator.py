"""Average precision of detections against ground truth."""

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.coco_json import id_order
from mmdet_diou.annotations.forms import Annotations, Detections, box_areas
from mmdet_diou.errors import UserError, suggest
from mmdet_diou.evaluation.matching import match_class
from mmdet_diou.evaluation.protocols import (
    CURVE_RECALLS,
    DEFAULT_PROTOCOLS,
    OVERLAPS,
    PROTOCOLS,
    THRESHOLDS,
)
from mmdet_diou.evaluation.scores import Scores

_STANDARD_CAPS = (1, 10, 100)


def evaluate(
    truth: Annotations,
    detections: Detections,
    protocol: str | None = None,
    overlap: str = "iou",
    plus_one: bool | None = None,
    max_detections: int = 100,
) -> Scores:
    """Score ``detections`` at the overlaps 0.50, 0.55, … 0.95.

    Args:
        protocol: ``voc07`` (11-point), ``voc12`` (area) or ``coco``. By default ``voc07`` for VOC
            truth and ``coco`` for COCO truth.
        overlap: ``iou``, or ``giou`` to choose each object and to pass the threshold by GIoU.
        plus_one: Add a pixel to every width and height. By default the VOC protocols do.
        max_detections: The COCO protocol's cap for each image and class. VOC's have none.
    """
    protocol = DEFAULT_PROTOCOLS[truth.format] if protocol is None else protocol
    check_options(protocol, overlap, max_detections)
    rules = PROTOCOLS[protocol]
    plus_one = rules.plus_one if plus_one is None else bool(plus_one)
    boxes, scores, images, labels = _checked_columns(detections, truth)
    caps = [*(cap for cap in _STANDARD_CAPS if cap < max_detections), max_detections]
    limits = np.array([min(cap, len(scores)) for cap in caps] if rules.is_coco else [len(scores)])
    size_ranges = np.array(list(rules.sizes.values()), np.float64)
    true_boxes = np.asarray(truth.boxes, np.float64)
    counted = (
        (truth.areas >= size_ranges[:, :1]) & (truth.areas <= size_ranges[:, 1:]) & ~truth.ignored
    )

    class_count = len(truth.classes)
    ap, recall = np.full((2, class_count, len(size_ranges), len(THRESHOLDS)), np.nan)
    capped_recall = np.full((len(limits), class_count, len(THRESHOLDS)), np.nan)
    precision = np.full((class_count, len(THRESHOLDS), len(CURVE_RECALLS)), np.nan)
    per_image = np.zeros((len(truth.image_ids), 3), np.int64)
    tie_order = _image_ranks(truth)[images] if rules.is_coco else None
    found_rows = _rows_by_class(labels, class_count, tie_order)
    true_rows = _rows_by_class(truth.labels, class_count, truth.image_indices)
    detections_cut = 0
    for label, (rows, own) in enumerate(zip(found_rows, true_rows, strict=True)):
        own_counted = np.ascontiguousarray(counted[:, own])
        totals = own_counted.sum(axis=1)
        if not totals.any():
            continue
        precisions, hits, hits_under_cap, cut = match_class(
            rows[_best_first(scores[rows])],
            boxes,
            images,
            (true_boxes[own], truth.image_indices[own], truth.ignored[own], own_counted),
            THRESHOLDS,
            size_ranges,
            limits,
            (float(plus_one), overlap == "giou", rules.is_coco),
            per_image,
        )
        detections_cut += cut
        for size in np.flatnonzero(totals):
            # Each precision is replaced by the best at any higher recall.
            falling = precisions[size, :, totals[size] - 1 :: -1]
            envelope = np.maximum.accumulate(falling, axis=1)[:, ::-1]
            samples = envelope if rules.recalls is None else _sample(envelope, rules.recalls)
            ap[label, size] = samples.mean(axis=1)
            recall[label, size] = hits[size] / totals[size]
            if size == 0:
                precision[label] = _sample(envelope, CURVE_RECALLS)
                capped_recall[:, label] = hits_under_cap / totals[0]

    notes = [*detections.notes, *_notes(truth, ap, plus_one)]
    if detections_cut:
        notes.append(
            f"COCO's cap of {max_detections} detections for each image and class cut "
            f"{detections_cut}. Raise it with --max-detections (max_detections in a config)."
        )
    return Scores(
        protocol=protocol,
        overlap=overlap,
        plus_one=plus_one,
        split=truth.split,
        classes=truth.classes,
        ap=ap,
        recall=recall,
        capped_recall=dict(zip(caps, capped_recall, strict=True)) if rules.is_coco else {},
        precision=precision,
        detections_cut=detections_cut,
        notes=tuple(notes),
    )


def check_options(protocol: str | None, overlap: str, max_detections: int) -> None:
    """Lets a caller refuse a typo before the work that comes ahead of scoring."""
    if protocol is not None and protocol not in PROTOCOLS:
        raise UserError(f"Unknown protocol {protocol!r}. {suggest(str(protocol), PROTOCOLS)}")
    if overlap not in OVERLAPS:
        raise UserError(f"Unknown overlap {overlap!r}. Use {' or '.join(OVERLAPS)}.")
    if max_detections < 1:
        raise UserError(f"The cap on detections is {max_detections}. It must be at least 1.")


def _checked_columns(detections: Detections, truth: Annotations) -> tuple[NDArray, ...]:
    """The kernel checks no index, and is compiled for one layout of each array."""
    boxes = np.require(detections.boxes, np.float64, "CW")
    scores = np.asarray(detections.scores, np.float64)
    images = np.require(detections.image_indices, np.int64, "CW")
    labels = np.asarray(detections.labels, np.int64)
    if boxes.size == scores.size == images.size == labels.size == 0:
        return boxes.reshape(0, 4), scores.ravel(), images.ravel(), labels.ravel()
    shapes = [column.shape for column in (boxes, scores, images, labels)]
    if shapes != [(scores.size, 4), *[(scores.size,)] * 3]:
        raise UserError(f"Detections need the shapes (D, 4), (D,), (D,) and (D,), not {shapes}.")
    for what, indices, count in (
        ("image", images, len(truth.image_ids)),
        ("class", labels, len(truth.classes)),
    ):
        for index in (indices.min(), indices.max()):
            if not 0 <= index < count:
                raise UserError(f"A detection has {what} index {index}; the truth has {count}.")
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        row = np.argmin(np.isfinite(boxes).all(axis=1) & np.isfinite(scores))
        raise UserError(
            f"A detection in image {truth.image_ids[images[row]]!r} has a NaN or infinite "
            "coordinate or score. Check the detector for divergence."
        )
    return boxes, scores, images, labels


def _image_ranks(truth: Annotations) -> NDArray:
    """pycocotools breaks ties between images by ascending id."""
    ids = truth.image_ids
    order = sorted(range(len(ids)), key=lambda index: id_order(ids[index]))
    return np.argsort(order).astype(np.min_scalar_type(len(ids)))


def _rows_by_class(labels: NDArray, class_count: int, key: NDArray | None) -> list[NDArray]:
    """Each class's rows, in ascending ``key`` and then in their given order."""
    # numpy sorts 8- and 16-bit integers by radix, in linear time.
    narrow = labels.astype(np.min_scalar_type(class_count))
    if key is None or (key[1:] >= key[:-1]).all():
        rows = np.argsort(narrow, kind="stable")
    else:
        rows = np.argsort(key, kind="stable")
        rows = rows[np.argsort(narrow[rows], kind="stable")]
    return np.split(rows, np.cumsum(np.bincount(labels, minlength=class_count)))[:class_count]


def _best_first(scores: NDArray[np.float64]) -> NDArray[np.intp]:
    """A stable descending order, from numpy's unstable sorts, which are several times as fast."""
    order = np.argsort(-scores)
    ranked = scores[order]
    falls = ranked[1:] != ranked[:-1]
    if not falls.all():
        order[1:] |= np.cumsum(falls) << 32
        order.sort()
        order &= (1 << 32) - 1
    return order


def _sample(envelope: NDArray[np.float64], recalls: NDArray[np.float64]) -> NDArray[np.float64]:
    """The precision at the first true positive that reaches each recall."""
    total = envelope.shape[1]
    return envelope[:, np.searchsorted(np.arange(1, total + 1) / total, recalls)]


def _notes(truth: Annotations, ap: NDArray[np.float64], plus_one: bool) -> list[str]:
    notes = []
    empty = [truth.classes[label] for label in np.flatnonzero(np.isnan(ap[:, 0, 0]))]
    if empty:
        names = ", ".join(map(repr, empty[:10])) + ", …" * (len(empty) > 10)
        notes.append(f"Classes with no object to find are left out of the mean: {names}.")
    flat = np.count_nonzero((box_areas(truth.boxes) <= 0) & ~truth.ignored)
    if flat and not plus_one:
        notes.append(f"Objects with no area, which count as missed as in pycocotools: {flat}.")
    return notes
