"""Holding images out by a hash of their names: the same on any machine, and in any file order."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.folders import without_image_suffix
from mmdet_diou.annotations.forms import Annotations

_HELD_OUT_SHARE = 0.2


def held_out_images(annotations: Annotations, purpose: str) -> NDArray[np.bool_]:
    """A fifth of the images, at least one, and another fifth for another ``purpose``."""
    # COCO's ids change from export to export; VOC's are names.
    own = annotations.image_ids if annotations.format == "voc" else annotations.image_names
    names = zip(own, annotations.image_ids, strict=True)
    hashes = np.array([_hash(f"{purpose} {name or id_}") for name, id_ in names])
    # By value, not by rank, so that an image that is listed twice falls on one side.
    return hashes <= np.sort(hashes)[max(1, round(len(hashes) * _HELD_OUT_SHARE)) - 1]


def _hash(name: str) -> int:
    stem = without_image_suffix(name).encode(errors="backslashreplace")
    return int.from_bytes(hashlib.sha256(stem).digest()[:7], "big")
