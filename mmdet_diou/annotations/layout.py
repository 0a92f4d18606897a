"""What a format's reader hands to :class:`~mmdet_diou.annotations.dataset.Dataset`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.forms import Annotations, Problem

# The one split of a folder that names none.
WHOLE = "all"


class SplitReader(NamedTuple):
    # Under the split's own classes. A bad file becomes one of its problems, and never raises.
    read: Callable[[], Annotations]
    # Each class with its file, where that is quicker than reading the split.
    class_files: Callable[[], list[tuple[str, str]]] | None = None
    # A benchmark's test images, whose annotations only its server has.
    withheld: bool = False
    # A part or a repeat of another split: it can be asked for, but is never chosen.
    is_extra: bool = False


@dataclass(frozen=True)
class Layout:
    format: str
    splits: dict[str, SplitReader]
    files: Sequence[str]  # the annotation files
    count_images: Callable[[], int]  # that they annotate
    unused: Sequence[Problem] = ()


def not_used(files: Sequence[str], reason: str) -> Problem:
    """One line for files that were found and are left out."""
    more = ""
    if len(files) > 1:
        where = os.path.commonpath([os.path.dirname(file) for file in files])
        more = f" The same goes for {len(files) - 1:,} more in {where}."
    return Problem(files[0], f"is not used: {reason}.{more}", fatal=False)


def enclose_turned(boxes: NDArray[np.float64], degrees: NDArray[np.float64]) -> NDArray[np.float64]:
    """The upright boxes around ``boxes``, each turned about its centre."""
    cos, sin = (np.abs(f(np.radians(degrees)))[:, None] for f in (np.cos, np.sin))
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, np.abs(boxes[:, 2:] - boxes[:, :2])
    half_sides = (sides * cos + sides[:, ::-1] * sin) / 2
    # The cosine of a quarter turn is not quite 0.
    return np.hstack([centres - half_sides, centres + half_sides]).round(9)


def sort_corners(
    boxes: NDArray[np.float64], where: Callable[[int], tuple[str, str]], convention: str
) -> list[Problem]:
    """Mend in place the odd box that was dragged out from its far corner.

    Many such boxes are as likely the mark of another convention, which swapping would only hide.
    """
    rows = np.flatnonzero((boxes[:, :2] > boxes[:, 2:]).any(axis=1))
    boxes[rows] = np.sort(boxes[rows].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    if len(rows) > max(5, len(boxes) / 5):
        file, box = where(rows[0])
        count = f"{len(rows)} of the split's {len(boxes)} boxes"
        return [Problem(file, f"{box} has its corners in reverse, like {count}. {convention}")]
    return [
        Problem(file, f"{box} has its corners in reverse; they were swapped.", fatal=False)
        for file, box in map(where, rows.tolist())
    ]


def convention_hint(boxes: NDArray[np.float64], image_sizes: NDArray) -> str | None:
    """What is amiss, where boxes as a whole look written in another convention."""
    if len(boxes) < 10:
        return None
    if boxes.max() <= 2 and image_sizes.max() > 16:
        return "all lie in their image's first pixels. Give pixels, not fractions of the image."
    outside = (boxes[:, 2:] > 1.1 * image_sizes).any(axis=1) & (image_sizes > 0).all(axis=1)
    # x1, y1, x2, y2 read as x, y, width, height gives a box that is wider than its x.
    if outside.mean() > 0.2 and (boxes[:, 2:] >= 2 * boxes[:, :2]).all():
        return "look like x1, y1, x2, y2, where a COCO bbox is x, y, width, height. Convert them."
    return None
