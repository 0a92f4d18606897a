"""Where the images of a COCO file lie."""

import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from urllib.parse import unquote

from mmdet_diou.annotations import places
from mmdet_diou.annotations.folders import IMAGE_SUFFIXES, Tree, base_name, fold
from mmdet_diou.annotations.places import IMAGE_FOLDERS, LABEL_FOLDERS, split_role

_NAMES_TRIED = 100  # in each folder where the images may lie
_LONGEST_ENDING = 3


def find_images(
    tree: Tree, path: str, split: str, may_search: bool, names: list[str]
) -> list[Path | None]:
    """All from one folder, so that a lost image is not taken from a split with the same names.

    With ``may_search``, images that are in no such folder are looked for at any depth.
    """
    folders = [tree.image_root] if tree.image_root else _image_folders(tree, path, split)
    found = _from_likeliest(tree, folders, names)
    missing = sum(image is None for image in found)
    if missing and (may_search or tree.image_root):
        scattered = _search(tree, split, names)
        if all(scattered) or 2 * missing > len(names):
            return [near or far for near, far in zip(found, scattered, strict=True)]
    return found


def _from_likeliest(tree: Tree, folders: list[str], names: list[str]) -> list[Path | None]:
    """From the first folder that has half of them under some spelling, or else the most."""

    def choices() -> Iterator[tuple[str, list[str]]]:
        yield folders[0], names  # as a rule, no other spelling has to be made
        yield from product(folders, _spellings(names))

    best: tuple[float, str, list[str]] = (0.0, "", [])
    for folder, spelling in choices():
        sample = _look_up(tree, folder, spelling[:: 1 + len(names) // _NAMES_TRIED])
        share = sum(map(bool, sample)) / (len(sample) or 1)
        best = max(best, (share, folder, spelling), key=lambda choice: choice[0])
        if share >= 0.5:
            break
    return _look_up(tree, *best[1:]) if best[0] else [None] * len(names)


def _image_folders(tree: Tree, path: str, split: str) -> list[str]:
    """Where images may lie: this split's own folders, those that splits share, or else any."""
    bases = [os.path.dirname(path)]
    # From annotations/, or from annotations/train/.
    for parent in Path(path).parents[:2]:
        if parent.name.lower() in LABEL_FOLDERS:
            bases.append(str(parent.parent))
            break

    def with_image_folders(folders: list[str]) -> list[str]:
        def holds_images(folder: str) -> bool:
            return os.path.basename(folder).lower() in (*IMAGE_FOLDERS, "data")

        return [f for top in folders for f in (*filter(holds_images, tree.subfolders(top)), top)]

    shared = with_image_folders(bases)
    inner = {f: os.path.basename(f) for top in shared for f in tree.subfolders(top)}
    role = split_role(split)
    own = [folder for folder, name in inner.items() if name.casefold() == split.casefold()]
    own += [folder for folder, name in inner.items() if role and split_role(name) == role]
    return list(dict.fromkeys([*with_image_folders(own), *shared, *([] if own else inner)]))


def _spellings(names: list[str]) -> Iterator[list[str]]:
    """A path from the labeller's machine, or a URL, still ends in the file's name."""
    seen, distinct = [], len(set(names))
    for whole in (names, list(map(unquote, names))):
        depth = max((name.count("/") for name in whole), default=0)
        endings = range(min(depth, _LONGEST_ENDING), 0, -1)
        for spelling in (whole, *(["/".join(n.split("/")[-k:]) for n in whole] for k in endings)):
            if spelling not in seen and len(set(spelling)) == distinct:
                seen.append(spelling)
                yield spelling


def _look_up(tree: Tree, top: str, names: list[str]) -> list[Path | None]:
    folders: dict[str, tuple[str, Path] | None] = {}
    found: list[Path | None] = []
    for name in names:
        parent, slash, leaf = name.rpartition("/")
        if (parent := parent + slash) not in folders:
            located = tree.locate(top, parent)
            folders[parent] = (located, Path(located)) if located else None
        folder = folders[parent]
        spelled = folder and tree.find(folder[0], leaf)
        found.append(folder[1] / spelled if folder and spelled else None)
    return found


def _search(tree: Tree, split: str, names: list[str]) -> list[Path | None]:
    """The only image of each name, in any folder that is not another split's."""
    by_name = defaultdict(list)
    for folder, files in tree.files(IMAGE_SUFFIXES, tree.image_root or tree.root).items():
        parts = tree.parts(folder)
        roles = {places.role_of(parts), split_role(split)} - {None}
        if len(roles) < 2 and not places.holds_masks(parts):
            for name in files:
                by_name[fold(name)].append(os.path.join(folder, name))
    leaves = [fold(base_name(name)) for name in names]
    if len(set(leaves)) < len(set(names)):
        return [None] * len(names)
    return [Path(by_name[leaf][0]) if len(by_name[leaf]) == 1 else None for leaf in leaves]
