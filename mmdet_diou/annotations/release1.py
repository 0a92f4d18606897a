"""The splits that runs and studies of format version 1 stored by name.

That version made them from the images' names, where today's go by content, and it looked in fewer
places. A name with ``@1`` after it gives the images that it gave then, so that an old run resumes,
and is never scored on what it trained on.
"""

import hashlib
import os
import re
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations import per_image
from mmdet_diou.annotations.content import digests
from mmdet_diou.annotations.folders import Tree, is_inside, without_image_suffix
from mmdet_diou.annotations.formats import voc
from mmdet_diou.annotations.forms import Annotations
from mmdet_diou.annotations.layout import WHOLE, Layout
from mmdet_diou.annotations.lists import find_lists
from mmdet_diou.annotations.opening import reading_once
from mmdet_diou.annotations.pairing import Item
from mmdet_diou.annotations.places import IMAGE_FOLDERS, LABEL_FOLDERS
from mmdet_diou.annotations.splitting import identities

SUFFIX = "@1"
# Its black and white for every image of more than 8 bits.
LEVELS = (0.0, 65535.0)
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(val|ing)?|val(id|idation)?|eval|test(ing)?)(?![a-z])", re.IGNORECASE
)
_LISTS = ("train.txt", "val.txt", "valid.txt", "trainval.txt", "test.txt")


def stored_split(name: str) -> str:
    """Today's name for the split that format version 1 called ``name``."""
    return name.removesuffix(SUFFIX) + SUFFIX


def layout(tree: Tree, layouts: list[Layout], is_folder: bool) -> Layout:
    """What that version read, of the ``layouts`` that are found today."""
    known = next((own for own in layouts if own.format in ("voc", "coco")), layouts[0])
    return (known.format == "voc" and is_folder and _voc_layout(tree)) or known


@lru_cache(maxsize=4)
def _voc_layout(tree: Tree) -> Layout | None:
    found = voc.find(tree, None, _divide)
    return found and reading_once(found)


def _divide(tree: Tree, items: list[Item], spare: list[Item]) -> per_image.Division:
    """It knew one folder of XML files, or one in each split's folder, and passed all others by."""

    def read_in(top: str) -> dict[str, Item]:
        for names in (LABEL_FOLDERS[:5], IMAGE_FOLDERS):
            name = next(filter(None, (tree.find(top, name) for name in names)), None)
            place = os.path.join(top, name or "")
            if name and (inside := [item for item in items if is_inside(item.folder, place)]):
                return {i.source[len(place) + 1 : -4].replace(os.sep, "/"): i for i in inside}
        return {item.stem: item for item in items if item.folder == top}

    inner = tree.subfolders(tree.root)
    for top in (tree.root, *inner) if len(inner) == 1 else (tree.root,):
        own = read_in(top)
        names = filter(_SPLIT_WORD.search, tree.listing(top).folders)
        splits = {name: found for name in names if (found := read_in(os.path.join(top, name)))}
        if own and _has_lists(tree, top):
            return per_image.divide(tree, list(own.values()), spare)
        if own and not splits:
            for id_, item in own.items():
                splits.setdefault(id_.partition("/")[0] if "/" in id_ else "", {})[id_] = item
            splits = splits if all(map(_SPLIT_WORD.search, splits)) else {WHOLE: own}
        for found in splits.values():
            for id_, item in found.items():
                item.id = id_
        if splits:
            return per_image.Division({name: [*found.values()] for name, found in splits.items()})
    return per_image.divide(tree, items, spare)


def _has_lists(tree: Tree, top: str) -> bool:
    """Lists such as ``cat_val.txt`` alone were none."""
    if not tree.find(top, "ImageSets"):
        return any(tree.find(top, name) for name in _LISTS)
    lists = find_lists(tree, []).get(top, {})
    return any(len(paths) == 1 for paths in lists.values())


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
