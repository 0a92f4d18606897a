"""The one in-memory form of ground truth and of detections, whatever file they came from.

Boxes are float64 ``x1, y1, x2, y2`` on the continuous plane whose origin is the image's top left
corner: the frame in which a model is trained and predicts. Readers and writers convert to and
from a format's own convention, and nothing else does.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Annotations:
    """One split: I images and N objects, the objects grouped by image and in file order."""

    format: Literal["voc", "coco"]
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


@dataclass(frozen=True)
class Detections:
    """D scored boxes, whose indices refer to the images and classes of one ``Annotations``."""

    boxes: NDArray[np.float64]  # (D, 4)
    scores: NDArray[np.float64]  # (D,)
    image_indices: NDArray[np.int64]  # (D,)
    labels: NDArray[np.int64]  # (D,)
