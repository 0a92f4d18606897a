"""Scoring detections that are on disk."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmdet_diou.annotations import Annotations, Detections, open_dataset, release1, splitting
from mmdet_diou.annotations.forms import describe
from mmdet_diou.annotations.results import start_reading
from mmdet_diou.annotations.results.written import resolve
from mmdet_diou.errors import UserError
from mmdet_diou.evaluation.evaluator import check_options, evaluate
from mmdet_diou.evaluation.scores import Scores
from mmdet_diou.evaluation.stored_runs import stored_run, unseen_images


def evaluate_files(
    truth: str | os.PathLike[str],
    detections: str | os.PathLike[str],
    split: str | None = None,
    classes: str | Sequence[str] | None = None,
    protocol: str | None = None,
    overlap: str = "iou",
    plus_one: bool | None = None,
    max_detections: int = 100,
    **options: Any,
) -> Scores:
    """What ``mmdet-diou eval`` does. See :func:`evaluate` for the arguments from ``protocol`` on.

    Args:
        truth: As for :func:`~mmdet_diou.annotations.open_dataset`.
        detections: As for :func:`~mmdet_diou.annotations.read_detections`.
        split: By default ``test`` if it has labels, else ``val``, else the only split.
        classes: Score these alone.
    """
    check_options(protocol, overlap, max_detections)
    annotations, found, notes = load_pair(truth, detections, split, classes)
    keep, seen = unseen_images(annotations, [stored_run(Path(detections).expanduser())])
    if seen:
        annotations, found = annotations.select_images(keep), found.select_images(keep)
    scores = evaluate(annotations, found, protocol, overlap, plus_one, max_detections, **options)
    return replace(scores, notes=(*notes, *seen, *scores.notes))


def load_pair(
    truth: str | os.PathLike[str],
    detections: str | os.PathLike[str],
    split: str | None = None,
    classes: str | Sequence[str] | None = None,
) -> tuple[Annotations, Detections, list[str]]:
    """The split that ``detections`` are to be scored on, the detections, and notes on the data."""
    rows_for = start_reading(detections)
    dataset = open_dataset(truth)

    def load(name: str) -> tuple[Annotations, Detections]:
        annotations = dataset.load(name, classes, alone=True)
        if annotations.ignored.all():
            raise UserError(
                f"{dataset.path}: the split {annotations.split!r} has no object to find. "
                "Choose one that has with --split."
            )
        return annotations, resolve(rows_for(annotations), annotations, classes is not None)

    annotations, found = load(split or dataset.labelled_split or dataset.whole_split)
    if not (split or dataset.labelled_split):
        if _is_from_training(found, annotations, splitting.held_out_images):
            annotations, found = load(dataset.report_split)
        elif _is_from_training(found, annotations, release1.held_out_images):
            annotations, found = load(release1.stored_split(dataset.report_split))
    return annotations, found, [*dataset.notes, *describe(annotations.problems)]


def _is_from_training(
    found: Detections, whole: Annotations, held_out_images: Callable[[Annotations, str], np.ndarray]
) -> bool:
    """Whether detections cover the seeded part that a run on unsplit data reports, and no more.

    Scored against the whole, such a run would lose four fifths of its AP.
    """
    covered = np.unique(found.image_indices)
    if len(covered) < 2:
        return False
    held_out = held_out_images(whole, "reporting")
    return bool(held_out[covered].all()) and 2 * len(covered) >= held_out.sum()
