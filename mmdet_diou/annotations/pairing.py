"""Pairing each annotation file with its image, in the formats that have a file for each image."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mmdet_diou.annotations import places
from mmdet_diou.annotations.folders import (
    IMAGE_SUFFIXES,
    Files,
    Tree,
    base_name,
    fold,
    without_image_suffix,
)
from mmdet_diou.annotations.forms import Problem
from mmdet_diou.annotations.layout import not_used
from mmdet_diou.annotations.places import IMAGE_FOLDERS, LABEL_FOLDERS

# A name that more images than this have does not tell which one is meant.
_MOST_ALIKE = 20


@dataclass(slots=True, eq=False)
class Item:
    """An image and its annotation file. Either may be absent."""

    folder: str  # of the annotation file, or else of the image
    stem: str
    labels: str | None
    image: str | None = None
    id: str = ""
    split: str | None = None

    @property
    def source(self) -> str:
        return self.labels or self.image or ""


def stem_key(name: str) -> str:
    return without_image_suffix(fold(name))


def image_folders(tree: Tree, *tops: str) -> Files:
    found = tree.files(IMAGE_SUFFIXES, *([tree.image_root] if tree.image_root else tops))
    return {f: names for f, names in found.items() if not places.holds_masks(tree.parts(f))}


def pair(
    tree: Tree, labels: Files, images: Files, named_inside: Callable[[str], str] = lambda path: ""
) -> tuple[list[Item], list[Item], list[Problem]]:
    """The annotation files with their images, the images that are left, and the files set aside.

    A file's image has its name and lies in the same :func:`~.places.place`. Failing that, it is the
    only unclaimed image of that name, or of the name that ``named_inside`` reads in the file.
    """
    place = {folder: places.place(tree.parts(folder)) for folder in (*labels, *images)}
    by_place: dict[tuple, list[tuple[str, str]]] = defaultdict(list)
    for folder, names in images.items():
        for name in names:
            by_place[place[folder], stem_key(name)].append((folder, name))

    by_folder: dict[str, list[Item]] = {}
    for folder, names in labels.items():
        by_folder[folder] = own = []
        for name in names:
            own.append(item := Item(folder, name.rpartition(".")[0], f"{folder}{os.sep}{name}"))
            if found := by_place.get((place[folder], stem_key(item.stem))):
                item.image = os.sep.join(_likeliest(tree, item, found, named_inside))
    unused = [
        not_used([item.source for item in by_folder.pop(folder)], "no image here has such a name")
        for folder in list(_strays(tree, by_folder, images))
    ]

    # One image has one annotation file: Annotations/ outranks a second folder such as xml/.
    claims: dict[object, Item] = {}
    for folder in sorted(by_folder, key=lambda f: places.rank(tree.parts(f), LABEL_FOLDERS)):
        own, seconds = [], list[Item]()
        for item in by_folder[folder]:
            first = claims.setdefault(item.image or (place[folder], item.stem), item)
            (own if first is item else seconds).append(item)
        by_folder[folder] = own
        if seconds:
            files = [item.source for item in seconds]
            unused.append(not_used(files, "another file annotates the same image"))
    items = [item for own in by_folder.values() for item in own]

    spare = {
        path: Item(folder, without_image_suffix(name), None, path)
        for folder, names in images.items()
        for name in names
        if (path := f"{folder}{os.sep}{name}") not in claims
    }
    _pair_the_rest(tree, items, spare, place, named_inside)
    return items, list(spare.values()), unused


def _likeliest(
    tree: Tree, item: Item, found: list[tuple[str, str]], named_inside: Callable[[str], str]
) -> tuple[str, str]:
    if len(found) == 1:
        return found[0]
    named = fold(base_name(named_inside(item.source)))
    # Pictures among the annotations of a folder such as Annotations/ are masks or previews.
    is_apart = places.rank(tree.parts(item.folder), LABEL_FOLDERS) < len(LABEL_FOLDERS)

    def doubt(image: tuple[str, str]) -> tuple:
        folder, name = image
        return (
            (folder == item.folder) == is_apart,
            -len(os.path.commonpath([folder, item.folder])),
            places.rank(tree.parts(folder), IMAGE_FOLDERS),
            item.stem not in name,
            fold(name) != named,
        )

    return min(found, key=doubt)


def _strays(tree: Tree, by_folder: dict[str, list[Item]], images: Files) -> Iterator[str]:
    """Folders such as a backup: with no image and no split, beside annotations that look meant."""
    if len(by_folder) < 2:
        return
    homes, proper = {}, set()
    for folder in by_folder:
        parts = tree.parts(folder)
        index = places.home(parts)
        homes[folder] = parts if index is None else parts[: index + 1]
        if index is not None:
            proper.add(homes[folder])
    claimed = {item.image for items in by_folder.values() for item in items}
    free = {
        stem_key(n) for f, names in images.items() for n in names if f + os.sep + n not in claimed
    }
    top = min(map(len, proper), default=0)
    meant = {parts for parts in proper if len(parts) == top}
    for folder, items in by_folder.items():
        is_paired = any(item.image for item in items)
        if is_paired or 2 * sum(stem_key(item.stem) in free for item in items) > len(items):
            meant.add(homes[folder])
    for folder, parts in homes.items():
        if meant and parts not in meant and not places.role_of(tree.parts(folder)):
            beside = os.path.join(tree.root, *parts[:-1])
            if not (parts in proper and tree.find(beside, "ImageSets")):
                yield folder


def _pair_the_rest(
    tree: Tree,
    items: list[Item],
    spare: dict[str, Item],
    place: dict[str, tuple[str, ...]],
    named_inside: Callable[[str], str],
) -> None:
    lonely = [item for item in items if not item.image]
    if not (lonely and spare):
        return
    # Under its name, and under that with its folder's: the frames of videos share their names.
    by_name: dict[str, list[Item]] = defaultdict(list)
    for image in spare.values():
        for name in (image.stem, _with_folder(image)):
            by_name[fold(name)].append(image)
    role = {folder: places.role_of(tree.parts(folder)) for folder in place}
    annotated = {place[item.folder] for item in items}

    def may_belong(image: Item, item: Item) -> bool:
        """Never from another split, nor from among the images of other annotations."""
        here, there = place[item.folder], place[image.folder]
        roles = {role[item.folder], role[image.folder]} - {None}
        is_near = here[: len(there)] == there or there not in annotated
        return image.image in spare and is_near and len(roles) < 2

    # A file's own name comes first, since the name inside it goes stale on renaming.
    for name_of in (_with_folder, lambda i: i.stem, lambda i: base_name(named_inside(i.source))):
        for item in lonely:
            named = [] if item.image else by_name.get(stem_key(name_of(item)), [])
            found = [i for i in named if may_belong(i, item)] if len(named) <= _MOST_ALIKE else []
            if len({image.folder for image in found}) == 1:
                item.image = spare.pop(found[0].source).image


def _with_folder(item: Item) -> str:
    return f"{os.path.basename(item.folder)}/{item.stem}"
