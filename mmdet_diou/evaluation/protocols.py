"""What sets the three protocols apart."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# These grids are spelled as the reference scripts spell them, rounding errors and all: a recall of
# exactly 3/10 does not reach their 0.30000000000000004, and the published figures are made so.
THRESHOLDS = np.linspace(0.5, 0.95, 10)
_ELEVEN_RECALLS = np.arange(0.0, 1.1, 0.1)
CURVE_RECALLS = np.linspace(0.0, 1.0, 101)

OVERLAPS = ("iou", "giou")

_ANY_SIZE = {"": (-np.inf, np.inf)}
_COCO_SIZES = {"": (0, 1e10), "s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, 1e10)}


@dataclass(frozen=True, eq=False)
class Protocol:
    recalls: NDArray[np.float64] | None  # where precision is sampled; None takes the whole area
    sizes: dict[str, tuple[float, float]]  # area ranges, by the suffix of their figures
    plus_one: bool  # the default
    is_coco: bool  # COCO's choice of object, crowd regions, cap and order of ties


PROTOCOLS = {
    "voc07": Protocol(_ELEVEN_RECALLS, _ANY_SIZE, plus_one=True, is_coco=False),
    "voc12": Protocol(None, _ANY_SIZE, plus_one=True, is_coco=False),
    "coco": Protocol(CURVE_RECALLS, dict(_COCO_SIZES), plus_one=False, is_coco=True),
}
DEFAULT_PROTOCOLS = {"voc": "voc07", "coco": "coco"}
