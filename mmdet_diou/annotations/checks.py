"""The one check of a data set, which ``inspect`` shows and training runs first."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.dataset import Dataset
from mmdet_diou.annotations.forms import VOC_ORIGIN, Annotations, Problem, describe, raise_fatal
from mmdet_diou.annotations.images import (
    BORDER_TOLERANCE,
    ImageFile,
    Opened,
    examine_images,
    image_problems,
)
from mmdet_diou.annotations.layout import convention_hint
from mmdet_diou.errors import UserError


class SplitCheck(NamedTuple):
    images: list[ImageFile | Problem]
    problems: list[Problem]
    without_area: int
    across_border: int


def _clip(boxes: NDArray, sizes: NDArray) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    clipped = np.clip(boxes, 0, np.tile(sizes, 2))
    return clipped, np.asarray((clipped[:, 2:] > clipped[:, :2]).all(axis=1))


def trainable_boxes(
    annotations: Annotations, images: Sequence[ImageFile]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The boxes clipped to their images, and which of them still have an area."""
    sizes = np.array([(image.width, image.height) for image in images], np.float64).reshape(-1, 2)
    return _clip(annotations.boxes, sizes[annotations.image_indices])


def check_split(annotations: Annotations, opened: Opened | None = None) -> SplitCheck:
    """Decodes every image, and measures every box against it."""
    images = examine_images(annotations, decode=True, opened=opened)
    problems = [*annotations.problems, *image_problems(annotations, images)]
    sizes = np.where(annotations.image_sizes > 0, annotations.image_sizes, np.inf)
    for index, image in enumerate(images):
        if isinstance(image, ImageFile):
            sizes[index] = image.width, image.height
    clipped, usable = _clip(annotations.boxes, sizes[annotations.image_indices])
    if hint := convention_hint(annotations.boxes, sizes[annotations.image_indices]):
        problems.append(Problem(annotations.sources[0], f"the split's boxes {hint}"))
    for row in np.flatnonzero(~usable).tolist():
        message = f"{_name_box(annotations, row)} has no area inside the image; training skips it."
        source = annotations.sources[annotations.image_indices[row]]
        problems.append(Problem(source, message, fatal=False))
    crosses = (np.abs(clipped - annotations.boxes) > BORDER_TOLERANCE).any(axis=1)
    return SplitCheck(images, problems, int((~usable).sum()), int((crosses & usable).sum()))


def _name_box(annotations: Annotations, row: int) -> str:
    """In the file's own numbers, so that a search finds it."""
    box, name = annotations.boxes[row], annotations.classes[annotations.labels[row]]
    if annotations.format == "voc":
        return f"the {name!r} at {', '.join(f'{value:g}' for value in box + VOC_ORIGIN)}"
    index = annotations.image_indices[row]
    numbers = ", ".join(f"{value:g}" for value in (*box[:2], *(box[2:] - box[:2])))
    image = annotations.image_names[index] or annotations.image_ids[index]
    return f"the {name!r} at [{numbers}] in {image}"


def box_notes(split: str, check: SplitCheck) -> list[str]:
    counts = {
        "boxes with no area inside their image, left out of training": check.without_area,
        "boxes that cross the image's border, clipped for training": check.across_border,
    }
    return [f"{split}: {what}: {count}." for what, count in counts.items() if count]


def check_for_training(
    dataset: Dataset, splits: Iterable[str], classes: str | Sequence[str] | None = None
) -> list[str]:
    """Raise ``UserError`` for whatever would stop or spoil a run; return the notes to log."""
    problems, notes = [], []
    opened: Opened = {}
    for split in dict.fromkeys(splits):
        annotations = dataset.load(split, classes)
        check = check_split(annotations, opened)
        raise_fatal(check.problems)
        if check.without_area == len(annotations.boxes):
            raise UserError(f"{dataset.path}: the split {split!r} has no usable box. Label some.")
        problems += check.problems
        notes += box_notes(split, check)
    return [*dataset.notes, *notes, *describe(problems)]


def check_for_run(
    dataset: Dataset,
    trained: Iterable[str] = (),
    scored: Iterable[str] = (),
    exported: Iterable[str] = (),
    classes: str | Sequence[str] | None = None,
) -> list[str]:
    return check_for_training(dataset, [*trained, *scored], classes)
