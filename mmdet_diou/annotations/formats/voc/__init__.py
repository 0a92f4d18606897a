"""PASCAL VOC: an XML file for each image."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from mmdet_diou.annotations import per_image
from mmdet_diou.annotations.folders import Files, Tree
from mmdet_diou.annotations.formats.record import Format
from mmdet_diou.annotations.formats.voc.file import VocFile, is_voc_file, read_voc_file
from mmdet_diou.annotations.forms import VOC_ORIGIN, Annotations, Problem, box_areas
from mmdet_diou.annotations.layout import Layout, SplitReader, not_used, sort_corners
from mmdet_diou.annotations.lists import Index
from mmdet_diou.annotations.pairing import Item, image_folders, pair, stem_key
from mmdet_diou.annotations.per_image import Division, Entries
from mmdet_diou.annotations.places import LABEL_FOLDERS, rank, split_role
from mmdet_diou.annotations.reading import read_each

_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip
_NO_OBJECTS = VocFile("", (0, 0), [], [], [])
_FILES_TRIED = 10


def _read_files(tree: Tree, paths: list[str]) -> list[VocFile | Problem]:
    tree.watch(paths)
    found = read_each("voc", paths, read_voc_file)
    return [entry if isinstance(entry, Problem) else VocFile(*entry) for entry in found]


def _peek(tree: Tree, path: str) -> VocFile:
    (content,) = _read_files(tree, [path])
    return _NO_OBJECTS if isinstance(content, Problem) else content


def _read_split(tree: Tree, entries: Entries) -> Annotations:
    items, problems = per_image.separate(entries)
    parsed = iter(_read_files(tree, [item.labels for item in items if item.labels]))
    contents: dict[Item, VocFile] = {}
    for item in items:
        content = next(parsed) if item.labels else _NO_OBJECTS
        if isinstance(content, Problem):
            problems.append(content)
            continue
        contents[item] = content
        if not item.labels:  # labelling tools save no file for an image on which nothing was drawn
            message = "has no XML file, so it counts as an image with no object."
            problems.append(Problem(item.source, message, fatal=False))
    items, files = list(contents), list(contents.values())
    names = [name for file in files for name in file.names]
    labels = {name: label for label, name in enumerate(sorted(set(names)))}
    corners = [value for file in files for value in file.corners]
    boxes = np.array(corners, np.float64).reshape(-1, 4) - VOC_ORIGIN
    counts = np.array([len(file.names) for file in files], np.int64)
    image_indices = np.repeat(np.arange(len(files)), counts)
    problems += sort_corners(
        boxes,
        lambda row: (items[image_indices[row]].source, f"a box of {names[row]!r}"),
        "<xmax> and <ymax> must be the bottom right corner, not a width and a height.",
    )
    return Annotations(
        format="voc",
        classes=tuple(labels),
        category_ids=tuple(labels),
        image_ids=tuple(per_image.distinct_ids(tree, items)),
        image_paths=tuple(Path(item.image) if item.image else None for item in items),
        image_sizes=np.array([file.size for file in files], np.int64).reshape(-1, 2),
        boxes=boxes,
        image_indices=image_indices,
        labels=np.array([labels[name] for name in names], np.int64),
        ignored=np.array([flag for file in files for flag in file.difficult], np.bool_),
        areas=box_areas(boxes),
        image_names=tuple(os.path.basename(i.image) if i.image else i.id for i in items),
        sources=tuple(item.source for item in items),
        problems=tuple(problems),
    )


def _xml_files(tree: Tree) -> tuple[Files, list[Problem]]:
    """VOC's XML files, and a line for those of other tools."""
    files = tree.files(".xml")
    images = image_folders(tree).values() if files else ()
    stems = {stem_key(name) for names in images for name in names}
    found, others = {}, []

    def foreign(folder: str, names: list[str]) -> list[str]:
        """A few files speak for many."""
        paths = [os.path.join(folder, name) for name in names[:_FILES_TRIED]]
        tree.watch(paths)
        sample = [n for n, path in zip(names, paths, strict=False) if is_voc_file(path) is False]
        return names if len(sample) == len(paths) else sample

    for folder, names in files.items():
        is_label_folder = rank(tree.parts(folder), LABEL_FOLDERS) < len(LABEL_FOLDERS)
        left_out = [] if is_label_folder else foreign(folder, names)
        if len(left_out) < len(names):
            # Among VOC's files, one of another kind that has an image's name is an error to show.
            left_out = foreign(folder, [name for name in names if stem_key(name[:-4]) not in stems])
        if own := sorted(set(names).difference(left_out)):
            found[folder] = own
        if left_out:
            paths = [os.path.join(folder, name) for name in left_out]
            others.append(not_used(paths, "it is not VOC's XML"))
    return found, others


