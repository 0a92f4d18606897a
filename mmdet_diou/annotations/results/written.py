"""Detections as a file has them, and how they become those of one split."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations import names
from mmdet_diou.annotations.forms import Annotations, Detections, box_areas
from mmdet_diou.annotations.layout import convention_hint
from mmdet_diou.annotations.reading import MAX_COORDINATE, BadFile


class Column(NamedTuple):
    """A value for each detection. There are few distinct ones, and each is looked up once."""

    distinct: list[Any]
    codes: NDArray[np.int64]  # into `distinct`

    @classmethod
    def of(cls, values: Iterable[Hashable]) -> "Column":
        seen: dict[Hashable, int] = {}
        codes = [seen.setdefault(value, len(seen)) for value in values]
        return cls(list(seen), np.array(codes, np.int64))

    def map(self, function: Callable[[Any], Any]) -> "Column":
        return Column(list(map(function, self.distinct)), self.codes)


@dataclass(frozen=True)
class Written:
    boxes: NDArray[np.float64]  # corners
    scores: NDArray[np.float64]
    images: Column  # of names.Reference
    classes: Column  # of names.Reference
    where: Callable[[int], tuple[Path, str]]  # a row's file, and its place in it
    notes: tuple[str, ...] = ()
    # For a file whose numbers are names, if anything: see `names.image_readings`.
    names_first: bool = False
    # For boxes in fractions of their image: each image's width and height.
    image_sizes: Callable[[NDArray[np.int64]], NDArray] | None = None

    def refusal(self, row: int, cause: str) -> BadFile:
        file, place = self.where(row)
        return BadFile(file, f"{place}{cause}")

    def unmatched(self, column: Column, position: int, cause: object) -> BadFile:
        return self.refusal(int(np.argmax(column.codes == position)), f": {cause}")


def known_classes(truth: Annotations) -> tuple[tuple[str, ...], tuple[int | str, ...]]:
    """The classes that are scored and then those that are not, with their ids."""
    return (
        (*truth.classes, *(name for name, _ in truth.unlisted)),
        (*truth.category_ids, *(id_ for _, id_ in truth.unlisted)),
    )


def resolve(written: Written, truth: Annotations, only_known_classes: bool = False) -> Detections:
    _refuse_non_finite(written)
    labels, left_out = _labels(written, truth, only_known_classes)
    found = _on_the_images(written, labels, truth)
    _refuse_shifted_classes(written, found, truth)
    notes = [*written.notes, *found.notes, *_doubts(found, truth)]
    if left_out:
        listed = ", ".join(map(repr, sorted(left_out)))
        notes.append(f"Detections of classes outside this evaluation are left out: {listed}.")
        found = found[labels >= 0]
    return Detections(**found.columns(), notes=tuple(notes))


def _refuse_non_finite(written: Written) -> None:
    for what, values in (("coordinate", written.boxes), ("score", written.scores)):
        if values.size and not -MAX_COORDINATE <= values.min() <= values.max() <= MAX_COORDINATE:
            row = int(np.nonzero(~(np.abs(values) <= MAX_COORDINATE))[0][0])
            cause = f" has a NaN or infinite {what}. Check the detector for divergence."
            raise written.refusal(row, cause)


def _labels(
    written: Written, truth: Annotations, only_known_classes: bool
) -> tuple[NDArray[np.int64], set[str]]:
    """Each detection's label, which is negative for the classes that are also returned."""
    classes, ids = known_classes(truth)
    references = written.classes.distinct
    labels = names.match_classes(references, classes, ids)
    left_out = {classes[label] for label in labels[labels >= len(truth.classes)]}
    misspelt = {name.casefold() for name in truth.classes}
    for position in np.flatnonzero(labels < 0).tolist():
        id_, name = references[position]
        name = name or names.id_key("" if id_ is None else id_)
        # An unknown number may be the only sign that all classes are counted from another start.
        if not (only_known_classes and isinstance(name, str)) or name.casefold() in misspelt:
            cause = names.unknown_class(references[position], classes, ids)
            raise written.unmatched(written.classes, position, cause)
        left_out.add(name)
    labels[labels >= len(truth.classes)] = names.UNKNOWN
    return labels[written.classes.codes], left_out


