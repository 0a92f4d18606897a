"""Keeping splits apart: which images two of them share, and which to hold out of one.

Images go by their content, so neither depends on what they are called or how they are numbered.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from mmdet_diou.annotations.content import digests
from mmdet_diou.annotations.folders import without_image_suffix
from mmdet_diou.annotations.formats import FORMATS
from mmdet_diou.annotations.forms import Annotations
from mmdet_diou.annotations.memory import stamp

_HELD_OUT_SHARE = 0.2
# Chance alone could leave a small set with next to nothing on one side.
_LEAST_SHARE, _MOST_SHARE = 0.1, 0.3


def held_out_images(annotations: Annotations, purpose: str) -> NDArray[np.bool_]:
    """About a fifth of the images, with all their copies.

    Each image draws its lot from its own bytes, so it keeps its side when others are added.
    """
    # COCO's ids change from export to export; the other formats' are names.
    names = annotations.image_names if FORMATS[annotations.format].has_ids else ()
    keys = (
        digest or without_image_suffix((names and names[n]) or str(annotations.image_ids[n]))
        for n, digest in enumerate(digests(annotations.image_paths))
    )
    texts = (f"{purpose} {key}".encode(errors="backslashreplace") for key in keys)
    lots = np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64) / 2.0**64
    distinct = np.unique(lots)
    if len(distinct) < 2:
        return np.zeros(len(lots), np.bool_)
    least = math.ceil(len(distinct) * _LEAST_SHARE)
    most = max(least, math.floor(len(distinct) * _MOST_SHARE))
    count = np.clip(np.searchsorted(distinct, _HELD_OUT_SHARE), least, most)
    held_out = lots < distinct[count]
    # Each side needs an object to find.
    labelled = np.unique(lots[annotations.image_indices[~annotations.ignored]])
    if len(labelled) > 1:
        held_out = (held_out | (lots == labelled[0])) & (lots != labelled[-1])
    return held_out


def shared_images(split: Annotations, other: Annotations) -> NDArray[np.bool_]:
    """Which images of ``split`` are in ``other`` too, or have a copy there under any name."""
    own_sizes, other_sizes = _sizes(split.image_paths), _sizes(other.image_paths)
    # Only files of equal size can be copies, so most are never read.
    common = set(own_sizes).intersection(other_sizes) - {None}

    def keys(annotations: Annotations, sizes: list[int | None]) -> list[object]:
        pairs = zip(annotations.image_paths, sizes, strict=True)
        found = digests([path if size in common else None for path, size in pairs])
        return [digest or key for digest, key in zip(found, identities(annotations), strict=True)]

    other_keys = set(keys(other, other_sizes))
    return np.array([key in other_keys for key in keys(split, own_sizes)], np.bool_)


def _sizes(paths: Sequence[Path | None]) -> list[int | None]:
    return [found[0] if path and (found := stamp(path)) else None for path in paths]


def identities(split: Annotations) -> list[object]:
    """The image's file, or for one that is not on disk, what the annotations call it."""
    has_ids = FORMATS[split.format].has_ids
    columns = (split.image_paths, split.sources, split.image_names, split.image_ids)
    return [
        str(path) if path else (name, id_) if has_ids else source
        for path, source, name, id_ in zip(*columns, strict=True)
    ]
