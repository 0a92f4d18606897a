"""The one in-memory form of ground truth and of detections, whatever file they came from.

Boxes are float64 ``x1, y1, x2, y2`` on the continuous plane whose origin is the image's top left
corner: the frame in which a model is trained and predicts. Readers and writers convert to and
from a format's own convention, and nothing else does.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.errors import UserError

# VOC counts pixels from 1. As in MMDetection, Darknet and py-faster-rcnn, all four coordinates lose
# 1 on reading and gain it on writing. That the last pixel is inside the box is the scorer's affair.
VOC_ORIGIN = 1.0

# The areas at which COCO's small becomes medium, and medium large.
COCO_SIZE_LIMITS = (32.0**2, 96.0**2)

_PROBLEMS_IN_A_MESSAGE = 5


class Problem(NamedTuple):
    """Something wrong in a user's file. Training and scoring go on unless it is ``fatal``."""

    file: str
    message: str
    fatal: bool = True

    def __str__(self) -> str:
        return f"{self.file}: {self.message}"


def describe(problems: Iterable[Problem]) -> list[str]:
    """A line for each of the first few problems, and one that counts the rest."""
    lines = [str(problem) for problem in dict.fromkeys(problems)]
    rest = len(lines) - _PROBLEMS_IN_A_MESSAGE
    if rest > 0:
        lines[_PROBLEMS_IN_A_MESSAGE:] = [f"… and {rest} more; `mmdet-diou inspect` lists them."]
    return lines


def raise_fatal(problems: Iterable[Problem]) -> None:
    if lines := describe(problem for problem in problems if problem.fatal):
        raise UserError("\n".join(lines))


@dataclass(frozen=True)
class Annotations:
    """One split: I images and N objects, the objects grouped by image and in file order."""

    format: str  # the name of its record in `formats`
    classes: tuple[str, ...]
    category_ids: tuple[int | str, ...]  # what a COCO results file calls each class
    image_ids: tuple[int | str, ...]  # (I,) what a results file calls each image
    image_paths: tuple[Path | None, ...]  # (I,) None where the image is not on disk
    image_sizes: NDArray[np.int64]  # (I, 2) annotated width, height; 0 where not given
    boxes: NDArray[np.float64]  # (N, 4)
    image_indices: NDArray[np.int64]  # (N,) into image_ids, ascending
    labels: NDArray[np.int64]  # (N,) into classes
    ignored: NDArray[np.bool_]  # (N,) VOC's difficult, COCO's iscrowd
    areas: NDArray[np.float64]  # (N,) for COCO's small, medium and large
    split: str = "test"
    image_names: tuple[str, ...] = ()  # (I,) file names, known even where the image is absent
    sources: tuple[str, ...] = ()  # (I,) the file that annotates each image
    problems: tuple[Problem, ...] = ()
    # Classes, with their ids, that are known but not scored: a detection of one is no mistake.
    unlisted: tuple[tuple[str, int | str], ...] = ()
    # The path and image folder that the data set was opened with.
    root: tuple[str, str | None] | None = None
    # Black and white in images of more than 8 bits. None: as measured over the set at ``root``.
    levels: tuple[float, float] | None = None

    def select_objects(self, keep: NDArray[np.bool_]) -> "Annotations":
        return replace(
            self,
            boxes=self.boxes[keep],
            image_indices=self.image_indices[keep],
            labels=self.labels[keep],
            ignored=self.ignored[keep],
            areas=self.areas[keep],
        )

    def select_images(self, keep: NDArray[np.bool_]) -> "Annotations":
        kept = self.select_objects(keep[self.image_indices])
        return replace(
            kept,
            image_ids=tuple(compress(self.image_ids, keep)),
            image_paths=tuple(compress(self.image_paths, keep)),
            image_names=tuple(compress(self.image_names, keep)),
            sources=tuple(compress(self.sources, keep)),
            image_sizes=self.image_sizes[keep],
            image_indices=(np.cumsum(keep) - 1)[kept.image_indices],
        )


@dataclass(frozen=True)
class Detections:
    """D scored boxes, whose indices refer to the images and classes of one ``Annotations``."""

    boxes: NDArray[np.float64]  # (D, 4)
    scores: NDArray[np.float64]  # (D,)
    image_indices: NDArray[np.int64]  # (D,)
    labels: NDArray[np.int64]  # (D,)
    notes: tuple[str, ...] = ()  # what the reader had to assume or leave out

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64), np.zeros(0, np.int64))

    @classmethod
    def merge(cls, parts: Iterable["Detections"]) -> "Detections":
        """The rows of all ``parts``, in order."""
        parts = [cls.empty(), *parts]
        columns = zip(*(part.columns().values() for part in parts), strict=True)
        boxes, scores, images, labels = map(np.concatenate, columns)
        notes = dict.fromkeys(note for part in parts for note in part.notes)
        return cls(boxes, scores, images, labels, tuple(notes))

    def columns(self) -> dict[str, NDArray]:
        """The four arrays by name, as the constructor takes them."""
        names = ("boxes", "scores", "image_indices", "labels")
        return {name: getattr(self, name) for name in names}

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: NDArray | slice) -> "Detections":
        """The rows that a mask, an array of indices or a slice selects."""
        boxes, scores, images, labels = (column[rows] for column in self.columns().values())
        return Detections(boxes, scores, images, labels, self.notes)

    def select_images(self, keep: NDArray[np.bool_]) -> "Detections":
        """Those that go with ``Annotations.select_images(keep)``."""
        kept = self[keep[self.image_indices]]
        return replace(kept, image_indices=(np.cumsum(keep) - 1)[kept.image_indices])


def box_areas(boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
