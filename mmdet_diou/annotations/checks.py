"""The one check of a data set, which ``inspect`` shows and training runs first."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.dataset import Dataset
from mmdet_diou.annotations.formats import FORMATS
from mmdet_diou.annotations.forms import Annotations, Problem, describe, raise_fatal
from mmdet_diou.annotations.images import (
    BORDER_TOLERANCE,
    ImageFile,
    examine_images,
    image_problems,
)
from mmdet_diou.annotations.layout import convention_hint, not_used
from mmdet_diou.annotations.pairing import image_folders
from mmdet_diou.errors import UserError


class SplitCheck(NamedTuple):
    images: list[ImageFile | Problem]
    problems: list[Problem]
    usable: NDArray[np.bool_]  # the boxes that have an area inside their image
    across_border: int
    repeated: int

    @property
    def without_area(self) -> int:
        return int(np.count_nonzero(~self.usable))


def _clip(boxes: NDArray, sizes: NDArray) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    clipped = np.clip(boxes, 0, np.tile(sizes, 2))
    return clipped, np.asarray((clipped[:, 2:] > clipped[:, :2]).all(axis=1))


def trainable_boxes(
    annotations: Annotations, images: Sequence[ImageFile]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The boxes clipped to their images, and which of them still have an area."""
    sizes = np.array([(image.width, image.height) for image in images], np.float64).reshape(-1, 2)
    return _clip(annotations.boxes, sizes[annotations.image_indices])


def check_split(annotations: Annotations) -> SplitCheck:
    """Decodes every image that is new or changed, and measures every box against its image."""
    images = examine_images(annotations, decode=True)
    problems = [*annotations.problems, *image_problems(annotations, images)]
    sizes = np.where(annotations.image_sizes > 0, annotations.image_sizes, np.inf)
    sound = {n: (i.width, i.height) for n, i in enumerate(images) if isinstance(i, ImageFile)}
    sizes[list(sound)] = np.array(list(sound.values())).reshape(-1, 2)
    clipped, usable = _clip(annotations.boxes, sizes[annotations.image_indices])
    if hint := convention_hint(annotations.boxes, sizes[annotations.image_indices]):
        problems.append(Problem(annotations.sources[0], f"the split's boxes {hint}"))
    repeats = _repeats(annotations)
    findings = {
        "has no area inside the image.": np.flatnonzero(~usable),
        "is there twice. A detector is right on only one of the two: delete the repeat.": repeats,
    }
    for finding, rows in findings.items():
        problems += [_about_box(annotations, row, finding) for row in rows.tolist()]
    crosses = (np.abs(clipped - annotations.boxes) > BORDER_TOLERANCE).any(axis=1)
    return SplitCheck(images, problems, usable, int((crosses & usable).sum()), len(repeats))


def _repeats(annotations: Annotations) -> NDArray[np.int64]:
    """The objects that have the image, class and box of an earlier one."""
    # One number for each object finds the few that could be, where sorting all rows would crawl.
    mix = annotations.boxes @ np.sqrt([2, 3, 5, 7]) + annotations.image_indices * np.pi * 1e3
    order = np.argsort(mix, kind="stable")
    is_near = np.diff(mix[order]) < 1e-5
    rows = np.union1d(order[:-1][is_near], order[1:][is_near])
    table = np.column_stack(
        [
            column[rows]
            for column in (annotations.image_indices, annotations.labels, annotations.boxes)
        ]
    )
    return np.delete(rows, np.unique(table, axis=0, return_index=True)[1])


def _about_box(annotations: Annotations, row: int, finding: str) -> Problem:
    """In the file's own numbers, so that a search finds it."""
    record, index = FORMATS[annotations.format], annotations.image_indices[row]
    written = record.write_box(annotations.boxes[row], annotations.image_sizes[index])
    where = ", ".join(f"{round(value, 9):g}" for value in written)
    if record.has_ids:
        where = f"[{where}] in {annotations.image_names[index] or annotations.image_ids[index]}"
    name = annotations.classes[annotations.labels[row]]
    return Problem(annotations.sources[index], f"the {name!r} at {where} {finding}", fatal=False)


