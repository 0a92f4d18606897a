"""Scoring detections that are on disk."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmdet_diou.annotations import Annotations, Detections, open_dataset, read_detections
from mmdet_diou.annotations.forms import describe
from mmdet_diou.annotations.splitting import held_out_images
from mmdet_diou.errors import UserError
from mmdet_diou.evaluation.evaluator import check_options, evaluate
from mmdet_diou.evaluation.scores import Scores


def evaluate_files(
    truth: str | os.PathLike[str],
    detections: str | os.PathLike[str],
    split: str | None = None,
    classes: str | Sequence[str] | None = None,
    protocol: str | None = None,
    overlap: str = "iou",
    plus_one: bool | None = None,
    max_detections: int = 100,
) -> Scores:
    """What ``mmdet-diou eval`` does. See :func:`evaluate` for the last four arguments.

    Args:
        truth: As for :func:`~mmdet_diou.annotations.open_dataset`.
        detections: As for :func:`~mmdet_diou.annotations.read_detections`.
        split: By default ``test`` if it has labels, else ``val``, else the only split.
        classes: Score these alone.
    """
    check_options(protocol, overlap, max_detections)
    dataset = open_dataset(truth)
    annotations = dataset.load(split or dataset.labelled_split or dataset.whole_split, classes)
    if annotations.ignored.all():
        raise UserError(
            f"{dataset.path}: the split {annotations.split!r} has no object to find. "
            "Choose one that has with --split."
        )
    found = read_detections(detections, annotations)
    if not (split or dataset.labelled_split) and _is_from_training(found, annotations):
        annotations = dataset.load(dataset.report_split, classes)
        found = read_detections(detections, annotations)
    scores = evaluate(annotations, found, protocol, overlap, plus_one, max_detections)
    return replace(scores, notes=(*dataset.notes, *describe(annotations.problems), *scores.notes))


def _is_from_training(found: Detections, whole: Annotations) -> bool:
    """Whether detections cover the seeded part that a run on unsplit data reports, and no more.

    Scored against the whole, such a run would lose four fifths of its AP.
    """
    covered = np.unique(found.image_indices)
    if len(covered) < 2:
        return False
    held_out = held_out_images(whole, "reporting")
    return bool(held_out[covered].all()) and 2 * len(covered) >= held_out.sum()