def _is_withheld(folder: str, split: str, entries: Entries) -> bool:
    """Whether a test list is VOC2012's, whose download has XML files for other tasks only."""
    is_late_year = re.fullmatch(r"VOC20(0[89]|1[012])", os.path.basename(folder))
    if not is_late_year or split_role(split) != "test":
        return False
    return 2 * sum(isinstance(e, Item) and bool(e.labels) for e in entries) < len(entries)


def _readers(tree: Tree, division: Division) -> dict[str, SplitReader]:
    """In a VOCdevkit, the papers' recipe: the trainval of 2007 and 2012, and the test of 2007."""

    def reader(name: str, entries: Entries, folder: str, is_extra: bool = False) -> SplitReader:
        withheld = _is_withheld(folder, name, entries)
        return SplitReader(partial(_read_split, tree, entries), None, withheld, is_extra)

    by_folder = division.by_folder
    # The sets of 2008 to 2011 are parts of 2012's.
    years = [folder for folder in by_folder if os.path.basename(folder) in ("VOC2007", "VOC2012")]
    readers = {}
    for name, entries in division.splits.items():
        owners = [folder for folder in years or by_folder if name in by_folder[folder]]
        if name == "test" and owners and os.path.basename(owners[0]).upper().startswith("VOC"):
            filled = [
                folder for folder in owners if any(map(_is_labelled, by_folder[folder][name]))
            ]
            entries = by_folder[(filled or owners)[0]][name]
            owners = filled or owners
        elif years and owners:
            entries = [entry for folder in owners for entry in by_folder[folder][name]]
        readers[name] = reader(name, entries, owners[0] if owners else "")
    for folder, splits in by_folder.items() if len(by_folder) > 1 else ():
        for name, entries in splits.items():
            readers[f"{os.path.basename(folder)}-{name}"] = reader(name, entries, folder, True)
    return readers


def _is_labelled(entry: Item | Problem) -> bool:
    return isinstance(entry, Item) and bool(entry.labels)


def find(
    tree: Tree,
    id_list: str | None,
    divide: Callable[[Tree, list[Item], list[Item]], Division] = per_image.divide,
) -> Layout | None:
    files, others = _xml_files(tree)
    # The test set of VOC2012 may come with no XML file at all.
    if not files and not (id_list and tree.find(tree.root, "ImageSets")):
        return None
    items, spare, strays = pair(tree, files, image_folders(tree), lambda p: _peek(tree, p).filename)
    per_image.name_items(tree, items + spare, lambda path: _peek(tree, path).names)
    if id_list:
        splits = {Path(id_list).stem: Index(tree, items + spare).read(id_list)}
        division = Division(splits, {tree.root: splits})
    else:
        division = divide(tree, items, spare)
        division.unused += strays + others
    paths = [item.source for item in items]
    return Layout("voc", _readers(tree, division), paths, lambda: len(paths), division.unused)


VOC = Format(
    name="voc",
    protocol="voc07",
    ignored="difficult",
    has_ids=False,
    lists_classes=False,
    find=find,
    file_suffixes=(".txt",),
    write_box=lambda box, size: (box + VOC_ORIGIN).tolist(),
    standard_classes=_CLASSES,
)
