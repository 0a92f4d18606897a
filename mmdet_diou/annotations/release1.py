"""The splits that runs and studies of format version 1 stored by name.

That version made them from the images' names, where today's go by content. A name with ``@1`` after
it gives the images that it gave then, so that no old run is scored on what it trained on.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.content import digests
from mmdet_diou.annotations.folders import without_image_suffix
from mmdet_diou.annotations.forms import Annotations
from mmdet_diou.annotations.splitting import identities

SUFFIX = "@1"
FORMATS = ("voc", "coco")
# Its black and white for every image of more than 8 bits.
LEVELS = (0.0, 65535.0)


def stored_split(name: str) -> str:
    """Today's name for the split that format version 1 called ``name``."""
    return name.removesuffix(SUFFIX) + SUFFIX


def held_out_images(annotations: Annotations, purpose: str) -> NDArray[np.bool_]:
    """The fifth of the images whose names have the lowest hashes."""
    own = annotations.image_ids if annotations.format == "voc" else annotations.image_names
    names = zip(own, annotations.image_ids, strict=True)
    hashes = np.array([_hash(f"{purpose} {name or id_}") for name, id_ in names])
    return hashes <= np.sort(hashes)[max(1, round(len(hashes) * 0.2)) - 1]


def _hash(name: str) -> int:
    stem = without_image_suffix(name).encode(errors="backslashreplace")
    return int.from_bytes(hashlib.sha256(stem).digest()[:7], "big")


def shared_images(split: Annotations, other: Annotations) -> NDArray[np.bool_]:
    """Which images of ``split`` are in ``other`` too, or have a copy of the same name there."""
    own_names, other_names = ({p.name for p in s.image_paths if p} for s in (split, other))
    common = own_names & other_names

    def keys(annotations: Annotations) -> list[object]:
        paths = [path if path and path.name in common else None for path in annotations.image_paths]
        columns = zip(paths, digests(paths), identities(annotations), strict=True)
        return [(path.name, digest) if path and digest else key for path, digest, key in columns]

    other_keys = set(keys(other))
    return np.array([key in other_keys for key in keys(split)], np.bool_)
