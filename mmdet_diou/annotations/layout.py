"""What a format's reader hands to :class:`~mmdet_diou.annotations.dataset.Dataset`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.forms import Annotations

# The one split of a folder that names none.
WHOLE = "all"
REVERSED_CORNERS = "has its corners in reverse order; they were swapped."


class SplitReader(NamedTuple):
    """Reads a split under its own classes. Bad files become its problems, and never raise."""

    read: Callable[[], Annotations]
    class_files: Callable[[], Iterable[tuple[str, str]]]  # each class name with a file that has it


@dataclass
class Layout:
    format: Literal["voc", "coco"]
    splits: dict[str, SplitReader]
    notes: list[str] = field(default_factory=list)


def sort_corners(boxes: NDArray[np.float64]) -> NDArray[np.intp]:
    """Mend in place the boxes that were dragged out from the far corner; return their rows."""
    rows = np.flatnonzero((boxes[:, :2] > boxes[:, 2:]).any(axis=1))
    boxes[rows] = np.sort(boxes[rows].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    return rows
