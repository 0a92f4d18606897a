"""PASCAL VOC data sets: one year, a VOCdevkit, a folder for each split, or loose XML files."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmdet_diou.annotations import folders
from mmdet_diou.annotations.folders import STANDARD_SPLITS, split_role
from mmdet_diou.annotations.forms import VOC_ORIGIN, Annotations, Problem, box_areas
from mmdet_diou.annotations.layout import WHOLE, Layout, SplitReader, sort_corners
from mmdet_diou.annotations.voc_folder import Entry, VocFolder, VocImage
from mmdet_diou.errors import UserError

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip


class _Part(NamedTuple):
    """What one folder adds to a split."""

    folder: VocFolder
    read: Callable[[], list[Entry]]
    withheld: bool = False


_Splits = dict[str, list[_Part]]


def _read_split(parts: list[_Part]) -> Annotations:
    by_id: dict[str, VocImage] = {}
    problems = []
    for part in parts:
        for entry in part.read():
            if isinstance(entry, Problem):
                problems.append(entry)
            else:
                # Two years of a home-made VOCdevkit may use one id for different images.
                is_taken = entry.id in by_id
                by_id[f"{part.folder.root.name}/{entry.id}" if is_taken else entry.id] = entry
    images = list(by_id.values())
    names = [name for image in images for name in image.content.names]
    labels = {name: label for label, name in enumerate(sorted(set(names)))}
    corners = [value for image in images for value in image.content.corners]
    boxes = np.array(corners, np.float64).reshape(-1, 4) - VOC_ORIGIN
    counts = np.array([len(image.content.names) for image in images], np.int64)
    image_indices = np.repeat(np.arange(len(images)), counts)
    problems += sort_corners(
        boxes,
        lambda row: (images[image_indices[row]].source, f"a box of {names[row]!r}"),
        "<xmax> and <ymax> must be the bottom right corner, not a width and a height.",
    )
    return Annotations(
        format="voc",
        classes=tuple(labels),
        category_ids=tuple(labels),
        image_ids=tuple(by_id),
        image_paths=tuple(Path(image.path) if image.path else None for image in images),
        image_sizes=np.array([image.content.size for image in images], np.int64).reshape(-1, 2),
        boxes=boxes,
        image_indices=image_indices,
        labels=np.array([labels[name] for name in names], np.int64),
        ignored=np.array([flag for image in images for flag in image.content.difficult], np.bool_),
        areas=box_areas(boxes),
        image_names=tuple(
            os.path.basename(image.path) if image.path else image.id for image in images
        ),
        sources=tuple(image.source for image in images),
        problems=tuple(problems),
    )


def _listed(folder: VocFolder, path: Path) -> list[_Part]:
    withheld = split_role(path.stem) == "test" and folder.is_withheld(path)
    return [_Part(folder, partial(folder.read_list, path), withheld)]


def _splits_of(folder: VocFolder) -> _Splits:
    if lists := folder.lists():
        return {name: _listed(folder, path) for name, path in lists.items()}
    # Annotations/train/…, Annotations/val/…
    inner = {image_id.partition("/")[0] if "/" in image_id else "" for image_id in folder.xml_files}
    if all(map(split_role, inner)):
        return {n: [_Part(folder, partial(folder.read_all, f"{n}/"))] for n in sorted(inner)}
    return {WHOLE: [_Part(folder, folder.read_all)]}


def _splits_of_devkit(years: list[VocFolder]) -> _Splits:
    """The papers' recipe: train on the trainval of 2007 and 2012, and report 2007's test."""
    by_year = {year.root.name: _splits_of(year) for year in years}
    if len(years) == 1:
        return by_year[years[0].root.name]
    # The sets of 2008 to 2011 are parts of 2012's.
    used = [name for name in by_year if name in ("VOC2007", "VOC2012")] or list(by_year)
    splits = {}
    for name in (*STANDARD_SPLITS, WHOLE):
        if parts := [part for year in used for part in by_year[year].get(name, [])]:
            splits[name] = parts[:1] if name == "test" else parts
    for year, own in by_year.items():
        splits |= {f"{year}-{name}": parts for name, parts in own.items()}
    return splits


def _layout(splits: _Splits) -> Layout:
    readers = {
        name: SplitReader(partial(_read_split, parts), withheld=parts[0].withheld)
        for name, parts in splits.items()
    }
    return Layout("voc", readers)


def open_voc_list(path: Path, images: Path | None) -> Layout:
    """The one split of an id list in ImageSets/Main, in ImageSets, or beside Annotations."""
    for root in path.parents[:3]:
        folder = VocFolder(root, images)
        if folder.xml_files or folders.subfolder(root, "ImageSets"):
            return _layout({path.stem: _listed(folder, path)})
    raise UserError(f"{path} is taken for a VOC id list, but no Annotations folder is above it.")


def find_voc(root: Path, images: Path | None) -> Layout | None:
    def inner_folders(is_wanted: Callable[[str], object]) -> list[VocFolder]:
        inner = [VocFolder(p, images) for p in folders.subfolders(root) if is_wanted(p.name)]
        return [folder for folder in inner if folder.xml_files]

    own = VocFolder(root, images)
    if own.xml_files and own.lists():
        return _layout(_splits_of(own))
    if by_split := inner_folders(split_role):
        return _layout({folder.root.name: [_Part(folder, folder.read_all)] for folder in by_split})
    if own.xml_files:
        return _layout(_splits_of(own))
    if years := inner_folders(lambda name: name.upper().startswith("VOC")):
        return _layout(_splits_of_devkit(years))
    return None