def box_notes(split: str, check: SplitCheck, is_trained: bool) -> list[str]:
    no_area = "left out of training" if is_trained else "which count as missed"
    across = "clipped for training" if is_trained else "scored as they are"
    counts = {
        f"boxes with no area inside their image, {no_area}": check.without_area,
        f"boxes that cross the image's border, {across}": check.across_border,
        "boxes that repeat another of their image": check.repeated,
    }
    return [f"{split}: {what}: {count}." for what, count in counts.items() if count]


def unlearnt_classes(trained: Sequence[Annotations], scored: Annotations) -> list[str]:
    """A note on the classes that are scored, and that no training image shows."""

    def shown(split: Annotations) -> list[str]:
        return [split.classes[label] for label in np.unique(split.labels[~split.ignored])]

    learnt = {name for split in trained for name in shown(split)}
    if not trained or not (names := [name for name in shown(scored) if name not in learnt]):
        return []
    return [
        f"Only {scored.split} has boxes of {', '.join(map(repr, names))}. With no training image, "
        "such a class scores an AP of 0, which lowers the mean. Label some for training, or leave "
        "it out of the classes."
    ]


def not_trained_on(dataset: Dataset, used: Iterable[str] = ()) -> list[str]:
    """A note on the splits that play no part."""
    bases = {name.partition("-without-")[0] for name in used}
    if not (idle := [name for name in dataset.idle_splits if name not in bases]):
        return []
    return [f"Splits that are not used unless they are asked for by name: {', '.join(idle)}."]


def unlabelled_images(dataset: Dataset) -> list[Problem]:
    """A line for each folder with images that are in no split."""
    if not dataset.path.is_dir():
        return []
    used = set(map(str, dataset.every_image()))
    folders = image_folders(dataset.tree).items()
    spare = ([p for n in names if (p := f + os.sep + n) not in used] for f, names in folders)
    return [not_used(paths, "it is in no split, or has no labels") for paths in spare if paths]


def check_for_run(
    dataset: Dataset,
    trained: Iterable[str] = (),
    scored: Iterable[str] = (),
    exported: Iterable[str] = (),
    classes: str | Sequence[str] | None = None,
) -> list[str]:
    """Raise ``UserError`` for whatever would stop or spoil a run; return the notes to log.

    The ``exported`` splits are only detected in, so they need no labels.
    """
    trained, scored = list(trained), list(scored)
    splits = {name: dataset.load(name, classes) for name in (*trained, *scored, *exported)}
    problems, notes = [], []
    for name, annotations in splits.items():
        check = check_split(annotations)
        raise_fatal(check.problems)
        if name in trained or name in scored or not annotations.image_ids:
            _refuse_nothing_to_find(dataset, annotations, check)
            problems += check.problems
            notes += box_notes(annotations.split, check, name in trained)
    for name in dict.fromkeys(scored):
        notes += unlearnt_classes([splits[name] for name in trained], splits[name])
    if trained:
        notes += not_trained_on(dataset, splits)
        # Only a format with a file for each image loses one by a slip in its name.
        problems += [] if FORMATS[dataset.format].has_ids else unlabelled_images(dataset)
    return [*dataset.notes, *notes, *describe(problems)]


def _refuse_nothing_to_find(dataset: Dataset, split: Annotations, check: SplitCheck) -> None:
    start = f"{dataset.path}: the split {split.split!r}"
    if not check.usable.any():
        causes = describe(check.problems) if not split.image_ids else []
        raise UserError("\n".join([f"{start} has no usable box. Label some.", *causes]))
    if split.ignored[check.usable].all():
        word = FORMATS[split.format].ignored
        raise UserError(
            f"{start} has only {word} objects, which are neither learnt nor scored. "
            f"If they are ordinary ones, take their {word} mark off."
        )
