"""What sets the three protocols apart."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.forms import COCO_SIZE_LIMITS

# Spelled as in pycocotools, rounding errors and all (0.8999…, 0.35000…03), to give its figures.
THRESHOLDS = np.linspace(0.5, 0.95, 10)
AT_50, AT_75 = 0, 5
CURVE_RECALLS = np.linspace(0.0, 1.0, 101)
# Exact tenths: with np.arange(0, 1.1, 0.1), 3 objects of 10 would fall short of a recall of 0.3.
_ELEVEN_RECALLS = np.arange(11) / 10

OVERLAPS = {"iou": "IoU", "giou": "GIoU"}

_SMALL, _MEDIUM = COCO_SIZE_LIMITS
_BY_SIZE = {"s": (0.0, _SMALL), "m": (_SMALL, _MEDIUM), "l": (_MEDIUM, 1e10)}
_VOC_SIZES = {"": (-np.inf, np.inf), **_BY_SIZE}
_COCO_SIZES = {"": (0.0, 1e10), **_BY_SIZE}


@dataclass(frozen=True, eq=False)
class Protocol:
    integration: str
    recalls: NDArray[np.float64] | None  # where precision is sampled; None takes the whole area
    sizes: dict[str, tuple[float, float]]  # area ranges, by the suffix of their figures
    plus_one: bool  # the default
    is_coco: bool  # COCO's choice of object, crowd regions, cap and order of ties


PROTOCOLS = {
    "voc07": Protocol("11-point", _ELEVEN_RECALLS, _VOC_SIZES, plus_one=True, is_coco=False),
    "voc12": Protocol("area", None, _VOC_SIZES, plus_one=True, is_coco=False),
    "coco": Protocol("101-point", CURVE_RECALLS, _COCO_SIZES, plus_one=False, is_coco=True),
}


def describe_protocol(protocol: str, overlap: str, plus_one: bool) -> str:
    details = f"{PROTOCOLS[protocol].integration}, {'' if plus_one else 'no '}+1 pixel"
    return f"protocol {protocol} ({details}), overlap {OVERLAPS[overlap]}"
