"""Keeping splits apart: which images two of them share, and which to hold out of one."""

import hashlib
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.folders import without_image_suffix
from mmdet_diou.annotations.forms import Annotations

_HELD_OUT_SHARE = 0.2


def held_out_images(annotations: Annotations, purpose: str) -> NDArray[np.bool_]:
    """A fifth of the images, by a hash of their names: the same on any machine, in any order."""
    # COCO's ids change from export to export; VOC's are names.
    own = annotations.image_ids if annotations.format == "voc" else annotations.image_names
    names = zip(own, annotations.image_ids, strict=True)
    hashes = np.array([_hash(f"{purpose} {name or id_}") for name, id_ in names])
    # By value, not by rank, so that an image that is listed twice falls on one side.
    return hashes <= np.sort(hashes)[max(1, round(len(hashes) * _HELD_OUT_SHARE)) - 1]


def _hash(name: str) -> int:
    stem = without_image_suffix(name).encode(errors="backslashreplace")
    return int.from_bytes(hashlib.sha256(stem).digest()[:7], "big")


def shared_images(split: Annotations, other: Annotations) -> NDArray[np.bool_]:
    """Which images of ``split`` are in ``other`` too, or have a copy of the same name there."""
    own_keys, other_keys = _identities(split), set(_identities(other))
    own = {key for key in own_keys if isinstance(key, Path)} - other_keys
    others = {key for key in other_keys if isinstance(key, Path)}
    # Splits often reuse names such as 0001.jpg, so only the bytes tell. The cheap tests go first.
    for trait in (_name, _name_and_size, _name_and_digest):
        if own:
            own_traits, other_traits = ({p: trait(p) for p in paths} for paths in (own, others))
            common = set(own_traits.values()) & set(other_traits.values()) - {None}
            own = {path for path in own if own_traits[path] in common}
            others = {path for path in others if other_traits[path] in common}
    return np.array([key in other_keys or key in own for key in own_keys], np.bool_)


def _identities(split: Annotations) -> list[object]:
    """The image's file, or for one that is not on disk, what the annotations call it."""
    columns = (split.image_paths, split.sources, split.image_names, split.image_ids)
    return [
        path or (source if split.format == "voc" else (name, id_))
        for path, source, name, id_ in zip(*columns, strict=True)
    ]


def _name(path: Path) -> object:
    return path.name


def _name_and_size(path: Path) -> object:
    return (path.name, os.path.getsize(path)) if os.path.isfile(path) else None


def _name_and_digest(path: Path) -> object:
    try:
        return path.name, hashlib.sha256(path.read_bytes()).digest()
    except OSError:
        return None  # reported by the check of images