def _on_the_images(written: Written, labels: NDArray[np.int64], truth: Annotations) -> Detections:
    try:
        readings = names.image_readings(written.images.distinct, truth, written.names_first)
    except names.Unmatched as error:
        raise written.unmatched(written.images, error.position, error) from None

    def placed(reading: NDArray[np.int64]) -> Detections:
        images, boxes = reading[written.images.codes], written.boxes
        if written.image_sizes:
            boxes = boxes * np.tile(written.image_sizes(images), 2)
        return Detections(boxes, written.scores, images, labels)

    usual, *others = map(placed, readings)
    for other in others:
        before, after = _images_hit(usual, truth), _images_hit(other, truth)
        if _is_beyond_luck(before, after):
            note = (
                "The images' numbers fit both the truth's ids and its file names. They were read "
                f"in the way in which the best box finds an object in {after} images, not {before}."
            )
            return Detections(**other.columns(), notes=(note,))
    return usual


def _refuse_shifted_classes(written: Written, found: Detections, truth: Annotations) -> None:
    """Tools count from 0 or from 1, and no id is unknown if the first or last class is unseen."""
    ids = [
        names.id_key(i) for i, name in written.classes.distinct if name is None and i is not None
    ]
    numbers = [id_ for id_ in ids if isinstance(id_, int)]
    if not numbers or len(numbers) < len(written.classes.distinct):
        return
    for shift in (-1, 1):
        shifted = [names.Reference(number + shift) for number in numbers]
        labels = names.match_classes(shifted, *known_classes(truth))
        if (labels < 0).any():
            continue
        other = replace(found, labels=labels[written.classes.codes])
        before, after = (_images_hit(each, truth, by_class=True) for each in (found, other))
        if _is_beyond_luck(before, after):
            raise BadFile(
                written.where(0)[0],
                f"seems to count the classes from another start: with {shift:+} on each "
                f"category_id, the best box is right in {after} images, not {before}. Known: "
                f"{names.describe_ids(*known_classes(truth))}. Renumber, or add category_name.",
            )


def _is_beyond_luck(before: int, after: int) -> bool:
    """So strict that a poor detector cannot gain from having two readings."""
    return after > 2 * before and after - before > 2 * math.sqrt(after + before)


def _images_hit(found: Detections, truth: Annotations, by_class: bool = False) -> int:
    """In how many images the best-scoring box overlaps some object by a half."""
    best = np.full(len(truth.image_ids), -1)
    order = np.argsort(found.scores)
    best[found.image_indices[order]] = order
    rows = best[truth.image_indices]
    boxes = found.boxes[rows]
    near, far = np.maximum(boxes, truth.boxes)[:, :2], np.minimum(boxes, truth.boxes)[:, 2:]
    shared = (far - near).clip(0).prod(axis=1)
    hits = 3 * shared > box_areas(boxes) + box_areas(truth.boxes)  # is IoU > 1/2
    hits &= (rows >= 0) & ((found.labels[rows] == truth.labels) | (not by_class))
    return len(np.unique(truth.image_indices[hits]))


def _doubts(found: Detections, truth: Annotations) -> list[str]:
    """Signs of a slip that is legal, and that would only show as a low score."""
    doubts = []
    x1, y1, x2, y2 = found.boxes.T
    if reversed_ := np.count_nonzero((x2 < x1) | (y2 < y1)):
        doubts.append(
            f"Detections with a negative width or height, which match nothing: {reversed_}."
        )
    # A convention is that of the whole file, so some thousands of rows show it.
    sample = found[:: len(found) // 5000 + 1]
    if hint := convention_hint(sample.boxes, truth.image_sizes[sample.image_indices]):
        doubts.append(f"The detections {hint}")
    covered = np.count_nonzero(np.bincount(found.image_indices))
    if 0 < 2 * covered < len(truth.image_ids):
        doubts.append(
            f"Only {covered} of the {len(truth.image_ids)} images of {truth.split!r} have a "
            "detection; objects in the rest count as missed. Is another --split meant?"
        )
    return doubts
